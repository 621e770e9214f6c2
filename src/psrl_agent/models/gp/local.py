"""A posterior whose cost grows slowly with the data, however rough the kernel: a small GP for each cell of a tree."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import SCRATCH_ENTRIES, Function, all_pairs
from gp_mdp_envs.functions.kernel import Kernel
from gp_mdp_envs.functions.prior import float32_suffices
from psrl_agent.models.draws.paths import Path
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.patches import HEARING_POWER, Patch, Rows, is_crowded, precision_for
from psrl_agent.models.gp.std import Std
from psrl_agent.models.posterior import GPPosterior

LARGEST_BATCH = 1024  # a larger one divides space afresh


class LocalPosterior(GPPosterior):
    """Space is cut into cells, finer where data are dense. A patch, a small GP, answers for each.

    A draw is one prior draw g, which each patch corrects by Matheron's rule. Patches overlap, and share g and each
    row's noise, so their corrections agree where cells meet.
    """

    def __init__(self, gp: GP) -> None:
        self.gp, self.cells = gp, Cells.whole(gp.input_dim)
        self.rows = Rows.empty(np.min([each.lengthscales(gp.input_dim) for each in gp.kernels], 0), gp.output_dim)
        self.patches: list[Patch] = []

    @property
    def noise_std(self) -> float:
        return self.gp.noise_std

    @property
    def inputs(self) -> Array:
        return self.rows.x.copy()

    @property
    def targets(self) -> Array:
        return self.rows.y.copy()

    @property
    def information_gain(self) -> float:
        return sum(
            patch.information_gain(self.gp, self.rows, self.cells.holds(cell, self.rows.places[patch.centres]))
            for cell, patch in enumerate(self.patches)
        )

    def conditioned(self, inputs: Array, targets: Array) -> "LocalPosterior":
        if not len(inputs):
            return self
        new, first = copy.copy(self), len(self.rows)
        new.rows = self.rows.extended(inputs, targets)
        if not self.patches or len(inputs) > LARGEST_BATCH:
            new.cells = Cells.whole(self.gp.input_dim)
            new._choose_patches({}, stale=[0])
            return new
        distances, patches = self.cells.distances(new.rows.places[first:]), dict(enumerate(self.patches))
        margins, reaches = np.array([(patch.margin, patch.reach) for patch in self.patches]).T[..., None]
        heard = (distances + margins <= reaches * new.rows.spacings[first:] ** HEARING_POWER) | (distances == 0)
        for cell in (changed := np.flatnonzero(heard.any(1)).tolist()):
            patches[cell] = patches[cell].with_rows(first + np.flatnonzero(heard[cell]))
        new._choose_patches(patches, stale=[cell for cell in changed if patches[cell].is_stale])
        return new

    def _choose_patches(self, patches: dict[int, Patch], *, stale: list[int]) -> None:
        """Crowded cells are halved first, across the widest extent of their rows."""
        places = self.rows.places
        work = [(cell, np.flatnonzero(self.cells.holds(cell, places))) for cell in stale]
        while work:
            cell, inside = work.pop()
            low, high = places[inside].min(0), places[inside].max(0)
            axis = int((high - low).argmax())
            middle = (low[axis] + high[axis]) / 2
            if middle > low[axis] + 1e-6 and is_crowded(self.gp, self.rows.spacings[inside]):
                above = places[inside, axis] >= middle
                work += [(cell, inside[~above]), (len(self.cells), inside[above])]
                self.cells = self.cells.split(cell, axis, middle)
            else:
                patches[cell] = Patch(self.gp, self.rows, self.cells.distances(places, cell), inside, number=cell)
        self.patches = [patches[cell] for cell in range(len(self.cells))]

    def draw(self, rng: np.random.Generator) -> Function:
        return self._corrected(self.gp.prior_draw(rng), rng.standard_normal(self.rows.y.shape))

    def mean_function(self) -> Function:
        return self._corrected(self.gp.prior_mean(), np.zeros(self.rows.y.shape))

    def _corrected(self, base: Function, normals: Array) -> Function:
        if not self.patches:
            return base
        correction = Correction(self.gp, self.rows, self.cells, self.patches, base=base, normals=normals)
        return Path([base, correction], self.gp.kernels, tolerance=self.gp.tolerance)

    def std_function(self) -> Function:
        return Std(self.gp, self._variance, size=64)

    def _variance(self, x: Tensor) -> Tensor:
        gp, cells = self.gp, self.cells.of(x.detach().cpu().numpy() / self.rows.lengthscales)
        variance = gp.prior.variance(x)
        for cell in np.unique(cells).tolist() if self.patches else ():
            patch, some = self.patches[cell], torch.from_numpy(np.flatnonzero(cells == cell))
            factor = gp.tensor(patch.summary(gp, self.rows).dense_factor())
            cross = gp.prior.covariance(gp.tensor(self.rows.x[patch.centres]), x[some])
            variance[some] -= torch.linalg.solve_triangular(factor, cross, upper=False).square().sum(0)
        return variance


@dataclass(frozen=True)
class Cells:
    """Boxes [low, high), and the cuts that made them. A branch is the number of a cut, or ~ that of a box."""

    lows: Array
    highs: Array
    axes: Array
    cuts: Array
    branches: Array
    """[cuts, 2], for below and above. The first cut has all of space above it."""

    @classmethod
    def whole(cls, dim: int) -> "Cells":
        everywhere = np.full((1, dim), np.inf)
        return cls(-everywhere, everywhere, np.zeros(1, int), np.array([-np.inf]), np.full((1, 2), ~0))

    def __len__(self) -> int:
        return len(self.lows)

    def split(self, cell: int, axis: int, at: float) -> "Cells":
        """The lower part keeps the cell's number, and the upper one comes last."""
        lows, highs = (np.vstack([corners, corners[cell]]) for corners in (self.lows, self.highs))
        highs[cell, axis] = lows[-1, axis] = at
        branches = np.vstack([np.where(self.branches == ~cell, len(self.cuts), self.branches), [~cell, ~len(self)]])
        return Cells(lows, highs, np.append(self.axes, axis), np.append(self.cuts, at), branches)

    def of(self, places: Array) -> Array:
        """[n, d] -> [n]."""
        found, open_rows, branch = np.empty(len(places), int), np.arange(len(places)), np.zeros(len(places), int)
        while len(branch):
            above = places[open_rows, self.axes[branch]] >= self.cuts[branch]
            branch = self.branches[branch, above.view(np.uint8)]
            if branch.min() < 0:
                found[open_rows], is_open = ~branch, branch >= 0
                open_rows, branch = open_rows[is_open], branch[is_open]
        return found

    def holds(self, cell: int, places: Array) -> Array:
        return ((self.lows[cell] <= places) & (places < self.highs[cell])).all(1)

    def distances(self, places: Array, cells: int | slice = slice(None)) -> Array:
        """[n, d] -> [n] for one cell, or [cells, n]."""
        squared: Array = np.zeros(())
        for x, low, high in zip(places.T, self.lows[cells].T, self.highs[cells].T, strict=True):
            squared = squared + np.square(x - x.clip(low[..., None], high[..., None]))
        return np.sqrt(squared)


