"""The part of a local draw or mean that the data decide."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import SCRATCH_ENTRIES, Function, all_pairs
from gp_mdp_envs.functions.kernels.kernel import Kernel
from gp_mdp_envs.functions.prior import float32_suffices
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.local.cells import Cells
from psrl_agent.models.gp.local.patch import Patch
from psrl_agent.models.gp.local.rows import Rows
from psrl_agent.models.gp.local.summary import precision_for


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
