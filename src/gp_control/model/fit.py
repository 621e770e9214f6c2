"""A fit, and the posterior that it gives on some rows."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.rows import thinned
from gp_control.model import modes
from gp_control.model.dynamics import Dynamics, FromRows
from gp_control.model.kernel import Kernel
from gp_control.model.modes import Boundary
from gp_control.model.noise import SURPRISE
from gp_control.model.paths import Paths
from gp_control.model.regression import Basis, Regression
from gp_control.model.regressors import Regressors

MOST_ROWS = 10_000  # that a regression rests on
MOST_OF_SENSOR = 0.8  # more would slow the response to a real disturbance


class TimeScales(NamedTuple):
    """In steps. The defaults are for models that are not ours, and so do not tell."""

    lookahead: int = 20
    stopping: int = 20
    predictable: int = 20
    settles: bool = True
    """Whether the plant comes to rest under a constant action."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """All that was chosen from the first `rows` transitions. A file keeps it, so loading never chooses again."""

    rows: int
    kept_until: int = 0
    """The rows that there were when it was saved."""
    kind: str = ""
    """`Learner.kind`"""
    history: tuple[int, int]
    """Earlier observations and actions in the state."""
    units: tuple[Array, Array, Array, Array]
    """The centres and scales of the inputs, and of the outputs."""
    kernel: Kernel
    is_mirrored: bool = False
    """Whether the plant behaves to the left as it does to the right, so that each row counts for its image too."""
    boundaries: tuple[Boundary, ...] = ()
    """Past each, a linear mode holds."""
    errors: Array | None = None
    """[steps, outputs]: root mean squares of free runs over held-out rows."""
    time_scales: TimeScales | None = None

    @classmethod
    def uninformed(cls, regressors: Regressors) -> "Fit":
        inputs, outputs = np.ones(len(regressors.table)), np.ones(len(regressors.modelled))
        kernel = Kernel(inputs, 0.3 * inputs, 0.3 * np.outer(outputs, inputs), outputs, 0.1 * outputs)
        units = 0 * inputs, inputs, 0 * outputs, outputs
        return cls(rows=0, history=regressors.lags[2:], units=units, kernel=kernel)

    def require_sizes(self, regressors: Regressors) -> None:
        """Of one that was read from a file, since the compiled loop checks no bounds."""
        steps = (self.time_scales or TimeScales())[:3]
        is_valid = all(0 <= n < 64 for n in self.history) and all(2 <= n <= 2000 for n in steps)
        if is_valid:
            regressors = regressors.with_history(self.history)
            like, arrays = Fit.uninformed(regressors), (*self.units, *self.kernel)
            columns = {True: len(regressors.modelled), False: regressors.input_dim}
            is_valid = [each.shape for each in arrays] == [each.shape for each in (*like.units, *like.kernel)]
            is_valid &= all(np.isfinite(each).all() for each in arrays)
            is_valid &= all(0 <= each.column < columns[each.is_ahead] for each in self.boundaries)
        if not is_valid:
            raise ValueError("the file is damaged: its fit is not of its plant")

    def standardised(self, regressors: Regressors, x: Array, targets: Array) -> tuple[Array, Array, Array]:
        """Inputs, outputs, and the mode that holds: −1 for the smooth one, or a boundary's number; −2 at a bound."""
        (centre, scale, offset, size), reached = self.units, targets[:, regressors.modelled]
        active_modes = np.where(regressors.is_free(targets), modes.active_modes(self.boundaries, x, reached), -2)
        return (regressors.inputs(x) - centre) / scale, (regressors.outputs(x, targets) - offset) / size, active_modes

    def with_images(self, regressors: Regressors, u: Array, y: Array) -> tuple[Array, Array]:
        return (np.r_[u, u * regressors.mirror], np.r_[y, -y]) if self.is_mirrored else (u, y)

    def paths(
        self, regressors: Regressors, basis: Basis, mode_weights: Array, weights: Array, frequencies: int = 0
    ) -> Paths:
        """With these weights [members, outputs, features], and Fourier features of no amplitude."""
        (centre, scale, offset, size), kernel = self.units, self.kernel
        sharpness, dim = math.sqrt(0.5) / kernel.lengthscales, len(centre)
        points = np.array([basis.points * sharpness, basis.points * kernel.gains**2]).mT.copy()
        shared = np.array([centre, 1 / scale, sharpness]), points, np.array(self.boundaries, float).reshape(-1, 4)
        constant = np.pad(offset[:, None], ((0, 0), (dim, 0)))
        mode_weights, weights = mode_weights * size[:, None] + constant, weights * size[:, None]
        fourier = np.zeros((len(weights), 2 * dim + 2 + len(size), frequencies))
        nonlinear, linear = weights[..., dim + 1 :] @ basis.whitening, weights[..., : dim + 1] + constant
        return Paths(regressors, (*shared, mode_weights), nonlinear, linear, fourier)

    def mode_weights(self, u: Array, y: Array, active_modes: Array) -> Array:
        rows = [
            active_modes == k if (active_modes == k).any() else active_modes > -2 for k in range(len(self.boundaries))
        ]
        mode_weights = [modes.linear_mode(u[each], y[each], passes=8) for each in rows]
        return np.reshape(mode_weights, (-1, y.shape[1], u.shape[1] + 1))


