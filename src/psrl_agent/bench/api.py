"""Benchmarks from Python."""

import contextlib
import dataclasses
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from psrl_agent.agents.algorithms import ALGORITHMS
from psrl_agent.bench.report.looks import changed
from psrl_agent.bench.report.tables import notices
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.runner import completed
from psrl_agent.bench.specs.config import read_config
from psrl_agent.bench.specs.spec import AgentSpec, Comparison, EnvSpec, Extras
from psrl_agent.bench.specs.suites import Suite, chosen_suite
from psrl_agent.bench.store.folder import Store, Trajectory
from psrl_agent.bench.store.reference_runs import with_reference_runs
from psrl_agent.bench.store.results import EnvResults, frame_of, read_results
from psrl_agent.bench.store.schema import Look

AnyEnvs = str | EnvSpec | Sequence[str | EnvSpec]
AnyAgent = str | AgentSpec | Callable[..., Any]
AnyAgents = AnyAgent | Sequence[AnyAgent] | Mapping[str, AnyAgent]


class RunsFailed(RuntimeError):
    """Raised once every other run has finished.

    Args:
        message: Names the runs that failed.
        results: The frame of the others.
    """

    def __init__(self, message: str, results: pd.DataFrame | None = None) -> None:
        super().__init__(message)
        self.results = results


def benchmark(
    env: str | EnvSpec | Sequence[str | EnvSpec] | None = None,
    agents: AnyAgent | Sequence[AnyAgent] | Mapping[str, AnyAgent] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    suite: str | None = None,
    tasks: str | Sequence[str] | None = None,
    seeds: int | None = None,
    first_seed: int | None = None,
    episodes: int | None = None,
    trajectories: bool = False,
    columns: Mapping[str, str | Callable[[Trajectory], float]] | None = None,
    evaluate_every: int | None = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress_bar: bool | None = None,
) -> pd.DataFrame:
    """Do what `psrl bench` does, and return the rows of results.csv for the runs that were asked for.

    Args:
        env: An id or an `EnvSpec`, or a list of them.
        agents: Names, `AgentSpec`s, subclasses of `Agent` or functions `factory(env, seed)`. A mapping gives their
            labels.
        config: A TOML file, instead of `env`.
        suite: A suite's name, instead of `env`.
        tasks: Some of the suite's tasks; by default all.
        seeds: The number of MDPs. Like the next two, it overrides that of `config` or an `EnvSpec`.
        first_seed: The first `mdp_seed`; in a suite, the number of each task's first MDP.
        episodes: Of a run.
        trajectories: Whether `out` keeps every step.
        columns: By name, functions from an episode's `Trajectory` to a number.
        evaluate_every: After every so many episodes, the column `exploit_regret` gets the regret of a further one
            with `deterministic=True`.
        out: A folder for the runs and the report. Without it nothing is kept.
        workers: Processes; by default one per core.
        scheduler: The address of a Dask cluster, instead of `workers`.
        progress_bar: By default it shows on a terminal.
    """
    sizes = {"seeds": seeds, "first_seed": first_seed, "episodes": episodes}
    if trajectories and out is None:
        raise ValueError("trajectories are kept in a folder; give out too")
    extras = Extras(trajectories, columns or {}, evaluate_every)
    runs = plan_runs(comparisons_of(env, agents, config, chosen_suite(suite, tasks), extras, **sizes))
    with (
        tempfile.TemporaryDirectory() if out is None else contextlib.nullcontext(out) as folder,
        completed(runs, Path(folder), workers=workers, scheduler=scheduler, progress_bar=progress_bar) as work,
    ):
        look = work.store.look()
        if out is not None:
            from psrl_agent.bench.report.files import write_report  # Matplotlib is slow to import

            whole = with_reference_runs(read_results(work.store))
            look = changed(look, whole)
            write_report(work.store.folder, whole, look)
        results = work.results()
    if work.setbacks or any(each.has_failures for each in results):
        lines = [*work.setbacks, *(line for each in results for line in notices(each))]
        raise RunsFailed("\n".join(lines), frame_of(results, look.labels))
    return _frame_with_warnings(results, look)


