"""Looking through an environment's wrappers."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from gp_mdp_envs.envs.base import TaskEnv
from gp_mdp_envs.envs.vector import GPMDPVectorEnv
from gp_mdp_envs.mdp.process import MDP


def layers(env: object) -> Iterator[Any]:
    """From the outermost wrapper to what they all wrap."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers(env.env)


def time_limit(env: object) -> int | None:
    """The shortest of its `TimeLimit` wrappers, or a native vector's own."""
    limited = (layer for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit | GPMDPVectorEnv))
    return min((layer._max_episode_steps for layer in limited), default=None)


def core_of(env: object) -> TaskEnv | GPMDPVectorEnv | None:
    """The environment under all wrappers, if it is one of ours."""
    core = env.unwrapped if isinstance(env, gym.Env | gym.vector.VectorEnv) else None
    return core if isinstance(core, TaskEnv | GPMDPVectorEnv) else None


def truth_of(env: object) -> MDP | None:
    """The MDP that is played in one of our environments, under any time limit; None for anyone else's.

    It is for oracles and plots. A learner must not read it.
    """
    if (core := core_of(env)) is None:
        return None
    return shortened(core.mdp, time_limit(env))


def shortened(mdp: MDP, limit: int | None) -> MDP:
    task = mdp.task
    return mdp.with_clock(horizon=min(task.horizon, limit or task.horizon), time_aware=task.time_aware)