@dataclass(frozen=True, eq=False)
class FittedModel:
    """x is the state with its history, and then the action. Targets are the next observations, or rewards."""

    fit: Fit
    regressors: Regressors
    regression: Regression
    mode_weights: Array
    frequencies: int
    """In a sample."""
    sensor_share: Array
    """For each output, the share of the residuals' variance that is put down to the sensor and not to the plant."""
    is_robust: bool
    has_mean = has_std = True

    @classmethod
    def of(
        cls, fit: Fit, regressors: Regressors, x: Array, targets: Array, *, frequencies: int, is_robust: bool
    ) -> "FittedModel":
        u, y, active_modes = fit.standardised(regressors, x, targets)
        rows = thinned(np.flatnonzero(active_modes == -1), MOST_ROWS)
        data = fit.with_images(regressors, u[rows], y[rows])
        regression = Regression.of(fit.kernel, *data, is_robust=is_robust)
        # A sensor's error is undone at the next reading, so successive residuals are correlated, by up to −½.
        last = np.flatnonzero(active_modes == -1)[-2000:]
        residuals = y[last] - regression.basis.features(u[last]) @ regression.means.T
        correlations = (residuals[1:] * residuals[:-1]).sum(0) / (np.square(residuals).sum(0) + 1e-300)
        of_sensor = (-2 * (correlations + 1 / math.sqrt(len(last) + 1))).clip(0, MOST_OF_SENSOR)
        frequencies = frequencies if fit.kernel.is_nonlinear else 0
        return cls(fit, regressors, regression, fit.mode_weights(u, y, active_modes), frequencies, of_sensor, is_robust)

    def with_noises(self, noises: Array, x: Array, targets: Array) -> "FittedModel":
        """With the same mean, and the spread that it would have if its rows had that much noise."""
        fit, basis = replace(self.fit, kernel=self.fit.kernel._replace(noises=noises)), self.regression.basis
        features = basis.features(thinned(fit.standardised(self.regressors, x, targets)[0], MOST_ROWS))
        roots = basis.solved(features.T @ features / noises[:, None, None] ** 2, self.regression.means)[1]
        return replace(self, fit=fit, regression=replace(self.regression, roots=roots))

    def conditioned(self, x: Array, targets: Array) -> "FittedModel":
        u, y, active_modes = self.fit.standardised(self.regressors, x, targets)
        regression, surprise = self.regression, SURPRISE if self.is_robust else math.inf
        for row in zip(
            *self.fit.with_images(self.regressors, u[active_modes == -1], y[active_modes == -1]), strict=True
        ):
            regression = regression.updated(*row, surprise=surprise)
        return replace(self, regression=regression)

    @property
    def noise_std(self) -> Array:
        return self._in_state(self.fit.kernel.noises[None])[0]

    @property
    def information_gain(self) -> float:
        return self.regression.information_gain

    def mean(self) -> Paths:
        return self._mean

    def sample(self, rng: np.random.Generator) -> Paths:
        weights, fourier = self.regression.draw(rng, self.frequencies)
        mean, size, dim = self._mean, self.fit.units[3][:, None], len(self.fit.units[0]) + 1
        fourier[-len(size) :] *= size
        shift = (weights - self.regression.means) * size
        weights = mean.weights + shift[:, dim:] @ self.regression.basis.whitening
        return Paths(self.regressors, mean.shared, weights, mean.linear + shift[:, :dim], fourier[None])

    def std(self) -> Dynamics:
        def stds(x: Array) -> Array:
            u = (self.regressors.inputs(x) - self.fit.units[0]) / self.fit.units[1]
            return self._in_state(np.sqrt(self.regression.variances(u)))

        return FromRows(stds, input_dim=self.regressors.input_dim, output_dim=self.regressors.output_dim)

    @functools.cached_property
    def _mean(self) -> Paths:
        regression = self.regression
        return self.fit.paths(
            self.regressors, regression.basis, self.mode_weights, regression.means[None], self.frequencies
        )

    def _in_state(self, stds: Array) -> Array:
        """In the environment's units, with zeros for the coordinates that are not modelled."""
        result = np.zeros((len(stds), self.regressors.output_dim))
        result[:, self.regressors.modelled] = stds * self.fit.units[3]
        return result
