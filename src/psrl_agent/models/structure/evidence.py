"""The posterior probability of one GP for one output, by Laplace's approximation over its hyperparameters."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gp_mdp_envs.checks import Array

# The modes of log-normal priors whose logarithms have a standard deviation of 1.
LENGTHSCALE = 1.5  # in the input's scale
LONGER = 0.5  # that deviation above a lengthscale's mode, so that an input that counts differs from one that does not
NOISE = 0.15  # of the targets' spread, which is the signal's mode
LEAST_NOISE = 0.002  # likewise
USUAL_INPUTS, MOST_LIKELY_INPUT = 3, 0.8  # their expected number, and the largest chance of each
FAMILIES = {"rbf": 0.8, "matern32": 0.2}  # with their prior probabilities
MOST_ITERATIONS, CONVERGED = 12, 0.05  # the latter is the gain that is left, in the logarithm of the density
JITTER = 1e-9  # of the signal's variance


class Form(NamedTuple):
    """The discrete part of a hypothesis."""

    inputs: tuple[int, ...]
    adds_to_state: bool
    """Whether the mean is the output's own state, and not a constant."""
    family: str = "rbf"


class Hypothesis(NamedTuple):
    form: Form
    logs: Array
    """Of the lengthscales, the signal's standard deviation and the noise's."""
    offset: float
    """The constant of the mean."""
    score: float
    """The logarithm of its posterior probability, but for a constant."""

    @property
    def lengthscales(self) -> Array:
        return np.exp(self.logs[:-2])

    @property
    def signal_std(self) -> float:
        return math.exp(self.logs[-2])

    @property
    def noise_std(self) -> float:
        return math.exp(self.logs[-1])


class Inputs(NamedTuple):
    """Rows x, as all outputs need them."""

    squared_gaps: Array
    """[inputs, n, n]"""
    scales: Array
    """About the standard deviation that each input would have if the rows were spread over its range."""

    @classmethod
    def of(cls, x: Array) -> "Inputs":
        ranges, columns = np.ptp(x, axis=0), np.ascontiguousarray(x.T)
        return cls(np.square(columns[:, :, None] - columns[:, None]), np.where(ranges > 0, ranges / 3.5, 1.0))

    def log_prior(self, form: Form) -> float:
        """The sparsity prior: each input counts independently."""
        chance = min(MOST_LIKELY_INPUT, USUAL_INPUTS / len(self.scales))
        return len(form.inputs) * math.log(chance / (1 - chance)) + math.log(FAMILIES[form.family])


class _Point(NamedTuple):
    """The fit at some hyperparameters."""

    logs: Array
    density: float
    """The logarithm of the evidence times the hyperparameters' prior."""
    offset: float
    root: Array
    alpha: Array
    signal: Array
    """Its covariance, and that one's derivative by minus half the squared distance."""
    slope: Array


