"""A GP that learns from a few dozen rows, and is quick to condition at every step.

The curved part of the kernel is carried by its values at some of the rows (all, while they are few), which makes it
a linear regression on features φ. A draw is a prior draw g, plus the regression of y − g(X) − noise (Matheron's rule).
"""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, in_chunks
from gp_mdp_envs.seeding import Stream, generator
from psrl_agent.models.learned.rows import spread, subset
from psrl_agent.models.plant.kernel import Kernel, fitted_kernel
from psrl_agent.models.plant.paths import Paths
from psrl_agent.models.plant.stops import Stop, suspected_stop
from psrl_agent.models.posterior import Posterior

WAVES = 48  # in a draw
MOST_ROWS, MOST_FITTED, MOST_POINTS = 2000, 240, 200  # that the regression, the fit and the features rest on
MOST_RECENT, MOST_RECENT_POINTS = 500, 40  # of the rows since, which come on top
LEAST_NOISE, LEAST_NOISE_OF_STEPS = 0.003, 0.25  # in standard deviations of the target
STOP_GAIN = 3.0  # times smaller, some output's noise must be for the rows at an end stop to be left out
JITTER = 0.03  # of the noise's variance. It keeps the weights small enough for float32


@dataclass(frozen=True, eq=False)
class Basis:
    """What is settled between episodes. It follows from the rows alone, and is worked out when first needed."""

    x: Array
    y: Array
    least_scales: Array
    is_reward: bool
    waves: int
    stop: Stop | None = None
    """The end stop whose rows have been left out."""

    @functools.cached_property
    def smooth(self) -> "Basis":
        """Without the rows at an end stop, if there is one."""
        straight = np.flatnonzero(self.least_scales[: self.y.shape[1]] == 0)
        if self.is_reward or (stop := suspected_stop(self.x, self.y, straight)) is None:
            return self
        clear = stop.is_clear(self.x, self.y)
        other = replace(self, x=self.x[clear], y=self.y[clear], stop=stop)
        return other if (self.noise_std > STOP_GAIN * other.noise_std).any() else self

    @property
    def noise_std(self) -> Array:
        return self.units[3] * self.kernel.noises.numpy()

    @functools.cached_property
    def units(self) -> tuple[Array, Array, Array, Array]:
        """The centres and scales of inputs and of targets."""
        x, y = (each if len(each) else np.zeros((1, each.shape[1])) for each in (self.x, self.y))
        flat = 1e-6 if len(self.x) else 1.0
        return x.mean(0), np.maximum(spread(x, 1.0), self.least_scales), y.mean(0), spread(y, flat)

    @property
    def is_sparse(self) -> bool:
        """Whether these are rewards, and most are exactly the least or exactly the most."""
        return bool(self.is_reward and len(self.y) and np.isin(self.y, [self.y.min(), self.y.max()]).mean() > 0.5)

    def standardised(self, x: Array, y: Array) -> tuple[Array, Array]:
        centre, scale, offset, size = self.units
        return (x - centre) / scale, (y - offset) / size

    @functools.cached_property
    def kernel(self) -> Kernel:
        u, v = self.standardised(self.x, self.y)
        # With the targets, so that rare ones are among the rows.
        rows = subset(np.column_stack([u, v]), MOST_FITTED, generator(0, Stream.FIT, len(u)))
        # Fitted exactly, a reward's steps would be put down to whichever inputs happen to tell the rows apart.
        return fitted_kernel(u[rows], v[rows], least_noise=LEAST_NOISE_OF_STEPS if self.is_sparse else LEAST_NOISE)

    @functools.cached_property
    def rows_and_points(self) -> tuple[Array, Array]:
        u, rng = self.standardised(self.x, self.y)[0], generator(0, Stream.FIT, len(self.x))
        apart = u / self.kernel.lengthscales.numpy()
        return subset(apart, MOST_ROWS, rng), u[subset(apart, MOST_POINTS, rng)]


@dataclass(frozen=True, eq=False)
class Regression(Posterior):
    basis: Basis
    recent_x: Array
    recent_y: Array

    @classmethod
    def empty(cls, least_scales: Array, outputs: int, *, is_reward: bool = False, waves: int = WAVES) -> "Regression":
        """An input is taken to range over its `least_scales` at least, whatever the data have covered."""
        x, y = np.zeros((0, len(least_scales))), np.zeros((0, outputs))
        return cls(Basis(x, y, least_scales, is_reward, waves), x, y)

    def conditioned(self, inputs: Array, targets: Array) -> "Regression":
        x, y = np.concatenate([self.basis.x, inputs]), np.concatenate([self.basis.y, targets])
        return replace(self, basis=replace(self.basis, x=x, y=y))

    def updated(self, inputs: Array, targets: Array) -> "Regression":
        """`conditioned`, but with the same hyperparameters."""
        x, y = np.concatenate([self.recent_x, inputs]), np.concatenate([self.recent_y, targets])
        return replace(self, recent_x=x[-MOST_RECENT:], recent_y=y[-MOST_RECENT:])

    @property
    def has_prior(self) -> bool:
        return len(self.basis.x) >= 2 * self.basis.x.shape[1] + 2

    @property
    def noise_std(self) -> Array:
        return self.basis.smooth.noise_std

    def mean_function(self) -> Paths:
        return self._solution.mean

    def draw(self, rng: np.random.Generator) -> Paths:
        """The same generator gives the same prior draw after more rows, so a draw can follow the data."""
        lengthscales, gains, slopes, signals, noises = (each.numpy() for each in self.basis.smooth.kernel)
        (outputs, inputs), waves = slopes.shape, self.basis.waves
        phases = rng.uniform(0, 2 * np.pi, waves)
        return self._solution.paths(
            frequencies=np.column_stack([rng.standard_normal((waves, inputs)) / lengthscales, phases]),
            gains=rng.standard_normal((waves, inputs + 1)) * np.append(gains, 1),
            amplitudes=rng.standard_normal((outputs, waves)) * math.sqrt(2 / waves) * signals[:, None],
            lines=rng.standard_normal((outputs, inputs + 1)) * _with_ones(slopes),
            noise=rng.standard_normal(self._solution.targets.shape) * noises,
        )

    def std_function(self) -> Function:
        return Spread(self._solution)

    @functools.cached_property
    def _solution(self) -> "Solution":
        basis, x, y = self.basis.smooth, self.recent_x, self.recent_y
        (rows, points), clear = basis.rows_and_points, basis.stop.is_clear(x, y) if basis.stop else slice(None)
        u, v = basis.standardised(np.r_[basis.x[rows], x[clear]], np.r_[basis.y[rows], y[clear]])
        return Solution(basis, u, v, np.concatenate([points, u[len(rows) :][-MOST_RECENT_POINTS:]]))


