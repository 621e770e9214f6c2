"""Keeping `history` for episodes that a user plays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gp_mdp_envs.mdp.rewards import Reward
from psrl_agent.agents.episode import Episode
from psrl_agent.agents.experience import Transitions


@dataclass
class OwnEpisode:
    """Observed rows are taken to be of this episode, up to the number of actions that it has given."""

    episode: Episode
    record: dict[str, Any] = field(default_factory=lambda: {"episode": 0, "steps": 0, "return": 0.0})

    def credit(self, batch: Transitions, reward: Reward | None, history: list[dict[str, Any]]) -> int:
        """Returns the number of steps added."""
        rows = batch.where(np.arange(batch.size) < self.episode.step - self.record["steps"])
        if not rows.size:
            return 0
        paid = rows.rewards if reward is None or np.isfinite(rows.rewards).all() else reward(rows.states, rows.actions)
        if not self.record["steps"]:
            self.record["episode"] = len(history) + 1
            history.append(self.record)
        self.record["steps"] += rows.size
        self.record["return"] += float(paid.sum())
        return rows.size