@dataclass(frozen=True, eq=False)
class Evidence:
    """Of one output. `state` has the output's own value before each step, where there is one."""

    inputs: Inputs
    targets: Array
    state: Array | None

    def residuals(self, adds_to_state: bool) -> Array:
        return self.targets - self.state if adds_to_state and self.state is not None else self.targets

    def modes(self, form: Form) -> Array:
        """The logarithms of the hyperparameters' prior modes."""
        residuals = self.residuals(form.adds_to_state)
        spread = math.sqrt(np.square(residuals).mean()) if form.adds_to_state else residuals.std()
        spread = max(spread, 1e-12 * np.abs(self.targets).max(), 1e-100)
        return np.log(np.r_[LENGTHSCALE * self.inputs.scales[[*form.inputs]], spread, NOISE * spread])

    def quick_score(self, form: Form, logs: Array) -> float:
        """With these hyperparameters as they are."""
        return self._at(form, logs, self.modes(form)).density + self.inputs.log_prior(form)

    def fitted(self, form: Form, logs: Array) -> Hypothesis:
        """The mode from `logs`, by Newton's method with the average information as the Hessian."""
        modes = self.modes(form)
        lowest = np.r_[modes[:-1] - 6, modes[-1] + math.log(LEAST_NOISE / NOISE)]
        point = self._at(form, np.maximum(logs, lowest), modes)
        for _ in range(MOST_ITERATIONS):
            gradient, hessian = self._derivatives(form, point, modes)
            is_free = (point.logs > lowest) | (gradient > 0)
            step = np.zeros(len(logs))
            step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
            if step @ gradient < 2 * CONVERGED:
                break
            step /= max(1, np.abs(step).max())
            tried = (self._at(form, np.maximum(point.logs + share * step, lowest), modes) for share in (1, 0.3, 0.1))
            if (better := next((each for each in tried if each.density > point.density), None)) is None:
                break
            point = better
        score = point.density - 0.5 * np.linalg.slogdet(hessian)[1] + self.inputs.log_prior(form)
        return Hypothesis(form, point.logs, point.offset, float(score))

    def _at(self, form: Form, logs: Array, modes: Array) -> _Point:
        squared = np.tensordot(np.exp(-2 * logs[:-2]), self.inputs.squared_gaps[[*form.inputs]], 1)
        signal, slope = _covariance(form.family, squared, math.exp(2 * logs[-2]))
        covariance = signal.copy()
        covariance.flat[:: len(signal) + 1] += math.exp(2 * logs[-1]) + JITTER * signal[0, 0]
        root = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)[0]
        residuals = self.residuals(form.adds_to_state)
        density, offset = -np.log(root.diagonal()).sum() - 0.5 * _precisions(logs, modes) @ (logs - modes) ** 2, 0.0
        density -= len(form.inputs) * math.log((1 + LONGER) / 2)
        if not form.adds_to_state:  # the constant is integrated out, with the targets' mean and spread as its prior
            weights, variance = lapack.dpotrs(root, np.ones(len(root)), lower=True)[0], math.exp(2 * modes[-2])
            precision = weights.sum() + 1 / variance
            shift = weights @ (residuals - residuals.mean()) / precision
            offset = residuals.mean() + shift
            density -= 0.5 * (shift**2 / variance + math.log(precision * variance))
        alpha = lapack.dpotrs(root, residuals - offset, lower=True)[0]
        density -= 0.5 * alpha @ (residuals - offset)
        return _Point(logs, float(density), float(offset), root, alpha, signal, slope)

    def _derivatives(self, form: Form, point: _Point, modes: Array) -> tuple[Array, Array]:
        """The gradient ½ αᵀ ∂K α − ½ tr(K⁻¹ ∂K), and the average information ½ αᵀ ∂ᵢK K⁻¹ ∂ⱼK α; with the prior's."""
        logs, alpha, noise = point.logs, point.alpha, math.exp(2 * point.logs[-1])
        lower = lapack.dpotri(point.root, lower=True)[0].T
        by_lengthscale, units = self.inputs.squared_gaps[[*form.inputs]] * point.slope, np.exp(-2 * logs[:-2])
        moved = np.vstack([units[:, None] * (by_lengthscale @ alpha), 2 * point.signal @ alpha, 2 * noise * alpha])
        of_diagonal = lower.trace()
        traces = np.r_[
            2 * units * np.tensordot(by_lengthscale, lower),
            4 * np.vdot(lower, point.signal) - 2 * of_diagonal * point.signal[0, 0],
            2 * noise * of_diagonal,
        ]
        information = 0.5 * moved @ lapack.dpotrs(point.root, moved.T, lower=True)[0]
        precisions = _precisions(logs, modes)
        return 0.5 * (moved @ alpha - traces) - precisions * (logs - modes), information + np.diag(precisions)


def _precisions(logs: Array, modes: Array) -> Array:
    """Of the hyperparameters' priors, on the side where each lies."""
    return np.r_[np.where(logs[:-2] > modes[:-2], LONGER**-2, 1), 1, 1]


def _covariance(family: str, squared: Array, variance: float) -> tuple[Array, Array]:
    """And its derivative by minus half the squared distance. Exponents stay clear of subnormal numbers."""
    if family == "rbf":
        covariance = variance * np.exp(-0.5 * np.minimum(squared, 100))
        return covariance, covariance
    distances = np.sqrt(3 * np.minimum(squared, 1000))
    decay = variance * np.exp(-distances)
    return (1 + distances) * decay, 3 * decay
