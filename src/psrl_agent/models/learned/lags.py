"""A state made of the present observation, some earlier ones, and earlier actions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.models.learned.rows import depths


class Lags(NamedTuple):
    """The state is (oₜ, oₜ₋₁, …, oₜ₋ₙ, aₜ₋₁, …, aₜ₋ₘ), with n `observations` and m `actions`. x is (state, aₜ)."""

    observation_dim: int
    action_dim: int
    observations: int = 0
    actions: int = 0

    @property
    def length(self) -> int:
        return max(self.observations, self.actions)

    @property
    def observed(self) -> int:
        """How many of the state's coordinates are observations."""
        return self.observation_dim * (self.observations + 1)

    @property
    def state_dim(self) -> int:
        return self.observed + self.action_dim * self.actions

    @property
    def present(self) -> Array:
        """The columns of x that hold oₜ and aₜ."""
        return np.r_[: self.observation_dim, self.state_dim : self.state_dim + self.action_dim]

    @property
    def sources(self) -> Array:
        """The column of x that each coordinate of the next state is copied from, if nothing is observed to change."""
        actions = np.r_[self.state_dim : self.state_dim + self.action_dim, self.observed : self.state_dim]
        older = np.r_[: self.observed - self.observation_dim, actions[: self.action_dim * self.actions]]
        return np.r_[: self.observation_dim, older].astype(np.int64)

    def at_rest(self, observation: Array, action: Array) -> Array:
        """The state after both have held for long."""
        return np.concatenate([np.tile(observation, self.observations + 1), np.tile(action, self.actions)], -1)

    def state(self, observations: Array, actions: Array) -> Array:
        """From those so far, the newest first. Before the oldest, the plant is taken to have been at rest."""
        parts = ((observations, self.observations + 1), (actions, self.actions))
        return np.concatenate([rows.take(np.arange(count), 0, mode="clip").ravel() for rows, count in parts])

    def windows(self, inputs: Array, reached: Array) -> tuple[Array, Array]:
        """From rows (oₜ, aₜ) and oₜ₊₁: the rows that enough others lead up to, and their x."""
        if not self.length:
            return np.arange(len(inputs)), inputs
        before, actions = np.split(inputs, [self.observation_dim], axis=1)
        rows = np.flatnonzero(depths(before, reached) >= self.length)
        parts = [before[rows - n] for n in range(self.observations + 1)]
        return rows, np.concatenate([*parts, *(actions[rows - n] for n in [*range(1, self.actions + 1), 0])], 1)

    def either(self, function: Callable[[Any], Array], x: Any) -> Array:
        """function(x). An x with no history is taken to have been at rest, and gets a result with none."""
        if not self.length or np.shape(x)[-1:] != self.present.shape:
            return function(x)
        observations, actions = np.split(np.asarray(x, dtype=float), [self.observation_dim], axis=-1)
        return function(np.concatenate([self.at_rest(observations, actions), actions], -1))[..., : self.observation_dim]

    def next_states(self, x: Array, observations: Array) -> Array:
        return np.concatenate([observations, x[:, self.sources[self.observation_dim :]]], 1)
