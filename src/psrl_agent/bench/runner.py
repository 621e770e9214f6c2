"""Turning specs into runs, and running those that a folder does not hold yet."""

import dataclasses
import traceback
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

import gymnasium as gym
from tqdm.auto import tqdm

from psrl_agent.bench import baselines
from psrl_agent.bench.arena import Arena, make_env
from psrl_agent.bench.contestants import default_agents, make_contestant
from psrl_agent.bench.jobs import play_run, solve_mdp
from psrl_agent.bench.spec import MOST_RUNS, AgentSpec, EnvSpec, Run
from psrl_agent.bench.store import Store
from psrl_agent.bench.workers import Workers


def plan_runs(envs: Sequence[EnvSpec], agents: Sequence[AgentSpec]) -> list[Run]:
    """Every run, with the baselines' settings spelled out. A mistake in a spec is raised here, before any run."""
    for kind, labels in (("environment", [e.label for e in envs]), ("agent", [a.label for a in agents])):
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(f"the {kind} {repeated[0]!r} is listed twice; give each its own label")
    if (count := sum(env.seeds for env in envs) * len(agents)) > MOST_RUNS:
        raise ValueError(f"this benchmark has {count:,} runs; the limit is {MOST_RUNS:,}")
    runs = []
    for spec in envs:
        try:
            env = make_env(spec, spec.first_seed)
        except (gym.error.Error, ImportError, TypeError) as error:
            raise ValueError(f"cannot make {spec.id}: {error}") from error
        arena = Arena(env, seed=0, episodes=spec.episodes)
        if not arena.horizon:
            raise ValueError(f"{spec.id} has no time limit; give it the argument max_episode_steps")
        checked = [_checked(agent, arena, env) for agent in agents or map(AgentSpec, default_agents(env))]
        runs += [Run(spec, agent, seed) for seed in spec.mdp_seeds for agent in checked]
        env.close()
    return runs


def _checked(agent: AgentSpec, arena: Arena, env: gym.Env) -> AgentSpec:
    if agent.name in baselines.SETTINGS:
        agent = dataclasses.replace(agent, settings=baselines.settings_for(agent.name, arena) | agent.settings)
    try:
        make_contestant(agent, arena, seed=0, truth=env)
    except Exception as error:
        # A user's factory may fail for one seed and work for the next. Only a wrong name is sure to be a mistake.
        if ":" not in agent.name or isinstance(error.__cause__, ImportError | AttributeError):
            raise ValueError(f"agent {agent.label!r}: {error}") from error
    return agent


def run_missing(runs: Sequence[Run], store: Store, workers: Workers, *, progress_bar: bool | None) -> None:
    """Each MDP is solved once. Its runs go before the next MDP's solve, so that few solutions are held at a time."""
    by_mdp: dict[tuple[str, int], list[Run]] = defaultdict(list)
    for run in runs:
        if "failure" in store.get(run.key):
            by_mdp[run.env.label, run.mdp_seed].append(run)
    unsolved, ready = deque(by_mdp.values()), deque[tuple[Run, bytes | None]]()
    flying: dict[Future, Run | list[Run]] = {}
    done = len(runs) - sum(map(len, unsolved))
    with tqdm(
        total=len(runs), initial=done, unit="run", disable=None if progress_bar is None else not progress_bar
    ) as bar:
        while unsolved or ready or flying:
            while len(flying) < workers.capacity and (ready or unsolved):
                if ready:
                    run, solution = ready.popleft()
                    flying[workers.submit(play_run, run, solution)] = run
                else:
                    group = unsolved.popleft()
                    flying[workers.submit(solve_mdp, group[0].env, group[0].mdp_seed)] = group
            for future in wait(flying, timeout=5, return_when=FIRST_COMPLETED).done:
                work, error = flying.pop(future), future.exception()
                if isinstance(work, list) and error is None:
                    ready.extend((run, future.result()) for run in work)
                    continue
                for run in work if isinstance(work, list) else [work]:
                    store.put(run, future.result() if error is None else _failure(error))
                    bar.update()


def _failure(error: BaseException) -> dict[str, str]:
    return {"failure": f"{type(error).__name__}: {error}", "traceback": "".join(traceback.format_exception(error))}
