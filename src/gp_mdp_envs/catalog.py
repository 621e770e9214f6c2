"""The registered ids. An id and an mdp_seed name one MDP forever: a change here needs a new version."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from gp_mdp_envs.rewards import Bump, Bumps


@dataclass(frozen=True)
class Entry:
    question: str
    arguments: dict[str, Any] = field(default_factory=dict)
    bandit: bool = False


CATALOG = {
    "GPMDP-v0": Entry("How fast does an agent learn smooth dynamics?"),
    "GPBandit-v0": Entry("What is left without states?", bandit=True),
}


def register() -> None:
    for env_id, entry in CATALOG.items():
        gym.register(
            env_id,
            entry_point="gp_mdp_envs.bandit:GPBanditEnv" if entry.bandit else "gp_mdp_envs.env:GPMDPEnv",
            vector_entry_point=None if entry.bandit else "gp_mdp_envs.vector:GPMDPVectorEnv",
            kwargs=dict(entry.arguments),
        )
