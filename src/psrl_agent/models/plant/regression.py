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
from psrl_agent.models.plant.basis import Basis
from psrl_agent.models.plant.paths import Paths
from psrl_agent.models.posterior import Posterior

WAVES = 48  # in a draw
MOST_RECENT, MOST_RECENT_POINTS = 500, 40  # of the rows since, which come on top
JITTER = 0.03  # of the noise's variance. It keeps the weights small enough for float32


@dataclass(frozen=True, eq=False)
class Regression(Posterior):
    basis: Basis
    recent_x: Array
    recent_y: Array
    waves: int

    @classmethod
    def empty(
        cls,
        least_scales: Array,
        outputs: int,
        *,
        is_reward: bool = False,
        mirror: Array | None = None,
        waves: int = WAVES,
    ) -> "Regression":
        """An input is taken to range over its `least_scales` at least, whatever the data have covered."""
        x, y = np.zeros((0, len(least_scales))), np.zeros((0, outputs))
        return cls(Basis(x=x, y=y, least_scales=least_scales, is_reward=is_reward, mirror=mirror), x, y, waves)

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
        return self.basis.settled.noise_std

    def mean_function(self) -> Paths:
        return self._solution.mean

    def draw(self, rng: np.random.Generator) -> Paths:
        """The same generator gives the same prior draw after more rows, so a draw can follow the data."""
        lengthscales, gains, slopes, signals, noises = (each.numpy() for each in self.basis.settled.kernel)
        (outputs, inputs), waves = slopes.shape, self.waves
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
        basis = self.basis.settled
        (*rows, points), recent = basis.rows_and_points, basis.believed(self.recent_x, self.recent_y)
        u, v = map(np.concatenate, zip(rows, recent, strict=True))
        return Solution(basis, u, v, np.concatenate([points, recent[0][-MOST_RECENT_POINTS:]]), self.waves)


class Solution:
    """With φ = (L⁻¹ curved(points, u), u, 1), output o has weights ~ N(0, Dₒ²), and so the precision
    Aₒ = I + Dₒ ΦᵀΦ Dₒ / noiseₒ² in units of Dₒ.
    """

    def __init__(self, basis: Basis, u: Array, targets: Array, points: Array, waves: int) -> None:
        self.waves = waves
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
        flat, outputs = np.zeros((self.waves, self.affine.shape[1])), len(self.noises)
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
