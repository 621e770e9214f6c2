"""The learned model's functions. Several are evaluated in one pass, since a plan is scored on all of them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.of_arrays import with_slopes
from psrl_agent.models.learned import compiled
from psrl_agent.models.learned.coordinates import Coordinates


@dataclass(frozen=True, eq=False)
class Paths(Function):
    """With u the standardised inputs and v = (u, 1), each member's outputs are

    weights · curved(points, u) + lines · v + amplitudes · [cos(frequencies · v) ∘ (gains · v)],

    or laws · v where a switch acts. They are computed in float64, so no offset or unit reaches float32.
    """

    coordinates: Coordinates
    shared: tuple[Array, ...]
    """The inputs' centres, 1 / scales and 1 / (√2 lengthscales); the points times the last, and times the gains²;
    the switches; and their laws [switches, outputs, inputs + 1]."""
    weights: Array
    """[members, outputs, points]"""
    lines: Array
    """[members, outputs, inputs + 1]"""
    fourier: Array
    """[members, 2 · (inputs + 1) + outputs, features], as `Regression.draw` gives it."""

    def __post_init__(self) -> None:
        vars(self).update(input_dim=self.coordinates.input_dim, output_dim=self.coordinates.output_dim)

    def advance(self, x: Array, out: Array) -> None:
        """[members, n, inputs] -> the first columns of `out`."""
        tables = *self.coordinates.tables, *self.shared, self.weights, self.lines, self.fourier
        compiled.advance(x, self.coordinates.expected(x), out, *tables)

    def __call__(self, x: Any) -> Array:
        return self.coordinates.lags.either(super().__call__, x)

    def evaluate(self, x: Tensor) -> Tensor:
        if x.shape[1:] != (self.input_dim,):  # the compiled loop checks no bounds
            raise ValueError(f"x must have shape (n, {self.input_dim}), with the model's history; got {tuple(x.shape)}")
        return with_slopes(self._of_rows, x, nudges=1e-4 * self._scales)

    @functools.cached_property
    def _scales(self) -> Array:
        scales, recipes = np.ones(self.input_dim), self.coordinates.recipes
        scales[recipes[::-1, 1]] = 1 / self.shared[0][1, ::-1]
        return scales

    def _of_rows(self, rows: Array) -> Array:
        out = np.empty((1, len(rows), self.output_dim))
        self.advance(np.ascontiguousarray(rows[None]), out)
        return out[0]

    def towards(self, mean: "Paths", share: float) -> "Paths":
        """mean + share · (self − mean)."""
        weights, lines = (b + share * (a - b) for a, b in ((self.weights, mean.weights), (self.lines, mean.lines)))
        fourier = self.fourier.copy()
        fourier[:, -lines.shape[1] :] *= share
        return replace(self, weights=weights, lines=lines, fourier=fourier)

    @staticmethod
    def side_by_side(members: Sequence["Paths"]) -> "Paths":
        parts = ([vars(each)[name] for each in members] for name in ("weights", "lines", "fourier"))
        return Paths(members[0].coordinates, members[0].shared, *map(np.concatenate, parts))
