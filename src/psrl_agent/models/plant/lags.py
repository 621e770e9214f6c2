"""A state made of the present observation, some earlier ones, and the actions between them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array


@dataclass(frozen=True)
class Lags:
    """The state is (oₜ, oₜ₋₁, …, oₜ₋ₙ, aₜ₋₁, …, aₜ₋ₙ), where n is `length`."""

    observation_dim: int
    action_dim: int
    length: int

    @property
    def observed(self) -> int:
        """How many of the state's coordinates are observations."""
        return self.observation_dim * (self.length + 1)

    @property
    def state_dim(self) -> int:
        return self.observed + self.action_dim * self.length

    def at_rest(self, observation: Array, action: Array) -> Array:
        """The state after both have held for long."""
        return np.concatenate([np.tile(observation, self.length + 1), np.tile(action, self.length)], -1)

    def shifted(self, x: Tensor, observations: Tensor) -> Tensor:
        """The state after x = (state, action), given what was observed next."""
        if not self.length:
            return observations
        kept = x[:, : self.observed - self.observation_dim], x[:, self.observed : self.state_dim - self.action_dim]
        return torch.cat([observations, kept[0], x[:, self.state_dim :], kept[1]], 1)

    def windows(self, before: Array, actions: Array, after: Array, ended: Array) -> tuple[Array, Array, Array]:
        """The rows of a log that have enough others leading up to them, with their states and next states."""
        rows = np.arange(len(actions))
        follows = np.r_[False, (before[1:] == after[:-1]).all(1) & ~ended[:-1]][: len(rows)]
        rows = rows[rows - np.maximum.accumulate(np.where(follows, 0, rows)) >= self.length]
        back = range(self.length + 1)
        states = np.concatenate([before[rows - n] for n in back] + [actions[rows - n] for n in back[1:]], 1)
        x = torch.from_numpy(np.concatenate([states, actions[rows]], 1))
        return rows, states, self.shifted(x, torch.from_numpy(after[rows])).numpy()
