"""Looking through an environment's wrappers."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from gp_mdp_envs.envs.base import TaskEnv
from gp_mdp_envs.envs.vector import GPMDPVectorEnv
from gp_mdp_envs.mdp.process import MDP


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to what they all wrap."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers(env.env)


def time_limit(env: Any) -> int | None:
    """The shortest of its `TimeLimit` wrappers, or a native vector's own."""
    limited = (layer for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit | GPMDPVectorEnv))
    return min((layer._max_episode_steps for layer in limited), default=None)


def truth_of(env: Any) -> MDP | None:
    """The MDP that is played in one of our environments, under any time limit; None for anyone else's.

    It is for oracles and plots. A learner must not read it.
    """
    core = getattr(env, "unwrapped", env)
    if not isinstance(core, TaskEnv | GPMDPVectorEnv):
        return None
    return shortened(core.mdp, time_limit(env))


def shortened(mdp: MDP, limit: int | None) -> MDP:
    if limit is None or limit >= mdp.task.horizon:
        return mdp
    return MDP(dataclasses.replace(mdp.task, horizon=limit), mdp.dynamics)
