"""The two things that a worker does: solve an MDP, and play a run."""

import contextlib
import functools
import pickle
import platform
import random
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from gp_mdp_envs import RecordRegret, Solution
from gp_mdp_envs.seeding import Stream, derived_seed
from psrl_agent.bench.run.agents import all_settings, make_agent
from psrl_agent.bench.run.evaluation import Evaluation
from psrl_agent.bench.run.extras import Recorder, record_of_extras
from psrl_agent.bench.run.sealed_env import make_env, sealed_env
from psrl_agent.bench.run.solves import solved
from psrl_agent.bench.specs.spec import EnvSpec, Run

LIBRARIES = ("gp-psrl", "numpy", "scipy", "torch", "gpytorch", "botorch", "gymnasium", "stable-baselines3")
MOST_WARNINGS = 10
Play = Callable[[Run, Solution | None], dict[str, Any]]
_one_at_a_time = threading.Lock()


@contextlib.contextmanager
def _reproducibly(seed: int) -> Iterator[None]:
    """Rounding depends on the number of threads, and other people's agents use the global generators."""
    with _one_at_a_time, threadpool_limits(1):
        torch.set_num_threads(1)
        torch.distributions.Distribution.set_default_validate_args(False)  # a tenth of a baseline's time
        for seed_one in (random.seed, np.random.seed, torch.manual_seed):
            seed_one(derived_seed(seed, Stream.GLOBAL_GENERATORS) % 2**32)
        yield


def solve_mdp(spec: EnvSpec, mdp_seed: int) -> bytes | None:
    """The MDP's solution, packed for `play_run`; None if it has none. The pickle only passes between workers."""
    with _reproducibly(mdp_seed):
        env = make_env(spec, mdp_seed)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # each run stores any doubt again
            solution = solved(env)
    return None if solution is None else cloudpickle.dumps(solution)


def play_run(run: Run, packed_solution: bytes | None, play: Play) -> dict[str, Any]:
    """A run's record. An error is made plain data here, as the driver might not be able to rebuild it."""
    try:
        with _reproducibly(run.mdp_seed), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)  # whatever this worker has run before
            record = play(run, None if packed_solution is None else pickle.loads(packed_solution))
    except (Exception, SystemExit) as error:
        return failure_record(error)
    record["warnings"] += sorted({str(each.message) for each in caught if each.category is UserWarning})[:MOST_WARNINGS]
    return record


def failure_record(error: BaseException) -> dict[str, Any]:
    return {"failure": f"{type(error).__name__}: {error}", "traceback": "".join(traceback.format_exception(error))}


def play_plainly(run: Run, solution: Solution | None) -> dict[str, Any]:
    return record_of(run, make_env(run.env, run.mdp_seed), solution)[0]


def record_of(run: Run, env: gym.Env, solution: Solution | None) -> tuple[dict[str, Any], Any]:
    """The record of the run's agent on `env`, and the agent as it ended."""
    scored = env if solution is None else RecordRegret(env, solution)
    recorder = Recorder(scored)
    sealed = sealed_env(recorder if run.extras else scored, run.env, run.mdp_seed)
    agent = make_agent(run.agent, sealed, seed=run.agent_seed, truth=env)
    evaluation, settings = Evaluation(run, solution, agent), all_settings(run.agent, agent)
    episodes = sealed._record(lambda: agent.learn(run.episodes * sealed.horizon), evaluation)
    if not np.isfinite(episodes["return"]).all():
        raise ValueError("an episode's return was NaN or infinite")
    idle = getattr(agent, "_n_updates", None) == 0
    record = {
        "episodes": episodes,
        "oracle": solution and _oracle_record(solution),
        "all_settings": settings,
        "seed": run.agent_seed,
        "warnings": ["it made no update within the budget, so this is an untrained policy"] * idle,
        "versions": _versions()
        | ({"sb3-contrib": metadata.version("sb3-contrib")} if run.agent.name in ("tqc", "crossq") else {}),
    }
    return record | record_of_extras(run.extras, recorder.trajectories, evaluation.regrets), agent


def _oracle_record(solution: Solution) -> dict[str, Any]:
    return {name: getattr(solution, name) for name in ("value", "error", "exact", "reference")}


@functools.cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES}
