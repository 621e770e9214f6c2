"""One way to step a Gymnasium environment, a Gymnasium vector or a Stable-Baselines3 VecEnv."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from gp_mdp_envs.checks import Array
from psrl_agent.agents.world import is_sb3_vector


class Outcome(NamedTuple):
    """Of one copy's step. `observation` is where the action led, never the start of the next episode."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Copies(ABC):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.count: int = getattr(env, "num_envs", 1)
        self.resetting = np.zeros(self.count, dtype=bool)
        """The copies that will spend the next step on a reset, and ignore their action."""
        self._observations: Any = None

    def begin(self, copy: int, seed: int | None) -> Any:
        """The first observation of a copy's next episode. Vectors reset themselves, so they are seeded once."""
        if self._observations is None:
            self._observations = self._reset_all(None if seed is None else seed % 2**31)
        return self._observations[copy]

    def _reset_all(self, seed: int | None) -> Any:
        return self.env.reset(seed=seed)[0]

    @abstractmethod
    def step(self, actions: Array) -> list[Outcome]: ...


class Single(Copies):
    def begin(self, copy: int, seed: int | None) -> Any:
        return self.env.reset(seed=seed)[0]

    def step(self, actions: Array) -> list[Outcome]:
        return [Outcome(*self.env.step(actions[0]))]


class GymnasiumVector(Copies):
    def step(self, actions: Array) -> list[Outcome]:
        self._observations, rewards, terminated, truncated, info = self.env.step(actions)
        reached, done = list(np.array(self._observations)), terminated | truncated
        mode = AutoresetMode(self.env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if mode == AutoresetMode.NEXT_STEP:
            self.resetting = done
        elif mode == AutoresetMode.SAME_STEP:
            reached = [info["final_obs"][i] if done[i] else reached[i] for i in range(self.count)]
        elif done.any():
            self._observations = self.env.reset(options={"reset_mask": done})[0]
        return [Outcome(reached[i], rewards[i], terminated[i], truncated[i], {}) for i in range(self.count)]


class SB3Vector(Copies):
    def _reset_all(self, seed: int | None) -> Any:
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset()

    def step(self, actions: Array) -> list[Outcome]:
        self._observations, rewards, dones, infos = self.env.step(actions)
        outcomes = []
        for observation, reward, done, info in zip(self._observations, rewards, dones, infos, strict=True):
            truncated = done and info.get("TimeLimit.truncated", False)
            reached = info["terminal_observation"] if done else observation
            outcomes.append(Outcome(reached, reward, done and not truncated, truncated, info))
        return outcomes


def copies_of(env: Any) -> Copies:
    if is_sb3_vector(env):
        return SB3Vector(env)
    return GymnasiumVector(env) if isinstance(env, gym.vector.VectorEnv) else Single(env)
