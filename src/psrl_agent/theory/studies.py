"""The runs that claims ask for. They go through the benchmark runner, and claims share those that are the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gp_mdp_envs import Solution
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.task import Task
from psrl_agent.bench.run.jobs import record_of
from psrl_agent.bench.run.sealed_env import make_env
from psrl_agent.bench.specs.spec import AgentSpec, EnvSpec, Run
from psrl_agent.bench.store.folder import Store
from psrl_agent.theory import probes, worst_case


@dataclass(frozen=True)
class Study:
    """One agent on the first `seeds` MDPs of one environment."""

    env_id: str
    episodes: int
    seeds: int
    agent: str = "psrl"
    arguments: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)

    def runs(self) -> list[Run]:
        env_label = _label(self.env_id, self.arguments | {"episodes": self.episodes})
        env = EnvSpec(self.env_id, self.arguments, episodes=self.episodes, seeds=self.seeds, label=env_label)
        agent = AgentSpec(self.agent, self.settings, label=_label(self.agent.rpartition(":")[2], self.settings))
        return [Run(env, agent, seed) for seed in env.mdp_seeds]


@dataclass(frozen=True)
class Outcome:
    task: Task
    regret: Array
    """[MDPs, episodes]."""
    measured: dict[str, Array]
    """By the probes, with MDPs on the first axis."""

    @property
    def steps(self) -> Array:
        """T at the end of each episode."""
        return self.task.horizon * np.arange(1, self.regret.shape[1] + 1)


def play(run: Run, solution: Solution | None) -> dict[str, Any]:
    """What a worker does with a study's run."""
    if run.agent.name == worst_case.NAME:
        return worst_case.search(run)
    assert solution is not None
    env = make_env(run.env, run.mdp_seed)
    record, learner = record_of(run, env, solution)
    return record | {"measurements": probes.measure(learner.agent, env, solution)}


def outcome_of(study: Study, store: Store) -> tuple[Outcome | None, list[str]]:
    """The outcome, unless any run is missing; and what a reader must be told."""
    runs = study.runs()
    records = [store.get(run.key, episodes=study.episodes) for run in runs]
    where = f"{runs[0].env.label}, {runs[0].agent.label}"
    failures = [
        f"{where}, mdp_seed {seed}: {each['failure']}" for seed, each in enumerate(records) if "failure" in each
    ]
    if failures:
        return None, failures
    regret = np.array([record["episodes"]["regret"] for record in records])
    task = make_env(runs[0].env, 0).get_wrapper_attr("task")
    warnings = sorted({f"{where}: {warning}" for record in records for warning in record["warnings"]})
    return Outcome(task, regret, _stacked([record["measurements"] for record in records])), warnings


def _stacked(tables: Sequence[dict[str, Any]]) -> dict[str, Array]:
    return {name: np.array([table[name] for table in tables]) for name in tables[0]}


def _label(name: str, values: dict[str, Any]) -> str:
    return name + "".join(f" {key}={value}" for key, value in sorted(values.items()))
