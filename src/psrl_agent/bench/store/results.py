"""A folder's runs as arrays, and as rows of a frame."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pandas as pd

from gp_mdp_envs.checks import Array
from psrl_agent.bench.store.code import CodeSeen
from psrl_agent.bench.store.index import (
    settings_of,
    sized,
)
from psrl_agent.bench.store.schema import (
    AgentSettings,
    Index,
    Key,
    Oracle,
    Record,
    SizedEnv,
    is_outdated,
)
from psrl_agent.reporting.frames import COLUMNS, EXPLOIT, GAP, MEASURES, Notes, shown_label


class RunSource(Protocol):
    def index(self) -> Index: ...

    def get(self, key: Key, *, episodes: int, index: Index) -> Record: ...


@dataclass
class AgentResults:
    label: str
    spec: AgentSettings
    seeds: list[int] = field(default_factory=list)
    """Of the finished runs."""
    measures: dict[str, Array] = field(default_factory=dict)
    """Each is [finished runs, episodes]."""
    columns: dict[str, Array] = field(default_factory=dict)
    """The same for a user's, with NaN for a run that lacks one."""
    success: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """The same, as 1 or 0; NaN where the environment does not tell."""
    measure_names: list[str | None] = field(default_factory=list)
    """What each finished run's `regret` is."""
    failures: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    all_settings: dict[str, str] = field(default_factory=dict)
    """With the defaults, where its runs have stored them."""
    is_reference: bool = False
    """Whether its runs came with the package."""

    @property
    def evaluations(self) -> Array:
        """[finished runs, episodes] of `exploit_regret`; empty if there was none."""
        found = self.columns.get(EXPLOIT, np.zeros((0, 0)))
        return found if np.isfinite(found).any() else found[:0]


@dataclass
class EnvResults:
    label: str
    spec: SizedEnv
    agents: list[AgentResults] = field(default_factory=list)
    oracles: dict[int, Oracle] = field(default_factory=dict)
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
        return self.measure if all(oracle["exact"] for oracle in self.oracles.values()) else GAP

    @property
    def finished(self) -> list[AgentResults]:
        return [agent for agent in self.agents if agent.seeds]

    @property
    def has_failures(self) -> bool:
        return any(agent.failures for agent in self.agents)


def read_results(store: RunSource, *, only: Collection[Key] | None = None) -> list[EnvResults]:
    index = store.index()
    results = []
    for label, entry in index.items():
        env = EnvResults(label, sized(entry, entry["episodes"]))
        code = CodeSeen()
        for name, agent in entry["agents"].items():
            if seeds := [seed for seed in agent["mdp_seeds"] if only is None or (label, name, seed) in only]:
                records = (
                    (seed, store.get((label, name, seed), episodes=entry["episodes"], index=index)) for seed in seeds
                )
                env.agents.append(AgentResults(name, settings_of(agent)))
                _read_runs(records, env, env.agents[-1], code)
        if env.agents:
            results.append(env)
    return results


def _read_runs(records: Iterable[tuple[int, Record]], env: EnvResults, agent: AgentResults, code: CodeSeen) -> None:
    """Fill in the agent's results from its records by seed, and add what they tell of the environment."""
    blank = [np.nan] * env.spec["episodes"]
    rows, columns, successes = [], [], []
    for seed, record in records:
        if "failure" in record:
            agent.failures[seed] = record["failure"]
            continue
        if changed := code.differing(env.label, record):  # it was copied in
            agent.failures[seed] = f"it was made by other code of the {changed} than the rest"
            continue
        episodes = record["episodes"]
        agent.seeds.append(seed)
        agent.all_settings |= record.get("all_settings", {})
        agent.warnings += [warning for warning in record["warnings"] if warning not in agent.warnings]
        rows.append(np.array([episodes[measure] for measure in MEASURES], dtype=float))
        successes.append(episodes.get("success", blank))
        columns.append(record.get("columns", {}))
        if oracle := record["oracle"]:
            agent.measure_names.append("regret" if oracle["exact"] else GAP)
            _add_oracle(env, seed, oracle)
        else:
            agent.measure_names.append(None)
        if is_outdated(record):
            env.outdated_runs += 1
        for library, version in record["versions"].items():
            env.versions.setdefault(library, set()).add(version)
    table = np.reshape(rows, (len(rows), len(MEASURES), len(blank)))
    agent.measures = {name: table[:, i] for i, name in enumerate(MEASURES)}
    agent.success = np.array(successes, dtype=float).reshape(len(rows), len(blank))
    for name in dict.fromkeys(name for each in columns for name in each):
        agent.columns[name] = np.array([each.get(name, blank) for each in columns])


