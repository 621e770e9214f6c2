"""Stable-Baselines3's vector environments."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.layers import layers
from psrl_agent.agents.adapters.base import Outcome, VectorAdapter


class SB3Vector(VectorAdapter):
    def __init__(self, env: VecEnv) -> None:
        super().__init__(env, count=env.num_envs, spaces=(env.observation_space, env.action_space))
        self._core = env.unwrapped

    def step(self, actions: Array) -> list[Outcome]:
        with self._copying(self._core.envs if isinstance(self._core, DummyVecEnv) else []):
            observations, rewards, dones, infos = self.env.step(actions)
        self._observations, outcomes = self.flat(observations), list[Outcome]()
        for observation, reward, done, info in zip(self._observations, rewards, dones, infos, strict=True):
            truncated = done and info.get("TimeLimit.truncated", False)
            reached = self.flat(info["terminal_observation"]) if done else np.array(observation)
            is_lost = done and self._is_lost(reached, len(outcomes))
            outcomes.append(Outcome(reached, reward, done and not truncated, truncated, info, is_lost))
        return outcomes

    def layers(self) -> list[Any]:
        found = [self.env]
        while isinstance(found[-1], VecEnvWrapper):
            found.append(found[-1].venv)
        copies = found[-1].envs if isinstance(found[-1], DummyVecEnv) else []
        return found + [layer for env in copies for layer in layers(env)]

    def attribute(self, name: str) -> list[Any]:
        return self.env.get_attr(name) if self.has(name) else []

    def has(self, name: str) -> bool:
        return bool(self.env.has_attr(name))

    def _reset_all(self, seed: int | None) -> Any:
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset()

    def _reset_some(self, copies: Array) -> bool:
        if not isinstance(self.env, DummyVecEnv | SubprocVecEnv):  # a wrapper would not learn of the reset
            return False
        self._observations[copies] = [
            self.flat(first) for first, _ in self.env.env_method("reset", indices=copies.nonzero()[0].tolist())
        ]
        return True
