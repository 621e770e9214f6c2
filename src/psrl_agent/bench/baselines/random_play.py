"""Uniformly random actions."""

import copy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from psrl_agent.bench.baselines.base import Baseline


class RandomPlay(Baseline):
    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> "_Player":
        return _Player(env, copy.deepcopy(env.action_space))


@dataclass
class _Player:
    env: gym.Env
    spare: gym.Space
    """With a generator of its own, so that predicting leaves the run as it is."""

    def predict(self, observation: Any, deterministic: bool = True) -> tuple[Any, None]:
        return self.spare.sample(), None

    def learn(self, total_timesteps: int) -> None:
        self.env.reset()
        for _ in range(total_timesteps):
            if any(self.env.step(self.env.action_space.sample())[2:4]):
                self.env.reset()
