"""A folder's runs as arrays, and as rows of a frame."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gp_mdp_envs.checks import Array
from psrl_agent.bench.specs.spec import check_text
from psrl_agent.bench.specs.spelling import known_keys
from psrl_agent.bench.store.folder import MEASURES, Key, Store
from psrl_agent.bench.store.references import is_outdated

COLUMNS = ("env", "mdp_seed", "agent", "episode", *MEASURES)


@dataclass
class AgentResults:
    label: str
    spec: dict[str, Any]
    index: int
    """Among all the folder's agents, so that it looks the same in every figure."""
    seeds: list[int] = field(default_factory=list)
    """Of the finished runs."""
    measures: dict[str, Array] = field(default_factory=dict)
    """Each is [finished runs, episodes]."""
    failures: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass
class EnvResults:
    label: str
    spec: dict[str, Any]
    agents: list[AgentResults] = field(default_factory=list)
    oracles: dict[int, dict[str, Any]] = field(default_factory=dict)
    disputed_seeds: set[int] = field(default_factory=set)
    """Those whose runs were scored against different optimal values, as after an upgrade that corrects one."""
    outdated_runs: int = 0
    """How many hold gaps to the sampling planner."""
    versions: dict[str, set[str]] = field(default_factory=dict)

    @property
    def measure(self) -> str:
        """The column that agents are compared by."""
        return "regret" if self.oracles else "return"

    @property
    def measure_name(self) -> str:
        if not self.finished:
            return "result"
        return self.measure if all(oracle["exact"] for oracle in self.oracles.values()) else "gap to reference"

    @property
    def finished(self) -> list[AgentResults]:
        return [agent for agent in self.agents if agent.seeds]

    @property
    def has_failures(self) -> bool:
        return any(agent.failures for agent in self.agents)


def read_results(store: Store, *, only: Collection[Key] | None = None) -> list[EnvResults]:
    results, indices = [], dict[str, int]()
    for label, spec in store.index().items():
        env = EnvResults(label, {key: value for key, value in spec.items() if key != "agents"})
        for name, agent in spec["agents"].items():
            if seeds := [seed for seed in agent["mdp_seeds"] if only is None or (label, name, seed) in only]:
                settings = {"name": agent["name"], "settings": agent["settings"]}
                env.agents.append(AgentResults(name, settings, indices.setdefault(name, len(indices))))
                _read_runs(store, env, env.agents[-1], seeds)
        results += [env] * bool(env.agents)
    return results


def _read_runs(store: Store, env: EnvResults, agent: AgentResults, seeds: list[int]) -> None:
    rows = []
    for seed in seeds:
        record = store.get((env.label, agent.label, seed), episodes=env.spec["episodes"])
        if "failure" in record:
            agent.failures[seed] = record["failure"]
            continue
        agent.seeds.append(seed)
        agent.warnings += [warning for warning in record["warnings"] if warning not in agent.warnings]
        rows.append(np.array([record["episodes"][name] for name in MEASURES], dtype=float))
        env.outdated_runs += is_outdated(record)
        if oracle := record["oracle"]:
            other = env.oracles.setdefault(seed, oracle)
            if (
                oracle["exact"] != other["exact"]
                or abs(oracle["value"] - other["value"]) > oracle["error"] + other["error"]
            ):
                env.disputed_seeds.add(seed)
            env.oracles[seed] = other if oracle["exact"] else oracle
        for library, version in record["versions"].items():
            env.versions.setdefault(library, set()).add(version)
    table = np.reshape(rows, (len(rows), len(MEASURES), env.spec["episodes"]))
    agent.measures = {name: table[:, i] for i, name in enumerate(MEASURES)}


def relabel_agents(results: Sequence[EnvResults], labels: Mapping[str, str]) -> None:
    """From stored labels to those that a report is to show."""
    stored = dict.fromkeys(agent.label for env in results for agent in env.agents)
    labels = known_keys("agent", labels, stored)
    for env in results:
        for agent in env.agents:
            agent.label = labels.get(agent.label, agent.label)
            check_text("label", agent.label)
        if len({agent.label for agent in env.agents}) < len(env.agents):
            raise ValueError(f"these labels would give two agents on {env.label} the same one")


def frame_of(env: EnvResults, agent: AgentResults) -> pd.DataFrame:
    episodes = env.spec["episodes"]
    keys = {
        "env": env.label,
        "mdp_seed": np.repeat(agent.seeds, episodes).astype(int),
        "agent": agent.label,
        "episode": np.tile(np.arange(1, episodes + 1), len(agent.seeds)),
    }
    return pd.DataFrame(keys | {name: agent.measures[name].ravel() for name in MEASURES}).astype({"steps": int})
