"""The algebra of one patch: observations of f − m at its centres, and the factor of their covariance."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from gp_mdp_envs.checks import Array
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.local.rows import Rows

SHARING = 8  # about this many neighbouring rows share what the centres miss, so it does not average out as noise does


class Pool(NamedTuple):
    """The noise of the first targets, which hold other rows too. Each later target is one transition."""

    rows: Array
    nearest: Array
    """The centre of each row. Its normal number is made from theirs, so neighbouring patches draw alike."""
    scales: Array
    root: Array
    """The Cholesky factor of the noise's precision."""

    def noise(self, normals: Array) -> Array:
        pooled = self.scales * np.bincount(self.nearest, normals[self.rows])
        return _solver(self.root)(len(pooled), self.root, pooled)


class Summary(NamedTuple):
    """Triangles are packed row by row, so a factor grows at its end."""

    targets: Array
    factor: Array
    """The Cholesky factor of the targets' covariance, noise included."""
    pool: Pool | None = None

    @classmethod
    def of(cls, gp: GP, rows: Rows, centres: Array, others: Array) -> "Summary":
        """Each other row observes the centres' interpolant. Least squares pools all into one target per centre."""
        z, dtype = torch.from_numpy(rows.x[centres]), precision_for(gp)
        covariance, targets, noise = gp.prior.covariance(z, z), _residuals(gp, rows, centres), gp.noise_variance(z)
        if not len(others):
            return cls(targets.numpy(), _packed(torch.linalg.cholesky(covariance + noise.diag()), dtype))
        x, jitter = torch.from_numpy(rows.x[others]), (1e-11 * gp.prior.variance(z)).clamp_(min=1e-5 * gp.noise_std**2)
        cross = gp.prior.covariance(x, z)
        interpolation = torch.cholesky_solve(cross.T, torch.linalg.cholesky(covariance + jitter.diag()))
        missed = (gp.prior.variance(x) - torch.linalg.vecdot(interpolation.T, cross)).clamp_(min=0)
        weighted = interpolation / (gp.noise_variance(x) + SHARING * missed)
        root = torch.linalg.cholesky(torch.addmm((1 / noise).diag(), weighted, interpolation.T))
        pooled_noise = torch.cholesky_inverse(root)
        nearest = np.concatenate([np.arange(len(z)), cross.numpy().argmax(1)])
        pool = Pool(np.concatenate([centres, others]), nearest, np.bincount(nearest) ** -0.5, _packed(root, dtype))
        targets = pooled_noise @ (targets / noise[:, None] + weighted @ _residuals(gp, rows, others))
        factor = torch.linalg.cholesky(covariance + pooled_noise + jitter.diag())
        return cls(targets.numpy(), _packed(factor, dtype), pool)

    def extended(self, gp: GP, rows: Rows, centres: Array) -> "Summary":
        """To all of `centres`. It goes row by row, so that rounding does not depend on when it is asked."""
        known, z = len(self.targets), torch.from_numpy(rows.x[centres])
        factor = np.empty(len(centres) * (len(centres) + 1) // 2, self.factor.dtype)
        factor[: len(self.factor)] = self.factor
        solve = _solver(factor)
        for size in range(known, len(centres)):
            covariance = gp.prior.covariance(z[size : size + 1], z[: size + 1])[0].numpy()
            row, start = solve(size, factor, covariance[:-1], trans=1), size * (size + 1) // 2
            factor[start : start + size] = row
            factor[start + size] = np.sqrt(max(covariance[-1] - row @ row, 1e-11 * covariance[-1]) + gp.noise_std**2)
        targets = np.concatenate([self.targets, _residuals(gp, rows, centres[known:]).numpy()])
        return self._replace(targets=targets, factor=factor)

    def weights(self, centres: Array, prior_values: Array, normals: Array, noise_std: float) -> Array:
        """Matheron's rule, (K + N)⁻¹(targets − prior_values − noise), as [outputs, centres]."""
        size, solve, noise = len(self.targets), _solver(self.factor), noise_std * normals[centres]
        if self.pool:
            noise[: len(self.pool.scales)] = np.transpose([self.pool.noise(column) for column in normals.T])
        residuals = (self.targets - prior_values[centres] - noise).T.astype(self.factor.dtype, order="C")
        for residual in residuals:
            residual[:] = solve(size, self.factor, solve(size, self.factor, residual, trans=1))
        return residuals

    def dense_factor(self) -> Array:
        dense = np.zeros((len(self.targets),) * 2)
        dense[np.tri(len(dense), dtype=bool)] = self.factor
        return dense


def precision_for(gp: GP) -> type:
    """Float32 halves the memory and the time of a draw, but its rounding must stay far below the noise."""
    is_noisy = gp.noise_std >= 0.05 * sum(kernel.signal_std for kernel in gp.kernels)
    in_range = all(kernel.stationary and 1e-9 < kernel.signal_std < 1e9 for kernel in gp.kernels)
    return np.float32 if is_noisy and in_range else np.float64


def _residuals(gp: GP, rows: Rows, indices: Array) -> Tensor:
    matrix = gp.prior.mean_matrix(input_dim=gp.input_dim, output_dim=gp.output_dim)
    return torch.from_numpy(rows.y[indices] - rows.x[indices] @ matrix)


def _packed(lower: Tensor, dtype: type) -> Array:
    return lower.numpy()[np.tri(len(lower), dtype=bool)].astype(dtype)


def _solver(like: Array) -> Any:
    """BLAS takes our rows for the columns of the transpose, so `trans=1` means the factor itself."""
    return linalg.get_blas_funcs("tpsv", dtype=like.dtype)
