"""What a benchmark asks of a baseline."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym


class Baseline(ABC):
    @abstractmethod
    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> Any:
        """An agent with `learn(total_timesteps)`, or one of ours."""

    def setting_names(self) -> list[str]:
        return []

    def settings_for(self, env: gym.Env) -> dict[str, Any]:
        """Its best defaults there, which are stored with its runs."""
        return {}