def load_results(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """The rows of every finished run, and of a suite's reference runs. A warning names any that are missing.

    Args:
        folder: A benchmark's.
    """
    store = Store(Path(folder))
    return _frame_with_warnings(with_reference_runs(read_results(store)), store.look())


def load_trajectories(folder: str | os.PathLike[str], env: str, agent: str, mdp_seed: int) -> list[Trajectory]:
    """One run's episodes, if it was asked to keep them.

    Args:
        folder: A benchmark's.
        env: The environment's label, as `load_results` has it.
        agent: The agent's label.
        mdp_seed: The run's.
    """
    store = Store(Path(folder))
    key = env, agent, int(mdp_seed)
    record = store.stored(key)
    if "failure" in record or not record.get("trajectories"):
        why = record.get("failure", "run the benchmark with --trajectories")
        raise ValueError(f"{folder} has no trajectories of {agent} on {env}, mdp_seed {mdp_seed}: {why}")
    if (found := store.trajectories(key, record)) is None:
        raise ValueError(f"{store.trajectories_path(key)} is damaged or missing; the same benchmark plays it again")
    return found


def comparisons_of(
    env: AnyEnvs | None,
    agents: AnyAgents | None,
    config: str | os.PathLike[str] | None,
    suite: Suite | None,
    extras: Extras,
    **sizes: int | None,
) -> list[Comparison]:
    if suite is not None:
        fixed = {"env": env, "config": config, "episodes": sizes["episodes"]}
        for name in (name for name, value in fixed.items() if value is not None):
            raise ValueError(f"a suite has its own environments and episodes; leave out {name}")
        return _of_suite(suite, _agent_specs("psrl" if agents is None else agents), extras, sizes)
    if config is not None and env is not None:
        raise ValueError("give an environment or a config, not both; a config names its own environments")
    if config is not None:
        comparisons = read_config(Path(config))
    else:
        envs: Sequence[Any] = env if isinstance(env, list | tuple) else ["GPMDP-v0" if env is None else env]
        comparisons = [Comparison(each if isinstance(each, EnvSpec) else EnvSpec(each)) for each in envs]
    if not comparisons:
        raise ValueError("env is empty; name at least one environment")
    specs = None if agents is None else _agent_specs(agents)
    return [comparison.overridden(specs, extras, **sizes) for comparison in comparisons]


def _of_suite(suite: Suite, agents: list[AgentSpec], extras: Extras, sizes: dict[str, int | None]) -> list[Comparison]:
    """Random play joins in on MDPs that the reference runs lack, since scores are measured against it."""
    numbers = Comparison(EnvSpec(suite.id, seeds=suite.seeds)).overridden(None, extras, **sizes).env.mdp_seeds
    if agents and numbers.stop > suite.seeds and all(agent.name.lower() != "random" for agent in agents):
        agents = [*agents, AgentSpec("random")]
    return [dataclasses.replace(comparison, extras=extras) for comparison in suite.comparisons(agents, numbers)]


def _agent_specs(agents: AnyAgents) -> list[AgentSpec]:
    if isinstance(agents, Mapping):
        return [dataclasses.replace(_agent_spec(agent), label=label) for label, agent in agents.items()]
    if isinstance(agents, str):
        return [AgentSpec(name.strip()) for name in agents.split(",")]
    return [_agent_spec(agent) for agent in (agents if isinstance(agents, list | tuple) else [agents])]


def _agent_spec(agent: Any) -> AgentSpec:
    if isinstance(agent, AgentSpec):
        return agent
    if isinstance(agent, str):
        return AgentSpec(agent)
    if not callable(agent):
        raise ValueError(f"an agent must be a name, an AgentSpec or a function factory(env, seed), got {agent!r}")
    for name, algorithm in ALGORITHMS.items():
        if agent is algorithm:
            return AgentSpec(name)
    named = getattr(agent, "func", agent)  # a functools.partial has no name of its own
    name = getattr(named, "__name__", type(named).__name__)
    return AgentSpec(f"{named.__module__}:{name}", label=name, factory=agent)


def _frame_with_warnings(results: Sequence[EnvResults], look: Look) -> pd.DataFrame:
    for line in (line for env in results for line in notices(env)):
        warnings.warn(line, stacklevel=3)
    return frame_of(results, look.labels)