class Correction(Function):
    """k(x, centres) · weights, with those of x's cell. A cell's weights are solved for when it is first reached.

    `base` is the function to correct, and `normals` make each row's noise. The work is done on the CPU.
    """

    def __init__(
        self, gp: GP, rows: Rows, cells: Cells, patches: Sequence[Patch], *, base: Function, normals: Array
    ) -> None:
        self.input_dim, self.output_dim = gp.input_dim, gp.output_dim
        self._gp, self._rows, self._cells, self._patches = gp, rows, cells, patches
        self._base, self._normals, self._base_values = base, normals, np.full(normals.shape, np.nan)
        size = max(len(patch.centres) for patch in patches)
        self._centres = np.empty((len(cells), gp.input_dim, size))
        self._weights = np.empty((len(cells), gp.output_dim, size))
        self._is_solved, self._allows_float32 = np.zeros(len(cells), bool), precision_for(gp) is np.float32

    def evaluate(self, x: Tensor) -> Tensor:
        if not len(x):
            return x.new_zeros(0, self.output_dim)
        points = x.cpu() if self._allows_float32 else x.cpu().double()
        owners, dealt, slots = _blocks(self._cells.of(points.detach().numpy() / self._rows.lengthscales))
        if not self._is_solved[owners].all():
            self._solve(np.unique(owners[~self._is_solved[owners]]).tolist())
        blocks = points[dealt].view(len(owners), -1, self.input_dim)
        step, parts = max(1, SCRATCH_ENTRIES // (blocks.shape[1] * self._centres.shape[2])), []
        for first in range(0, len(owners), step):
            some = owners[first : first + step]
            centres, weights = (torch.from_numpy(each[some]).to(points) for each in (self._centres, self._weights))
            first_term, *rest = (_covariances(each, blocks[first : first + step], centres) for each in self._gp.kernels)
            parts.append(weights @ sum(rest, first_term).mT)
        return torch.cat(parts).mT.reshape(-1, self.output_dim)[slots].to(x)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.evaluate(all_pairs(states, actions)).T.reshape(self.output_dim, len(states), len(actions))

    def _solve(self, cells: list[int]) -> None:
        gp, rows, needed = self._gp, self._rows, np.zeros(len(self._rows), bool)
        for cell in cells:
            needed[self._patches[cell].centres] = True
        if len(new := np.flatnonzero(needed & np.isnan(self._base_values[:, 0]))):
            x = torch.from_numpy(rows.x[new])
            values = self._base.evaluate(x.float() if float32_suffices(gp.prior, gp.noise_std, x) else x)
            self._base_values[new] = (values - gp.prior_mean().evaluate(x)).numpy()
        for cell in cells:
            centres, summary = self._patches[cell].centres, self._patches[cell].summary(gp, rows)
            weights = summary.weights(centres, self._base_values, self._normals, gp.noise_std)
            self._weights[cell, :, : len(centres)], self._weights[cell, :, len(centres) :] = weights, 0
            self._centres[cell, :, : len(centres)], self._centres[cell, :, len(centres) :] = rows.x[centres].T, 0
        self._is_solved[cells] = True


def _covariances(kernel: Kernel, x: Tensor, centres: Tensor) -> Tensor:
    """[blocks, n, d], [blocks, d, m] -> [blocks, n, m]. With so few inputs, differences beat a matrix product."""
    scales = kernel.lengthscales(x.shape[2]) ** -2.0
    if not kernel.stationary:
        return kernel.signal_std**2 * (x * x.new_tensor(scales)) @ centres
    squared = x.new_zeros(*x.shape[:2], centres.shape[2])
    for i, scale in enumerate(scales.tolist()):
        difference = x[:, :, i, None] - centres[:, None, i]
        squared.addcmul_(difference, difference, value=scale)
    if x.requires_grad:
        return kernel.signal_std**2 * kernel.shape.correlation(squared)
    return kernel.shape.correlation_(squared).mul_(kernel.signal_std**2)


def _blocks(cells: Array) -> tuple[Array, Array, Array]:
    """Deal points into equal blocks, each within one cell, so that a few batched products serve all cells.

    Returns each block's cell, the point in each slot, and each point's slot. Spare slots repeat the first point.
    """
    counts, order = np.bincount(cells), np.argsort(cells, kind="stable")
    size = min(max(len(cells) // (2 * int(np.count_nonzero(counts))), 1), 128)
    blocks = -(-counts // size)
    spare = size * blocks - counts
    slots, dealt = np.empty(len(cells), int), np.zeros(size * blocks.sum(), int)
    slots[order] = np.arange(len(cells)) + (spare.cumsum() - spare)[cells[order]]
    dealt[slots] = np.arange(len(cells))
    return np.arange(len(counts)).repeat(blocks), dealt, slots
