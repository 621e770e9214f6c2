"""What a benchmark asks of a baseline."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym


def is_one_of_our_ids(env: gym.Env) -> bool:
    """Whether it is of the kind that baselines are tuned on. It may be anyone's environment."""
    task = getattr(env.unwrapped, "gp_mdp_task", None)
    return task is not None and (task.prior is not None or task.withholds_prior)


class Baseline(ABC):
    @abstractmethod
    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> Any:
        """An agent with `learn(total_timesteps)`, or one of ours."""

    def setting_names(self) -> list[str]:
        return []

    def settings_for(self, env: gym.Env) -> dict[str, Any]:
        """Its best defaults there, which are stored with its runs."""
        return {}
