"""The oracle's backup, whose maximum is over continuous actions."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from gp_mdp_envs.functions.base import SCRATCH_ENTRIES, Function, product
from gp_mdp_envs.functions.cpu import gather, new_table, row_argmax
from gp_mdp_envs.planners.grid.layout import Lattice, Layout

SETTLED = 5e-3  # a share of the spread of the rewards
Outcomes = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From offsets [da, 3, nodes] to the mean next states [ds, 3^da, nodes] and the rewards there."""


def refined_backup(dynamics: Function, means: Tensor, layout: Layout) -> Callable[[Tensor], Tensor]:
    """The best lattice action, then a continuous search around it."""
    grid, rewards = layout.grid, layout.rewards
    rows = max(1, SCRATCH_ENTRIES // means.shape[2])
    cells = new_table(torch.zeros(0, dtype=torch.int32, device=means.device), *means.shape[1:]).split(rows)
    for some, part in zip(cells, means.split(rows, 1), strict=True):
        some.copy_(grid.nearest_(part.clone()))
    continuation = torch.ones_like(rewards[:, 0]) if layout.continuation is None else layout.continuation
    scratch, tables = means.new_empty(cells[0].shape), (*means.contiguous(), rewards)

    def lattice_best(blurred: Tensor) -> Iterator[Tensor]:
        for some, paid, weight in zip(cells, rewards.split(rows), continuation.split(rows), strict=True):
            gather(blurred, some, out=(scores := scratch[: len(some)]))
            yield row_argmax(scores.mul_(weight[:, None]).add_(paid) if paid.shape[1] > 1 else scores)

    searched: tuple[Tensor, Tensor, Outcomes] | None = None
    tolerance = SETTLED * float(rewards.amax(1).max() - rewards.amax(1).median())

    def backup(blurred: Tensor) -> Tensor:
        nonlocal searched
        # Values that have only shifted by a constant lead to the same lattice points.
        if searched is None or float(torch.sub(*(blurred - searched[0]).aminmax()).abs()) > tolerance:
            best = torch.cat(list(lattice_best(blurred)))
            if layout.resolution.interpolates:
                searched = blurred, best, _interpolated(tables, best, layout.backup_lattice)
            else:
                searched = blurred, best, _evaluated(dynamics, layout, best)
        _, best, outcomes = searched

        def score(offsets: Tensor) -> Tensor:
            reached, paid = outcomes(offsets)
            return grid.look_up(blurred, reached).mul_(continuation).add_(paid)

        return _zoomed(score, best, layout.backup_lattice, layout.resolution.backup_zooms)

    return backup


def _zoomed(score: Callable[[Tensor], Tensor], best: Tensor, lattice: Lattice, levels: int) -> Tensor:
    """The best score within a cell of each node's lattice point, by halving. Nodes lie along the last axis.

    `score` maps three offsets per axis, [da, 3, nodes] in cells, to all their combinations, [3^da, nodes].
    """
    index, dim = torch.stack(torch.unravel_index(best, lattice.counts))[:, None], len(lattice.counts)
    lowest, highest = -index.float(), (best.new_tensor(lattice.counts)[:, None, None] - 1 - index).float()
    stencil, offsets = lowest.new_tensor([[0], [-1], [1]]), torch.zeros_like(lowest)
    digits = torch.stack(torch.unravel_index(torch.arange(3**dim, device=best.device), [3] * dim))
    for level in range(1, levels + 1):
        tried = (offsets + stencil * 0.5**level).clamp_(lowest, highest)
        scores = score(tried)
        if level < levels:
            offsets = tried.gather(1, digits[:, row_argmax(scores.T)][:, None])
    return scores.amax(0)


def _interpolated(tables: Sequence[Tensor], best: Tensor, lattice: Lattice) -> Outcomes:
    """From the tables [nodes, points] of each next coordinate and of the reward, multilinearly between points."""
    *means, rewards = tables
    flat, sides = torch.arange(len(best), device=best.device), best.new_tensor([[0], [-1], [1]])
    for index, count in zip(torch.unravel_index(best, lattice.counts), lattice.counts, strict=True):
        flat = flat[..., None, :] * count + (index + sides).clamp_(0, count - 1)
    varying = tables if rewards.shape[1] > 1 else means
    around = rewards.new_empty(len(varying), *flat.shape)  # [tables, 3, ..., 3, nodes]
    for table, out in zip(varying, around, strict=True):
        gather(table, flat, out=out)

    def outcomes(offsets: Tensor) -> tuple[Tensor, Tensor]:
        values = around
        for axis, offset in enumerate(offsets, 1):
            here, below, above = values.split(1, axis)
            shares = offset.view(3, *[1] * (len(offsets) - axis), -1)
            values = torch.addcmul(here, above - here, shares.clamp(min=0)).addcmul_(here - below, shares.clamp(max=0))
        values = values.flatten(1, -2)
        return values[: len(means)], values[-1] if len(values) > len(means) else rewards[:, 0]

    return outcomes


def _evaluated(dynamics: Function, layout: Layout, best: Tensor) -> Outcomes:
    lattice, states = layout.backup_lattice, layout.grid.states

    def outcomes(offsets: Tensor) -> tuple[Tensor, Tensor]:
        axes = lattice.points[best].T[:, None] + offsets * lattice.spacing[:, None, None]
        choices = product([torch.arange(3)] * len(axes)).T
        actions = torch.stack([axis[chosen] for axis, chosen in zip(axes, choices, strict=True)], -1)
        x = torch.cat([states.expand(len(actions), -1, -1), actions.clamp_(*lattice.box)], -1).flatten(0, 1)
        reached, paid = dynamics.evaluate(x).T, layout.reward.evaluate(x)
        return reached.reshape(-1, *actions.shape[:2]), paid.view(actions.shape[:2])

    return outcomes