def _add_oracle(env: EnvResults, seed: int, oracle: Oracle) -> None:
    other = env.oracles.setdefault(seed, oracle)
    is_apart = abs(oracle["value"] - other["value"]) > oracle["error"] + other["error"]
    if is_apart or oracle["exact"] != other["exact"]:
        env.disputed_seeds.add(seed)
    if not oracle["exact"]:
        env.oracles[seed] = oracle


def frame_of(results: Sequence[EnvResults], labels: Mapping[str, str]) -> pd.DataFrame:
    """The rows of results.csv, by the stored labels. Its `attrs` tell figures what the rows do not."""
    pairs = [(env, agent) for env in results for agent in env.agents]
    own = dict.fromkeys(name for _, agent in pairs for name in agent.columns)
    of_envs = {key for env in results for key in env.spec.get("swept", ())}
    parts = []
    swept: dict[str, None] = {}
    for env, agent in pairs:
        episodes = env.spec["episodes"]
        keys = {
            "env": env.label,
            "mdp_seed": np.repeat(agent.seeds, episodes).astype(int),
            "agent": agent.label,
            "episode": np.tile(np.arange(1, episodes + 1), len(agent.seeds)),
        }
        values = _cells(env.spec.get("swept", {}), "arguments", {*COLUMNS, *own})
        values |= _cells(agent.spec.get("swept", {}), "settings", {*COLUMNS, *own, *of_envs})
        swept |= dict.fromkeys(values)
        parts.append(pd.DataFrame(keys | values | {k: v.ravel() for k, v in (agent.measures | agent.columns).items()}))
    frame = pd.concat(parts, ignore_index=True)[[*COLUMNS, *swept, *own]].astype({"steps": int})
    # A user's column with one of these names stays theirs.
    if "success" not in frame:
        frame["success"] = np.concatenate([agent.success.ravel() for _, agent in pairs])
    if "measure" not in frame:
        names = [name for _, agent in pairs for name in agent.measure_names]
        lengths = [env.spec["episodes"] for env, agent in pairs for _ in agent.seeds]
        frame["measure"] = pd.Series(np.repeat(np.array(names, dtype=object), lengths)).infer_objects()
    frame.attrs = Notes(
        measures={env.label: env.measure_name for env in results},
        names={agent.label: agent.spec["name"] for _, agent in pairs},
        labels=dict(labels),
        missing={
            env.label: {agent.label: len(agent.failures) for agent in env.agents if agent.failures} for env in results
        },
        swept=list(swept),
    )._asdict()
    return frame


def _cells(swept: Mapping[str, object], prefix: str, taken: set[str]) -> dict[str, object]:
    return {
        f"{prefix}.{key}" if key in taken else key: json.dumps(value) if isinstance(value, list | dict) else value
        for key, value in swept.items()
    }


def relabelled(results: Sequence[EnvResults], labels: Mapping[str, str]) -> list[EnvResults]:
    """With the labels that a report is to show."""
    return [
        replace(env, agents=[replace(a, label=shown_label(a.label, labels)) for a in env.agents]) for env in results
    ]
