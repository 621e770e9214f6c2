"""The two things that a worker does: solve an MDP, and play a run."""

import contextlib
import functools
import pickle
import platform
import threading
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from gp_mdp_envs import RecordRegret, solve
from gp_mdp_envs.env import DrawnEnv
from psrl_agent.bench.arena import Arena, make_env
from psrl_agent.bench.contestants import make_contestant
from psrl_agent.bench.spec import EnvSpec, Run

LIBRARIES = ("gp-psrl", "numpy", "scipy", "torch", "gpytorch", "botorch", "gymnasium", "stable-baselines3")
_one_at_a_time = threading.Lock()


@contextlib.contextmanager
def _reproducibly() -> Iterator[None]:
    """Rounding depends on the number of threads, and Stable-Baselines3 uses global generators."""
    with _one_at_a_time, threadpool_limits(1):
        torch.set_num_threads(1)
        torch.distributions.Distribution.set_default_validate_args(False)  # a tenth of a baseline's time
        yield


def solve_mdp(spec: EnvSpec, mdp_seed: int) -> bytes | None:
    """The MDP's solution, packed for `play_run`; None if it has none. It is passed between workers, never stored."""
    with _reproducibly():
        env = make_env(spec, mdp_seed)
        return pickle.dumps(solve(env)) if isinstance(env.unwrapped, DrawnEnv) else None


def play_run(run: Run, packed_solution: bytes | None) -> dict[str, Any]:
    with _reproducibly():
        env = make_env(run.env, run.mdp_seed)
        solution = None if packed_solution is None else pickle.loads(packed_solution)
        scored = env if solution is None else RecordRegret(env, solution)
        arena = Arena(scored, seed=run.mdp_seed, episodes=run.env.episodes)
        agent = make_contestant(run.agent, arena, seed=run.mdp_seed, truth=env)
        episodes = arena._record(lambda: agent.learn(run.env.episodes * arena.horizon))
    idle = getattr(agent, "_n_updates", None) == 0
    return {
        "episodes": episodes,
        "oracle": solution and {"value": solution.value, "error": solution.error, "exact": solution.exact},
        "warnings": ["it made no update within the budget, so this is an untrained policy"] * idle,
        "versions": _versions(),
    }


@functools.cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES}
