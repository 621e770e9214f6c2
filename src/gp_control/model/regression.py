"""The learned model's own solver: a GP as a linear regression, which takes a new row in O(features²).

The features are φ(u) = (u, 1, L⁻¹ nonlinear(points, u)), with LLᵀ = nonlinear(points, points). Rows become inducing
points where the others would miss too much of the kernel's variance. All is in standardised units.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from gp_control.checks import Array
from gp_control.data.rows import thinned, with_ones
from gp_control.model.kernel import Kernel
from gp_control.model.noise import extra_variance

MOST_POINTS, MOST_ADDED = 200, 60  # inducing points of a fit, and those that later rows may add
TOLERANCE = 0.01  # the variance that the points may miss, as a share of the noise's


@dataclass(frozen=True, eq=False)
class Basis:
    kernel: Kernel
    points: Array
    whitening: Array
    """L⁻¹"""

    @classmethod
    def among(cls, kernel: Kernel, u: Array) -> "Basis":
        """Pivoted Cholesky factorisation."""
        u = thinned(u, 4000)
        missed, columns, chosen = kernel.nonlinear_variance(u), np.zeros((MOST_POINTS, len(u))), list[int]()
        while len(chosen) < min(len(u), MOST_POINTS) and missed[row := int(missed.argmax())] > _tolerance(kernel):
            count = len(chosen)
            residuals = kernel.nonlinear(u[[row]], u)[0] - columns[:count, row] @ columns[:count]
            columns[count] = residuals / missed[row] ** 0.5
            missed -= columns[count] ** 2
            chosen.append(row)
        root = columns[: len(chosen), chosen].T
        return cls(kernel, u[chosen], linalg.solve_triangular(root, np.eye(len(root)), lower=True) if chosen else root)

    @property
    def prior_stds(self) -> Array:
        """[outputs, features]: of the weights."""
        return np.column_stack([with_ones(self.kernel.slopes), np.tile(self.kernel.signals[:, None], len(self.points))])

    def features(self, u: Array) -> Array:
        return np.concatenate([u, np.ones((len(u), 1)), self.kernel.nonlinear(u, self.points) @ self.whitening.T], 1)

    def missed(self, u: Array, features: Array) -> Array:
        """The variance of `nonlinear` that the features do not hold."""
        return np.maximum(0, self.kernel.nonlinear_variance(u) - np.square(features[:, u.shape[1] + 1 :]).sum(1))

    def solved(self, grams: Array, moments: Array) -> tuple[Array, Array]:
        """Means w and roots S of the weights' covariances SSᵀ, from each output's ΦᵀΛΦ and ΦᵀΛy."""
        stds, identity = self.prior_stds, np.eye(moments.shape[1])
        factors = np.linalg.cholesky(grams * stds[:, None] * stds[..., None] + identity)
        roots = stds[..., None] * np.array([linalg.lapack.dtrtri(each, lower=True)[0].T for each in factors])
        return (roots @ (roots.mT @ moments[..., None]))[..., 0], roots

    def means(self, grams: Array, moments: Array) -> Array:
        """The first of those alone, which is quicker."""
        stds, identity = self.prior_stds, np.eye(moments.shape[1])
        precisions = grams * stds[:, None] * stds[..., None] + identity
        return np.asarray(stds * np.linalg.solve(precisions, (stds * moments)[..., None])[..., 0])


@dataclass(frozen=True, eq=False)
class Regression:
    """Output o is φ · w with w ~ N(means[o], roots[o] roots[o]ᵀ), plus what φ misses of the prior."""

    basis: Basis
    means: Array
    roots: Array
    most_points: int

    @classmethod
    def of(cls, kernel: Kernel, u: Array, y: Array, *, is_robust: bool) -> "Regression":
        basis = Basis.among(kernel, u)
        features = basis.features(u)
        variances = noise_variances(basis, u, features, y, is_robust=is_robust)
        means, roots = basis.solved(*normal_equations(features, y, variances))
        return cls(basis, means, roots, len(basis.points) + MOST_ADDED)

    def variances(self, u: Array) -> Array:
        """[n, outputs], without the noise."""
        features = self.basis.features(u)
        missed = self.basis.missed(u, features)[:, None] * self.basis.kernel.signals**2
        return np.asarray(np.square(features @ self.roots).sum(2).T + missed)

    def updated(self, u: Array, y: Array, *, surprise: float) -> "Regression":
        """With one more row, by Potter's square-root update. A residual larger than the output's own spread
        counts for at most `surprise` deviations.
        """
        new, features = self._with_point(u[None])
        along = features @ new.roots
        noises = self.basis.kernel.noises**2
        totals, residuals = np.square(along).sum(1) + noises, y - new.means @ features
        extra = np.maximum(0, np.square(residuals / surprise) - totals) * (np.abs(residuals) > 1)
        noises, totals, gains = noises + extra, totals + extra, new.roots @ along[..., None]
        roots = new.roots - gains * (along / (totals + np.sqrt(totals * noises))[:, None])[:, None]
        return replace(new, means=new.means + gains[..., 0] * (residuals / totals)[:, None], roots=roots)

    def _with_point(self, u: Array) -> tuple["Regression", Array]:
        """With u as a point if it is needed, and φ(u). Its feature is zero at the other points, and its weight new."""
        basis, features = self.basis, self.basis.features(u)
        missed = basis.missed(u, features)[0]
        if missed <= 10 * _tolerance(basis.kernel) or len(basis.points) >= self.most_points:
            return self, features[0]
        whitening, roots = np.pad(basis.whitening, (0, 1)), np.pad(self.roots, ((0, 0), (0, 1), (0, 1)))
        whitening[-1] = np.append(-features[0, u.shape[1] + 1 :] @ basis.whitening, 1) / math.sqrt(missed)
        roots[:, -1, -1] = basis.kernel.signals
        basis = Basis(basis.kernel, np.concatenate([basis.points, u]), whitening)
        new = replace(self, basis=basis, means=np.pad(self.means, ((0, 0), (0, 1))), roots=roots)
        return new, np.append(features, math.sqrt(missed))

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Weights, and a prior draw of `count` Fourier features that stands for what φ misses: their frequencies and
        gains on (u, 1), and their amplitudes, one above the other. The weights take away its part that φ holds.

        The same generator gives the same random numbers after more rows, so a draw can follow the data.
        """
        kernel, points = self.basis.kernel, self.basis.points
        (outputs, dim), count = kernel.slopes.shape, count * bool(kernel.signals.any())
        amplitudes = kernel.signals * (2 / (count or 1)) ** 0.5
        scales = np.concatenate([1 / kernel.lengthscales, [0], kernel.gains, [1], amplitudes])
        fourier = rng.standard_normal((len(scales), count)) * scales[:, None]
        fourier[dim] = rng.uniform(0, math.tau, count)
        weights = self.means + (self.roots @ rng.standard_normal((self.means.shape[1], outputs)).T[..., None])[..., 0]
        phases, gains = (points @ part[:-1] + part[-1] for part in (fourier[: dim + 1], fourier[dim + 1 : -outputs]))
        weights[:, dim + 1 :] -= (self.basis.whitening @ (np.cos(phases) * gains @ fourier[-outputs:].T)).T
        return weights, fourier

    @property
    def information_gain(self) -> float:
        return float(np.mean(np.log(self.basis.prior_stds).sum(1) - np.linalg.slogdet(self.roots)[1]))


