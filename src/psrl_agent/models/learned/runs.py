"""Free runs: following a function for many steps under given actions."""

from typing import Any, NamedTuple

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.models.learned.lags import Lags
from psrl_agent.models.learned.rows import depths


def free_run(members: Any, starts: Array, actions: Array, room: Array, noise: Any = None, outside: Any = None) -> Array:
    """x [steps + 1, members, n, inputs], from states [members, n, ds] and actions [steps, members, n, da].

    `room` holds the lowest and highest observations, where a model that runs away is held. `noise()` is added to
    the observations. `outside` is a pair of coordinates and their values after each step, [steps, ..., coordinates].
    """
    ds, size = starts.shape[-1], room.shape[1]
    x = np.zeros((len(actions) + 1, *starts.shape[:2], ds + actions.shape[-1]))
    x[0, ..., :ds], x[:-1, ..., ds:] = starts, actions
    for step in range(len(actions)):
        members.advance(x[step], x[step + 1])
        observations = x[step + 1, ..., :size]
        if noise:
            observations += noise()
        np.minimum(np.maximum(observations, room[0]), room[1], out=observations)
        if outside and len(outside[0]):
            observations[..., outside[0]] = outside[1][step]
    return x


class Log(NamedTuple):
    """Transitions (oₜ, aₜ) -> oₜ₊₁, in their order."""

    inputs: Array
    targets: Array

    @property
    def depths(self) -> Array:
        return depths(self.inputs[:, : self.targets.shape[1]], self.targets)

    def room(self, ranges: float) -> Array:
        """The observations' range, with that many times its width on either side."""
        both = np.r_[self.inputs[:, : self.targets.shape[1]], self.targets]
        return np.array([both.min(0), both.max(0)]) + ranges * np.outer([-1, 1], np.ptp(both, axis=0))

    def sampled(self, most: int) -> "Log":
        """No more rows than that, in evenly spaced stretches of a fiftieth each."""
        if len(self.inputs) <= most:
            return self
        rows = (np.linspace(0, len(self.inputs) - most // 50, 50).astype(int)[:, None] + np.arange(most // 50)).ravel()
        return Log(self.inputs[rows], self.targets[rows])

    def stretches(self, starts: Array, steps: int) -> tuple[Array, Array]:
        """Rows [steps, ...] from each start on, and whether they follow from it."""
        rows = np.add.outer(np.arange(steps), starts)
        kept, depth = np.minimum(rows, len(self.inputs) - 1), self.depths
        return kept, depth[kept] - depth[starts] == rows - starts

    def states(self, lags: Lags, starts: Array) -> Array:
        """At rows [...] that have a whole history."""
        rows, x = lags.windows(*self)
        return x[np.searchsorted(rows, starts), : lags.state_dim]
