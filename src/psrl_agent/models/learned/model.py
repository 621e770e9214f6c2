"""A fit, and the posterior that it gives on some rows."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.of_arrays import FromArrays
from psrl_agent.models.learned import switches
from psrl_agent.models.learned.coordinates import Coordinates
from psrl_agent.models.learned.kernel import PlantKernel
from psrl_agent.models.learned.noise import SURPRISE
from psrl_agent.models.learned.paths import Paths
from psrl_agent.models.learned.regression import Basis, Regression
from psrl_agent.models.learned.rows import thinned
from psrl_agent.models.learned.switches import Switch

MOST_ROWS = 10_000  # that a regression rests on
MOST_SMOOTHING = 0.6  # more would slow the response to a real disturbance


class TimeScales(NamedTuple):
    """In steps. The defaults are for models that are not ours, and so do not tell."""

    lookahead: int = 20
    stopping: int = 20
    predictable: int = 20
    settles: bool = True
    """Whether the plant comes to rest under a constant action."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """All that was chosen from the first `rows` transitions. A saved agent keeps it, so loading never chooses again."""

    rows: int
    kept_until: int = 0
    """The rows that there were when it was saved."""
    kind: str = ""
    """`Learner.kind`"""
    history: tuple[int, int]
    """Earlier observations and actions in the state."""
    units: tuple[Array, Array, Array, Array]
    """The centres and scales of the inputs, and of the outputs."""
    kernel: PlantKernel
    is_mirrored: bool = False
    """Whether the plant behaves to the left as it does to the right, so that each row counts for its image too."""
    switches: tuple[Switch, ...] = ()
    errors: Array | None = None
    """[steps, outputs]: root mean squares of free runs over held-out rows."""
    time_scales: TimeScales | None = None

    @classmethod
    def uninformed(cls, coordinates: Coordinates) -> "Fit":
        inputs, outputs = np.ones(len(coordinates.recipes)), np.ones(len(coordinates.modelled))
        kernel = PlantKernel(inputs, 0.3 * inputs, 0.3 * np.outer(outputs, inputs), outputs, 0.1 * outputs)
        units = 0 * inputs, inputs, 0 * outputs, outputs
        return cls(rows=0, history=coordinates.lags[2:], units=units, kernel=kernel)

    def require_sizes(self, coordinates: Coordinates) -> None:
        """Of one that was read from a file, since the compiled loop checks no bounds."""
        steps = (self.time_scales or TimeScales())[:3]
        is_valid = all(0 <= n < 64 for n in self.history) and all(2 <= n <= 2000 for n in steps)
        if is_valid:
            coordinates = coordinates.with_history(self.history)
            like, arrays = Fit.uninformed(coordinates), (*self.units, *self.kernel)
            columns = {True: len(coordinates.modelled), False: coordinates.input_dim}
            is_valid = [each.shape for each in arrays] == [each.shape for each in (*like.units, *like.kernel)]
            is_valid &= all(np.isfinite(each).all() for each in arrays)
            is_valid &= all(0 <= each.column < columns[each.is_ahead] for each in self.switches)
        if not is_valid:
            raise ValueError("the saved agent is damaged: its fit is not of its environment")

    def standardised(self, coordinates: Coordinates, x: Array, targets: Array) -> tuple[Array, Array, Array]:
        """Inputs, outputs, and the law that holds: −1 for the smooth one, or a switch's; −2 at a bound."""
        (centre, scale, offset, size), reached = self.units, targets[:, coordinates.modelled]
        regimes = np.where(coordinates.is_free(targets), switches.regimes(self.switches, x, reached), -2)
        return (coordinates.inputs(x) - centre) / scale, (coordinates.outputs(x, targets) - offset) / size, regimes

    def with_images(self, coordinates: Coordinates, u: Array, y: Array) -> tuple[Array, Array]:
        return (np.r_[u, u * coordinates.mirror], np.r_[y, -y]) if self.is_mirrored else (u, y)

    def paths(self, coordinates: Coordinates, basis: Basis, laws: Array, weights: Array, frequencies: int = 0) -> Paths:
        """With these weights [members, outputs, features], and Fourier features of no amplitude."""
        (centre, scale, offset, size), kernel = self.units, self.kernel
        sharpness, dim = math.sqrt(0.5) / kernel.lengthscales, len(centre)
        points = np.array([basis.points * sharpness, basis.points * kernel.gains**2]).mT.copy()
        shared = np.array([centre, 1 / scale, sharpness]), points, np.array(self.switches, float).reshape(-1, 4)
        constant = np.pad(offset[:, None], ((0, 0), (dim, 0)))
        laws, weights = laws * size[:, None] + constant, weights * size[:, None]
        fourier = np.zeros((len(weights), 2 * dim + 2 + len(size), frequencies))
        curved, lines = weights[..., dim + 1 :] @ basis.whitening, weights[..., : dim + 1] + constant
        return Paths(coordinates, (*shared, laws), curved, lines, fourier)

    def laws(self, u: Array, y: Array, regimes: Array) -> Array:
        rows = [regimes == k if (regimes == k).any() else regimes > -2 for k in range(len(self.switches))]
        laws = [switches.law(u[each], y[each], passes=8) for each in rows]
        return np.reshape(laws, (-1, y.shape[1], u.shape[1] + 1))


