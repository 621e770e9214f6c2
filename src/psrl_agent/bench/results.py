"""A folder's runs as arrays, as a frame and as a summary."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gp_mdp_envs.checks import Array
from psrl_agent.bench.statistics import estimate
from psrl_agent.bench.store import MEASURES, Key, Store

COLUMNS = ("env", "mdp_seed", "agent", "episode", *MEASURES)
LAST_EPISODES = 10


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
        if record["oracle"]:
            env.oracles[seed] = record["oracle"]
        for library, version in record["versions"].items():
            env.versions.setdefault(library, set()).add(version)
    table = np.reshape(rows, (len(rows), len(MEASURES), env.spec["episodes"]))
    agent.measures = {name: table[:, i] for i, name in enumerate(MEASURES)}


def frame_of(env: EnvResults, agent: AgentResults) -> pd.DataFrame:
    episodes = env.spec["episodes"]
    keys = {
        "env": env.label,
        "mdp_seed": np.repeat(agent.seeds, episodes).astype(int),
        "agent": agent.label,
        "episode": np.tile(np.arange(1, episodes + 1), len(agent.seeds)),
    }
    return pd.DataFrame(keys | {name: agent.measures[name].ravel() for name in MEASURES}).astype({"steps": int})


def paired_differences(first: AgentResults, second: AgentResults, measure: str) -> Array:
    """First minus second, in total over the episodes, for each seed that both finished."""
    _, i, j = np.intersect1d(first.seeds, second.seeds, return_indices=True)
    return first.measures[measure].sum(1)[i] - second.measures[measure].sum(1)[j]


def summarise(env: EnvResults) -> dict[str, Any]:
    oracles = list(env.oracles.values())
    oracle = oracles and {
        "exact": all(each["exact"] for each in oracles),
        "mean_value": float(np.mean([each["value"] for each in oracles])),
        "mean_error": float(np.mean([each["error"] for each in oracles])),
        "largest_error": max(each["error"] for each in oracles),
    }
    return env.spec | {
        "measure": env.measure_name,
        "oracle": oracle or None,
        "agents": {agent.label: _summarise_agent(agent, env.measure) for agent in env.agents},
        "differences": [
            difference
            for first, second in itertools.combinations(env.finished, 2)
            if (difference := _difference(first, second, env.measure))
        ],
        "versions": {library: sorted(versions) for library, versions in env.versions.items()},
    }


def _summarise_agent(agent: AgentResults, measure: str) -> dict[str, Any]:
    values = agent.measures[measure]
    return agent.spec | {
        "runs": len(agent.seeds),
        "failures": {str(seed): reason for seed, reason in agent.failures.items()},
        "warnings": agent.warnings,
        "cumulative": _interval(values.sum(1)),
        "first_episodes": _interval(values[:, :LAST_EPISODES].mean(1)),
        "last_episodes": _interval(values[:, -LAST_EPISODES:].mean(1)),
        "mean_return": _interval(agent.measures["return"].mean(1)),
        "seconds": _interval(agent.measures["seconds"].sum(1)),
    }


def _difference(first: AgentResults, second: AgentResults, measure: str) -> dict[str, Any] | None:
    gaps = paired_differences(first, second, measure)
    interval = _interval(gaps)
    return interval and {"first": first.label, "second": second.label, "pairs": len(gaps)} | interval


def _interval(samples: Array) -> dict[str, Any] | None:
    if not len(samples):
        return None
    return {name: None if np.isnan(value) else float(value) for name, value in estimate(samples)._asdict().items()}