class Solution:
    """With φ = (L⁻¹ curved(points, u), u, 1), output o has weights ~ N(0, Dₒ²), and so the precision
    Aₒ = I + Dₒ ΦᵀΦ Dₒ / noiseₒ² in units of Dₒ.
    """

    def __init__(self, basis: Basis, u: Array, targets: Array, points: Array) -> None:
        self.basis, self.targets, self.points, self.affine = basis, targets, torch.tensor(points), _with_ones(u)
        lengthscales, gains, slopes, signals, self.noises = (each.numpy() for each in basis.kernel)
        among = basis.kernel.curved(self.points, self.points)
        among.diagonal().add_(max(1e-8, JITTER * np.min(self.noises / signals) ** 2))
        self.root = torch.linalg.cholesky(among)
        self.features = self.features_at(torch.from_numpy(u)).numpy()
        self.priors = np.column_stack([np.tile(signals[:, None], len(points)), _with_ones(slopes)])
        gram, scaled = self.features.T @ self.features, self.priors / self.noises[:, None]
        precisions = gram * scaled[:, None] * scaled[..., None] + np.eye(len(gram))
        self.factors = torch.linalg.cholesky(torch.from_numpy(precisions))
        sharpness = lengthscales**-2
        self.exponents = np.c_[
            np.tile(-sharpness / 2, (len(points), 1)), points * sharpness, points**2 @ -sharpness / 2
        ]
        self.gains = _with_ones(points * gains**2)

    def features_at(self, u: Tensor) -> Tensor:
        curved = torch.linalg.solve_triangular(self.root, self.basis.kernel.curved(self.points, u), upper=False)
        return torch.cat([curved.T, u, u.new_ones(len(u), 1)], 1)

    @functools.cached_property
    def mean(self) -> Paths:
        flat, outputs = np.zeros((self.basis.waves, self.affine.shape[1])), len(self.noises)
        lines, amplitudes = np.zeros((outputs, flat.shape[1])), np.zeros((outputs, len(flat)))
        return self.paths(frequencies=flat, gains=flat, amplitudes=amplitudes, lines=lines, noise=0.0)

    def paths(
        self, *, frequencies: Array, gains: Array, amplitudes: Array, lines: Array, noise: Array | float
    ) -> Paths:
        """The posterior draw that a prior draw becomes."""
        centre, scale, offset, size = self.basis.units
        waves = np.cos((self.affine @ frequencies.T).astype(np.float32)) * (self.affine @ gains.T)
        misses = self.targets - waves @ amplitudes.T - self.affine @ lines.T - noise
        pulls = misses.T @ self.features * self.priors / self.noises[:, None] ** 2
        solved = [
            linalg.cho_solve((L, True), b, check_finite=False) for L, b in zip(self.factors.numpy(), pulls, strict=True)
        ]
        curved, straight = np.split(np.array(solved) * self.priors, [len(self.points)], axis=1)
        weights = torch.linalg.solve_triangular(self.root, torch.from_numpy(curved), upper=False, left=False).numpy()
        weights, lines, amplitudes = (each * size[:, None] for each in (weights, lines + straight, amplitudes))
        lines[:, -1] += offset
        members = (each[None] for each in (weights, lines, frequencies, gains, amplitudes))
        return Paths(centre, scale, self.exponents, self.gains, *members)


class Spread(Function):
    """The regression's standard deviation, and that of all that its features cannot hold."""

    def __init__(self, solution: Solution) -> None:
        self.input_dim, self.output_dim, self._solution = solution.points.shape[1], len(solution.noises), solution

    def evaluate(self, x: Tensor) -> Tensor:
        return in_chunks(self._evaluate, x.cpu().double(), width=len(self._solution.points)).to(x)

    def _evaluate(self, x: Tensor) -> Tensor:
        solution, kernel = self._solution, self._solution.basis.kernel
        centre, scale, _, size, priors = map(torch.tensor, (*solution.basis.units, solution.priors))
        features = solution.features_at(u := (x - centre) / scale)
        held = torch.linalg.solve_triangular(solution.factors, priors[..., None] * features.T, upper=False)
        missed = 1 + (u * kernel.gains).square().sum(1) - features[:, : len(solution.points)].square().sum(1)
        return size * (held.square().sum(1).T + missed.clamp_min(0)[:, None] * kernel.signals**2).sqrt()


def _with_ones(rows: Array) -> Array:
    return np.column_stack([rows, np.ones(len(rows))])
