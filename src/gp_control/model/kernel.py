"""The learned model's kernel, and its fit to standardised data."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from gp_control.checks import Array
from gp_control.data.rows import with_ones

SLOPE, SLOPE_WIDTH = 0.1, 2.0  # the median of a slope's scale, and the standard deviation of its logarithm


class Kernel(NamedTuple):
    """For output o, k(x, x′) = signalₒ² · nonlinear(x, x′) + Σᵢ slopeₒᵢ² xᵢ x′ᵢ + 1, where

    nonlinear(x, x′) = exp(−½ Σᵢ (xᵢ − x′ᵢ)² / lengthscaleᵢ²) · (1 + Σᵢ gainᵢ² xᵢ x′ᵢ).

    The product lets a force or a speed act in proportion, by a factor that depends on the pose. All outputs share
    `nonlinear`: a few trials cannot settle lengthscales for each, and one evaluation then serves them all.
    """

    lengthscales: Array
    gains: Array
    slopes: Array
    signals: Array
    noises: Array

    @property
    def is_nonlinear(self) -> bool:
        return bool(self.signals.any())

    def rbf(self, x: Array, other: Array) -> Array:
        a, b = x / self.lengthscales, other / self.lengthscales
        return np.exp(np.maximum(-40, a @ b.T - 0.5 * np.square(a).sum(1)[:, None] - 0.5 * np.square(b).sum(1)))

    def nonlinear(self, x: Array, other: Array) -> Array:
        return self.rbf(x, other) * (1 + (x * self.gains**2) @ other.T)

    def nonlinear_variance(self, x: Array) -> Array:
        return np.asarray(1 + np.square(x * self.gains).sum(1))

    def log_evidence(self, x: Array, y: Array, mirror: Array | None = None) -> tuple[Array, "Kernel"]:
        """Each output's log p(y | x) without its constant, and the gradient of their sum in the fields' logarithms.

        That is ½ tr((ααᵀ − K⁻¹) ∂K), with α = K⁻¹y. With the signs `mirror`, f(mirror · x) = −f(x), and so the kernel
        is k(x, x′) − k(x, mirror · x′).
        """
        images = [(1, x)] if mirror is None else [(1, x), (-1, mirror * x)]
        rbfs = [sign * self.rbf(x, other) for sign, other in images]
        parts = [rbf * (1 + (x * self.gains**2) @ other.T) for rbf, (_, other) in zip(rbfs, images, strict=True)]
        nonlinear, partner = np.sum(parts, 0), x if mirror is None else x - mirror * x
        values, shared = np.zeros(y.shape[1]), np.zeros((len(x), len(x)))
        slope = Kernel(*map(np.zeros_like, self))
        for o, targets in enumerate(y.T):
            covariance = self.signals[o] ** 2 * nonlinear + (x * self.slopes[o] ** 2) @ partner.T + (mirror is None)
            covariance.flat[:: len(x) + 1] += self.noises[o] ** 2
            root = linalg.cholesky(covariance, lower=True, check_finite=False)
            alpha, inverse = linalg.cho_solve((root, True), targets), linalg.lapack.dpotri(root, lower=True)[0]
            values[o] = -0.5 * alpha @ targets - np.log(root.diagonal()).sum()
            weights = np.outer(alpha, alpha) - inverse - inverse.T + np.diag(inverse.diagonal())
            shared += self.signals[o] ** 2 * weights
            slope.slopes[o] = self.slopes[o] ** 2 * (x * (weights @ partner)).sum(0)
            slope.signals[o] = self.signals[o] ** 2 * np.vdot(weights, nonlinear)
            slope.noises[o] = self.noises[o] ** 2 * weights.trace()
        for rbf, part, (_, other) in zip(rbfs, parts, images, strict=True):
            weights = shared * part
            slope.lengthscales[:] += (weights.sum(1) @ x**2 - (x * (weights @ other)).sum(0)) / self.lengthscales**2
            slope.gains[:] += self.gains**2 * (x * (shared * rbf @ other)).sum(0)
        return values, slope


def fitted_kernel(
    x: Array, y: Array, *, least_noise: float, mirror: Array | None = None, only_rbf: bool = False
) -> Kernel:
    """The mode of the hyperparameters' posterior under log-normal priors."""
    dim, outputs, off = x.shape[1], y.shape[1], (1e-6, 1, 1e-6, 1e-6, 1e-6)
    priors = (  # shape: median, standard deviation of the logarithm, least, most, first guess
        ((dim,), (2 * math.sqrt(dim), 2.0, 0.05, 1000, math.sqrt(dim))),
        ((dim,), off if only_rbf else (0.3, 2.0, 1e-3, 3, 0.3)),
        ((outputs, dim), off if only_rbf else (SLOPE, SLOPE_WIDTH, 1e-3, 30, 0.3)),
        ((outputs,), (0.7, 1.0, 0.01, 10, 0.7)),
        ((outputs,), (0.03, 1.5, least_noise, 1.5, max(0.1, least_noise))),
    )
    sizes = [math.prod(shape) for shape, _ in priors]
    medians, widths, least, most, start = np.repeat([values for _, values in priors], sizes, 0).T

    def kernel_at(logs: Array) -> Kernel:
        parts = np.split(np.exp(logs), np.cumsum(sizes)[:-1])
        return Kernel(*(part.reshape(shape) for part, (shape, _) in zip(parts, priors, strict=True)))

    def objective(logs: Array) -> tuple[float, Array]:
        values, slope = kernel_at(logs).log_evidence(x, y, mirror)
        scores = (logs - np.log(medians)) / widths
        return scores @ scores / 2 - values.sum(), scores / widths - np.concatenate([each.ravel() for each in slope])

    if not y.any():  # a fit would conclude that nothing varies anywhere, and no draw would lead to new states
        return kernel_at(np.log(start))
    box, options = optimize.Bounds(np.log(least), np.log(most)), {"maxiter": 60, "ftol": 1e-5}
    found = optimize.minimize(objective, np.log(start), jac=True, bounds=box, options=options)
    return kernel_at(found.x)


def linear_kernel(x: Array, y: Array, *, least_noise: float) -> Kernel:
    """The same with no nonlinear part, by MacKay's fixed point, whose cost does not grow with the rows."""
    features, dim = with_ones(x), x.shape[1]
    gram, moments = features.T @ features, y.T @ features
    scales, noises = np.ones(moments.shape), np.full(y.shape[1], 0.1)
    for _ in range(15):
        covariances = np.linalg.inv(gram / noises[:, None, None] ** 2 + np.eye(dim + 1) / scales[:, None] ** 2)
        weights = (covariances @ moments[..., None])[..., 0] / noises[:, None] ** 2
        settled = np.maximum(1e-9, 1 - covariances.diagonal(0, 1, 2) / scales**2)
        pull = np.log(scales / SLOPE) / SLOPE_WIDTH**2
        variances = (weights**2 + scales**2 * np.maximum(0, -pull)) / (settled + np.maximum(0, pull))
        scales[:, :dim] = np.sqrt(variances[:, :dim]).clip(1e-3, 30)
        residuals = np.square(y).sum(0) + ((weights @ gram - 2 * moments) * weights).sum(1)
        noises = np.sqrt(np.maximum(least_noise**2, residuals / np.maximum(1, len(x) - settled.sum(1))))
    return Kernel(np.full(dim, 1000.0), np.zeros(dim), scales[:, :dim], np.zeros(len(noises)), noises)
