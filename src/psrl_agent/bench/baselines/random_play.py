"""Uniformly random actions."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from psrl_agent.bench.baselines.base import Baseline


class RandomPlay(Baseline):
    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> "_Player":
        return _Player(env)


@dataclass
class _Player:
    env: gym.Env

    def learn(self, total_timesteps: int) -> None:
        self.env.reset()
        for _ in range(total_timesteps):
            if any(self.env.step(self.env.action_space.sample())[2:4]):
                self.env.reset()
