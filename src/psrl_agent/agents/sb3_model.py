"""What Stable-Baselines3's callbacks expect of a model."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from psrl_agent.agents.settings import Settings
from psrl_agent.model.posterior import Posterior


class SB3Model(ABC):
    settings: Settings
    history: list[dict[str, Any]]
    num_timesteps: int
    _env: Any = None
    _logger: Any = None

    @property
    @abstractmethod
    def posterior(self) -> Posterior: ...

    @property
    def logger(self) -> Any:
        self._logger = self._logger or _make_logger(self.settings.tensorboard_log, type(self).__name__)
        return self._logger

    def set_logger(self, logger: Any) -> None:
        self._logger = logger

    def dump_logs(self) -> None:
        if self.history:
            self.logger.record("rollout/ep_rew_mean", np.mean([record["return"] for record in self.history[-100:]]))
            self.logger.record("rollout/ep_len_mean", np.mean([record["steps"] for record in self.history[-100:]]))
            self.logger.record("rollout/return", self.history[-1]["return"])
        self.logger.record("time/episodes", len(self.history))
        self.logger.record("model/information_gain", self.posterior.information_gain)
        self.logger.dump(self.num_timesteps)

    def get_env(self) -> Any:
        from stable_baselines3.common.vec_env import DummyVecEnv

        env = self._env
        return DummyVecEnv([lambda: env]) if isinstance(env, gym.Env) else env

    def get_vec_normalize_env(self) -> None:
        """There is none: the agent refuses VecNormalize, and scales its inputs itself."""
        return None


def _make_logger(tensorboard_log: str | None, name: str) -> Any:
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.utils import configure_logger

    return Logger(None, []) if tensorboard_log is None else configure_logger(0, tensorboard_log, name)
