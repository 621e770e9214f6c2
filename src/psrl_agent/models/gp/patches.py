"""The small GP of one cell of a local posterior: the data, the rows that it takes in, and its algebra."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from torch import Tensor

from gp_mdp_envs.checks import Array
from psrl_agent.models.gp.base import GP

BLOCK_ROWS = 1024

SHARING = 8  # about this many neighbouring rows share what the centres miss, so it does not average out as noise does


@dataclass(frozen=True)
class Rows:
    lengthscales: Array
    x: Array
    y: Array
    places: Array
    """x in lengthscales."""
    spacings: Array
    """From each place to the nearest earlier one, up to 1. A row with a large spacing speaks for a large region."""
    full_blocks: KDTree | None = None

    @classmethod
    def empty(cls, lengthscales: Array, output_dim: int) -> "Rows":
        x = np.zeros((0, len(lengthscales)))
        return cls(lengthscales, x, np.zeros((0, output_dim)), x, np.zeros(0))

    def __len__(self) -> int:
        return len(self.x)

    def extended(self, x: Array, y: Array) -> "Rows":
        places, full_blocks = np.concatenate([self.places, x / self.lengthscales]), self.full_blocks
        spacings, start = [self.spacings], len(self)
        while start < len(places):
            first = start - start % BLOCK_ROWS
            stop = min(first + BLOCK_ROWS, len(places))
            earlier = np.arange(first, stop) < np.arange(start, stop)[:, None]
            nearest = cdist(places[start:stop], places[first:stop]).min(1, where=earlier, initial=1.0)
            if full_blocks is not None:
                nearest = np.minimum(nearest, full_blocks.query(places[start:stop])[0])
            if stop % BLOCK_ROWS == 0:
                full_blocks = KDTree(places[:stop], leafsize=32, balanced_tree=False, compact_nodes=False)
            spacings.append(np.maximum(nearest, 1e-12))
            start = stop
        x, y = np.concatenate([self.x, x]), np.concatenate([self.y, y])
        return Rows(self.lengthscales, x, y, places, np.concatenate(spacings), full_blocks)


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
    """Observations of f − m at a patch's centres, and the factor of their covariance.

    Triangles are packed row by row, so a factor grows at its end.
    """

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


def _solver(like: Array) -> Callable[..., Array]:
    """BLAS takes our rows for the columns of the transpose, so `trans=1` means the factor itself."""
    return linalg.get_blas_funcs("tpsv", dtype=like.dtype)


class Sizes(NamedTuple):
    centres: int
    heard: int
    """The fewest rows that a patch takes in, ..."""
    overlap: int
    """... and the fewest for each that lies in its cell."""
    recent: int
    """So many more may join before it is chosen afresh."""


# Near rows hide far ones less well from a smoother kernel, which also gains more from averaging noise.
ROUGHEST, SMOOTHER = Sizes(384, 384, 2, 64), Sizes(448, 1024, 4, 128)
# A row's claim is its distance from the cell over a power of its spacing. Small ones win. So a patch hears all that
# is near and a sample of what is far, and its centres are spread evenly over that.
HEARING_POWER, CENTRE_POWER = 0.3, 1.3
MARGIN = 0.02  # of the cell's size, added to distances so that the rows inside it are ranked too
MOST_DETAILS, MOST_INSIDE = 128, 1024
MOST_HEARD = 8192  # only repeats of one input, which no cut can part, come near it
VISIBLE = 0.002  # of the noise's variance
MOST_KEPT = 2500  # summaries, in 1 to 4 GB. Later cells work theirs out each time


def is_crowded(gp: GP, spacings: Array) -> bool:
    """Whether a cell's rows can resolve more details than a patch holds. Dense rows only average noise."""
    if len(spacings) <= MOST_DETAILS:
        return False
    spacing = np.partition(spacings, -MOST_DETAILS)[-MOST_DETAILS]
    variance = sum(each.signal_std**2 * spacing ** (2 * min(each.smoothness, 2.5)) for each in gp.kernels)
    return len(spacings) > MOST_INSIDE or variance * len(spacings) / MOST_DETAILS > VISIBLE * gp.noise_std**2


class Patch:
    """An exact GP on a few hundred centres, into which the other rows that it hears are pooled.

    Choosing rows is cheap. The algebra waits until something is asked of the cell.
    """

    def __init__(self, gp: GP, rows: Rows, distances: Array, inside: Array, *, number: int) -> None:
        sizes = ROUGHEST if gp.prior.smoothness(gp.input_dim) < 1 else SMOOTHER
        self.margin = MARGIN * float(np.linalg.norm(np.ptp(rows.places[inside], axis=0))) + 1e-9
        claims = (distances + self.margin) / rows.spacings**HEARING_POWER
        heard = _least(claims, max(sizes.heard, min(sizes.overlap * len(inside), MOST_HEARD)))
        self.reach = float(claims[heard].max()) if len(heard) < len(rows) else np.inf
        """The weakest claim that it hears."""
        best = _least((distances[heard] + self.margin) / rows.spacings[heard] ** CENTRE_POWER, sizes.centres)
        self.centres, self._others, self._inside = heard[best], np.delete(heard, best), inside
        self._chosen, self._most_recent, self._keeps = len(best), sizes.recent, number < MOST_KEPT
        self._summary: Summary | None = None
        self._first_gain: float | None = None

    @property
    def is_stale(self) -> bool:
        return len(self.centres) > self._chosen + self._most_recent

    def with_rows(self, new: Array) -> "Patch":
        patch = copy.copy(self)
        patch.centres = np.concatenate([self.centres, new])
        return patch

    def summary(self, gp: GP, rows: Rows) -> Summary:
        found = self._summary or Summary.of(gp, rows, self.centres[: self._chosen], self._others)
        if len(found.targets) < len(self.centres):
            found = found.extended(gp, rows, self.centres)
        self._summary = found if self._keeps else None
        return found

    def information_gain(self, gp: GP, rows: Rows, is_inside: Array) -> float:
        """What the cell's rows added, each given the earlier rows that the patch knows. `is_inside` is by centre."""
        if self._first_gain is None:
            known = np.union1d(self.centres[: self._chosen], self._inside[:MOST_INSIDE])
            x = torch.from_numpy(rows.x[known])
            stds = torch.linalg.cholesky(gp.prior.covariance(x, x) + gp.noise_variance(x).diag()).diagonal().numpy()
            self._first_gain = float(np.log(stds[np.isin(known, self._inside)] / gp.noise_std).sum())
        recent = self._chosen + np.flatnonzero(is_inside[self._chosen :])
        stds = self.summary(gp, rows).factor[recent * (recent + 3) // 2]
        return self._first_gain + float(np.log(stds / gp.noise_std).sum())


def _least(claims: Array, count: int) -> Array:
    """Their indices, in order."""
    return np.sort(np.argpartition(claims, count)[:count]) if count < len(claims) else np.arange(len(claims))
