"""Free runs: following a function for many steps under given actions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.rows import segment_positions
from gp_control.model.dynamics import Ensemble
from gp_control.model.regressors import Lags


class Exogenous(NamedTuple):
    """Coordinates that are given, not predicted."""

    coordinates: list[int]
    values: Array
    """After each step, [steps, ..., coordinates]."""


def free_run(
    members: Ensemble,
    starts: Array,
    actions: Array,
    bounds: Array,
    *,
    noise: Callable[[], Array] | None = None,
    exogenous: Exogenous | None = None,
) -> Array:
    """x [steps + 1, members, n, inputs], from states [members, n, ds] and actions [steps, members, n, da].

    `bounds` has the lowest and highest observations, where a model that diverges is held. `noise()` is added to them.
    """
    ds, size = starts.shape[-1], bounds.shape[1]
    x = np.zeros((len(actions) + 1, *starts.shape[:2], ds + actions.shape[-1]))
    x[0, ..., :ds] = starts
    x[:-1, ..., ds:] = actions
    for step in range(len(actions)):
        members.advance(x[step], x[step + 1])
        observations = x[step + 1, ..., :size]
        if noise:
            observations += noise()
        np.minimum(np.maximum(observations, bounds[0]), bounds[1], out=observations)
        if exogenous and exogenous.coordinates:
            observations[..., exogenous.coordinates] = exogenous.values[step]
    return x


def held(rows: Array, steps: int) -> Array:
    """That many rows, with the last one holding."""
    return rows.take(np.arange(steps), 0, mode="clip")


class Log(NamedTuple):
    """Transitions (oₜ, aₜ) -> oₜ₊₁, in their order."""

    inputs: Array
    targets: Array

    @property
    def positions(self) -> Array:
        return segment_positions(self.inputs[:, : self.targets.shape[1]], self.targets)

    def bounds(self, ranges: float) -> Array:
        """The observations' range, with that many times its width on either side."""
        both = np.r_[self.inputs[:, : self.targets.shape[1]], self.targets]
        return np.array([both.min(0), both.max(0)]) + ranges * np.outer([-1, 1], np.ptp(both, axis=0))

    def sampled(self, most: int) -> "Log":
        """No more rows than that, in evenly spaced segments of a fiftieth each."""
        if len(self.inputs) <= most:
            return self
        rows = (np.linspace(0, len(self.inputs) - most // 50, 50).astype(int)[:, None] + np.arange(most // 50)).ravel()
        return Log(self.inputs[rows], self.targets[rows])

    def segments_from(self, starts: Array, steps: int) -> tuple[Array, Array]:
        """Rows [steps, ...] from each start on, and whether they follow from it."""
        rows = np.add.outer(np.arange(steps), starts)
        kept, positions = np.minimum(rows, len(self.inputs) - 1), self.positions
        return kept, positions[kept] - positions[starts] == rows - starts

    def states(self, lags: Lags, starts: Array) -> Array:
        """At rows [...] that have a whole history."""
        rows, x = lags.windows(*self)
        return x[np.searchsorted(rows, starts), : lags.state_dim]