def normal_equations(features: Array, y: Array, variances: Array) -> tuple[Array, Array]:
    """Each output's ΦᵀΛΦ and ΦᵀΛy, with `variances` [outputs, rows]. Few rows have one of their own."""
    usual = variances.min(1, initial=np.inf)
    grams = features.T @ features / usual[:, None, None]
    for gram, own, least in zip(grams, variances, usual, strict=True):
        noisier = features[own > least]
        gram -= noisier.T * (1 / least - 1 / own[own > least]) @ noisier
    return grams, y.T / variances @ features


def inflations(features: Array, images: Array, roots: Array, variances: Array) -> Array:
    """[outputs, rows]: what leaving a row out multiplies its residual by. Its mirror image, if any, goes with it."""
    leverages = np.array([((features @ root) * ((features - images) @ root)).sum(1) for root in roots]) / variances
    return np.asarray(1 / np.maximum(1e-9, 1 - leverages))


def noise_variances(basis: Basis, u: Array, features: Array, y: Array, *, is_robust: bool) -> Array:
    """[outputs, rows]. If robust, rows that the others cannot predict get a noise of their own."""
    noises = basis.kernel.noises[:, None] ** 2
    variances = np.tile(noises, len(u))
    missed = basis.kernel.signals[:, None] ** 2 * basis.missed(u, features)
    for _ in range(2 if is_robust and len(u) > 2 else 0):
        means, roots = basis.solved(*normal_equations(features, y, variances))
        # Leave-one-out residuals and variances follow from each row's leverage.
        rest = np.maximum(1e-9, 1 - np.array([np.square(features @ each).sum(1) for each in roots]) / variances)
        residuals, uncertainties = (y.T - means @ features.T) / rest, variances / rest - variances
        wanted = noises + extra_variance(u, residuals.T, (uncertainties + noises + missed).T).T
        if np.allclose(wanted, variances, rtol=0.5, atol=0):
            break
        variances = wanted
    return variances


def _tolerance(kernel: Kernel) -> float:
    if not kernel.signals.any():
        return math.inf
    return max(1e-8, TOLERANCE * float(np.min(kernel.noises / kernel.signals)) ** 2)
