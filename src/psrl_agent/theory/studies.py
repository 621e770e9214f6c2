"""The runs that claims ask for, and how many. They go through the benchmark runner, and claims share equal ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gp_mdp_envs import Solution
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.task import Task
from psrl_agent.bench.run.jobs import record_of
from psrl_agent.bench.run.sealed_env import make_env
from psrl_agent.bench.specs.spec import AgentSpec, EnvSpec, Run
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.schema import FinishedRun, Measurements
from psrl_agent.theory import probes, worst_case


@dataclass(frozen=True)
class StudySizes:
    mdps: int
    """Per curve. The next five are episodes."""
    one_dimension: int
    two_dimensions: int
    optimistic: int
    bandit: int
    short: int
    kernels_in_two_dimensions: int
    optimism_mdps: int
    prior_draws: int
    searches: int
    tries_per_search: int
    most_blocks: int
    longest_horizon: int
    horizon_mdps: int
    rate_mdps: int
    """For GP-PSRL's rates, with these episodes."""
    rate_with_one_state: int
    rate_with_two_states: int


QUICK = StudySizes(
    mdps=5,
    one_dimension=30,
    two_dimensions=30,
    optimistic=10,
    bandit=40,
    short=30,
    kernels_in_two_dimensions=1,
    optimism_mdps=30,
    prior_draws=100,
    searches=3,
    tries_per_search=9,
    most_blocks=2,
    longest_horizon=40,
    horizon_mdps=5,
    rate_mdps=5,
    rate_with_one_state=30,
    rate_with_two_states=30,
)
FULL = StudySizes(
    mdps=20,
    one_dimension=1000,
    two_dimensions=100,
    optimistic=100,
    bandit=300,
    short=100,
    kernels_in_two_dimensions=4,
    optimism_mdps=100,
    prior_draws=500,
    searches=8,
    tries_per_search=60,
    most_blocks=8,
    longest_horizon=160,
    horizon_mdps=40,
    rate_mdps=5,
    rate_with_one_state=1000,
    rate_with_two_states=500,
)


@dataclass(frozen=True)
class Study:
    """One agent on the first `seeds` MDPs of one environment."""

    env_id: str
    episodes: int
    seeds: int
    agent: str = "psrl"
    arguments: dict[str, object] = field(default_factory=dict)
    settings: dict[str, object] = field(default_factory=dict)

    def runs(self) -> list[Run]:
        env_label = _label(self.env_id, self.arguments | {"episodes": self.episodes})
        env = EnvSpec(self.env_id, self.arguments, episodes=self.episodes, seeds=self.seeds, label=env_label)
        agent = AgentSpec(self.agent, self.settings, label=_label(self.agent.rpartition(":")[2], self.settings))
        return [Run(env, agent, seed) for seed in env.mdp_seeds]


@dataclass(frozen=True)
class StudyOutcome:
    task: Task
    regret: Array
    """[MDPs, episodes]."""
    measured: dict[str, Array]
    """By the probes, with MDPs on the first axis."""

    @property
    def steps(self) -> Array:
        """T at the end of each episode."""
        return self.task.horizon * np.arange(1, self.regret.shape[1] + 1)


def play(run: Run, solution: Solution | None) -> FinishedRun:
    """What a worker does with a study's run."""
    if run.agent.name == worst_case.NAME:
        return worst_case.search(run)
    assert solution is not None
    env = make_env(run.env, run.mdp_seed)
    record, learner = record_of(run, env, solution)
    record["measurements"] = probes.measure(learner.agent, env, solution)
    return record


def outcome_of(study: Study, store: Store) -> tuple[StudyOutcome | None, list[str]]:
    """The outcome, unless any run is missing; and what a reader must be told."""
    runs = study.runs()
    records = [store.get(run.key, episodes=study.episodes) for run in runs]
    where = f"{runs[0].env.label}, {runs[0].agent.label}"
    failures = [
        f"{where}, mdp_seed {seed}: {each['failure']}" for seed, each in enumerate(records) if "failure" in each
    ]
    if failures:
        return None, failures
    finished = [record for record in records if "failure" not in record]
    regret = np.array([record["episodes"]["regret"] for record in finished])
    task = make_env(runs[0].env, 0).get_wrapper_attr("task")
    warnings = sorted({f"{where}: {warning}" for record in finished for warning in record["warnings"]})
    return StudyOutcome(task, regret, _stacked([record["measurements"] for record in finished])), warnings


def _stacked(tables: Sequence[Measurements]) -> dict[str, Array]:
    return {name: np.array([table[name] for table in tables]) for name in tables[0]}


def _label(name: str, values: dict[str, object]) -> str:
    return name + "".join(f" {key}={value}" for key, value in sorted(values.items()))
