"""The edge: Gymnasium's and Stable-Baselines3's conventions on one side, rows of states on the other."""

from typing import Any

import gymnasium as gym

from psrl_agent.agents.adapters.base import Adapter
from psrl_agent.agents.adapters.gymnasium_envs import GymnasiumVector, SingleEnv


def adapt(env: Any) -> Adapter:
    if isinstance(env, gym.Env):
        return SingleEnv(env)
    if isinstance(env, gym.vector.VectorEnv):
        return GymnasiumVector(env)
    if hasattr(env, "step_wait") and hasattr(env, "env_method"):
        from psrl_agent.agents.adapters.sb3_envs import SB3Vector  # slow to import

        return SB3Vector(env)
    raise TypeError(f"env must be a Gymnasium environment or a vector of them, such as gym.make(...), got {env!r}")
