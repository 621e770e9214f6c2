"""What Stable-Baselines3's callbacks expect of a model."""

import functools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from psrl_agent.agents.settings import Settings


class SB3Model(ABC):
    settings: Settings
    history: list[dict[str, Any]]
    num_timesteps: int
    _env: Any = None
    _logger: Any = None

    @property
    @abstractmethod
    def posterior(self) -> Any: ...

    @property
    def ep_info_buffer(self) -> deque[dict[str, Any]]:
        """The return `r` and length `l` of the last 100 episodes."""
        return deque(({"r": record["return"], "l": record["steps"]} for record in self.history[-100:]), maxlen=100)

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
        if self.settings.model is None:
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


class classmethod_with_instance:
    """A class method that is also told which instance it was called on, if any."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: Any, owner: type) -> Callable[..., Any]:
        bound = functools.partial(self._method, owner, instance)
        bound.__doc__ = self._method.__doc__
        return bound
