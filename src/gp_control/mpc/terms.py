"""The terms of a plan's cost as SQP takes them: tracking with exact derivatives, and any other by differences."""

import functools
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gp_control.checks import Array
from gp_control.mpc import differences
from gp_control.mpc.problem import Reward, Tracking

SMOOTHING = 1.5  # of an absolute error, in standard deviations of its noise


class Quadratic(NamedTuple):
    """Each stage's expansion in some columns of x, in scales."""

    columns: Array
    gradients: Array
    hessians: Array


class Cost(Protocol):
    def value(self, x: Array) -> Array:
        """[..., inputs] -> [...]."""

    def quadratize(self, x: Array) -> Quadratic:
        """At x [stages, inputs]. The Hessians are positive semi-definite."""


@dataclass(frozen=True, eq=False)
class TrackingCost:
    """Σ weight · √(error² + ε²), which is about the expected absolute error under noise of size ε.

    Its expansion is the parabola that touches it from above, so SQP's steps are those of iteratively reweighted least
    squares.
    """

    tracking: Tracking
    noise_std: Array
    scales: Array

    def value(self, x: Array) -> Array:
        return np.asarray(np.hypot(self._errors(x), self._smoothing) @ self.tracking.weights)

    def quadratize(self, x: Array) -> Quadratic:
        errors, (columns, slopes) = self._errors(x), self._slopes
        weights = self.tracking.weights / np.hypot(errors, self._smoothing)
        return Quadratic(columns, (weights * errors) @ slopes, (slopes.T * weights[:, None]) @ slopes)

    def _errors(self, x: Array) -> Array:
        return self.tracking.errors(x[..., : self.tracking.matrix.shape[1]])

    @functools.cached_property
    def _smoothing(self) -> Array:
        matrix = np.abs(self.tracking.matrix)
        return np.asarray(matrix @ np.maximum(SMOOTHING * self.noise_std, 1e-6 * self.scales)[: matrix.shape[1]])

    @functools.cached_property
    def _slopes(self) -> tuple[Array, Array]:
        columns = np.flatnonzero(self.tracking.matrix.any(0))
        return columns, self.tracking.matrix[:, columns] * self.scales[columns]


@dataclass(frozen=True, eq=False, kw_only=True)
class DifferencedCost:
    """Minus a reward of any form."""

    reward: Reward
    columns: Array
    """Those of x that a plan can change, and that it may read."""
    scales: Array
    domain: Array
    best: float
    """The best reward that has been seen."""

    def value(self, x: Array) -> Array:
        return -self._rewards(x)

    def quadratize(self, x: Array) -> Quadratic:
        read = self._read_along(x)
        _, gradients, hessians = differences.expansion(
            self._rewards, x, read, scales=self.scales, domain=self.domain, best=self.best
        )
        return Quadratic(read, -gradients, hessians)

    def _read_along(self, x: Array) -> Array:
        """The columns that make a difference near this plan. The expansion's work grows with their square."""
        steps = differences.DIFFERENCE_STEPS.max() * np.diag(self.scales)[self.columns]
        points = x[:, None] + np.concatenate([0 * steps[:1], steps, -steps])
        values = self._rewards(
            points.clip(np.minimum(self.domain[0], x)[:, None], np.maximum(self.domain[1], x)[:, None])
        )
        return np.asarray(self.columns[(values[:, 1:] != values[:, :1]).reshape(-1, len(steps)).any(0)])

    def _rewards(self, x: Array) -> Array:
        return np.array(self.reward(x.reshape(-1, x.shape[-1])), dtype=np.float64).reshape(x.shape[:-1])