@dataclass(frozen=True, eq=False)
class FittedModel:
    """x is the state with its history, and then the action. Targets are the next observations, or rewards."""

    fit: Fit
    coordinates: Coordinates
    regression: Regression
    laws: Array
    frequencies: int
    """In a draw."""
    smoothing: Array
    """For each output, the share of a small miss that is put down to the sensor and not to the plant."""
    is_robust: bool

    @classmethod
    def of(
        cls, fit: Fit, coordinates: Coordinates, x: Array, targets: Array, *, frequencies: int, is_robust: bool
    ) -> "FittedModel":
        u, y, regimes = fit.standardised(coordinates, x, targets)
        rows = thinned(np.flatnonzero(regimes == -1), MOST_ROWS)
        data = fit.with_images(coordinates, u[rows], y[rows])
        regression = Regression.of(fit.kernel, *data, is_robust=is_robust and len(rows) > 2)
        # A sensor's error is undone at the next reading, so successive misses are correlated, by up to −½.
        last = np.flatnonzero(regimes == -1)[-2000:]
        misses = y[last] - regression.basis.features(u[last]) @ regression.means.T
        correlations = (misses[1:] * misses[:-1]).sum(0) / (np.square(misses).sum(0) + 1e-300)
        smoothing = (-1.5 * (correlations + 1 / math.sqrt(len(last) + 1))).clip(0, MOST_SMOOTHING)
        frequencies *= bool(fit.kernel.signals.any())
        return cls(fit, coordinates, regression, fit.laws(u, y, regimes), frequencies, smoothing, is_robust)

    def conditioned(self, x: Array, targets: Array) -> "FittedModel":
        u, y, regimes = self.fit.standardised(self.coordinates, x, targets)
        regression, surprise = self.regression, SURPRISE if self.is_robust else math.inf
        for row in zip(*self.fit.with_images(self.coordinates, u[regimes == -1], y[regimes == -1]), strict=True):
            regression = regression.updated(*row, surprise=surprise)
        return replace(self, regression=regression)

    @property
    def noise_std(self) -> Array:
        return self._in_state(self.fit.kernel.noises[None])[0]

    @property
    def information_gain(self) -> float:
        return self.regression.information_gain

    def mean_function(self) -> Paths:
        return self._mean

    def draw(self, rng: np.random.Generator) -> Paths:
        weights, fourier = self.regression.draw(rng, self.frequencies)
        mean, size, dim = self._mean, self.fit.units[3][:, None], len(self.fit.units[0]) + 1
        fourier[-len(size) :] *= size
        shift = (weights - self.regression.means) * size
        weights = mean.weights + shift[:, dim:] @ self.regression.basis.whitening
        return Paths(self.coordinates, mean.shared, weights, mean.lines + shift[:, :dim], fourier[None])

    def std_function(self) -> Function:
        def stds(x: Array) -> Array:
            u = (self.coordinates.inputs(x) - self.fit.units[0]) / self.fit.units[1]
            return self._in_state(np.sqrt(self.regression.variances(u)))

        return FromArrays(stds, input_dim=self.coordinates.input_dim, output_dim=self.coordinates.output_dim)

    @functools.cached_property
    def _mean(self) -> Paths:
        regression = self.regression
        return self.fit.paths(self.coordinates, regression.basis, self.laws, regression.means[None], self.frequencies)

    def _in_state(self, stds: Array) -> Array:
        """In the environment's units, with zeros for the coordinates that are not modelled."""
        result = np.zeros((len(stds), self.coordinates.output_dim))
        result[:, self.coordinates.modelled] = stds * self.fit.units[3]
        return result
