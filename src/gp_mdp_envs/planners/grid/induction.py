"""Backward induction: V⁰ = 0 and Vᵏ(s) = max_a r(s, a) + E Vᵏ⁻¹(f(s, a) + noise), with k steps left.

It integrates `MDP.step` instead of sampling it: noise is a blur, bounds are the grid's edges, and the expectation is
weighted by `MDP.continuation`.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, max_pool2d, max_pool3d

from gp_mdp_envs.functions.base import SCRATCH_ENTRIES, Function, product
from gp_mdp_envs.functions.cpu import gather, new_table, row_argmax
from gp_mdp_envs.planners.grid.layout import Lattice, Layout, StateGrid

Backup = Callable[[Tensor], Tensor]

SETTLED = 5e-3  # a share of the spread of the rewards
Outcomes = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From offsets [da, 3, nodes] to the mean next states [ds, 3^da, nodes] and the rewards there."""


def backward_induction(dynamics: Function, layout: Layout, *, blur: Callable[[int, Tensor], Tensor]) -> Tensor:
    """The optimal values at the grid's nodes, [layout.steps + 1, nodes], indexed by the steps left.

    There are fewer rows if the values settle. A backup never widens the spread of Vᵏ − Vᵏ⁻¹ over states, so once
    that is small, all later values are the last plus nearly a constant, and lead to the same actions.
    `blur(steps left, values)` is the grid's blur; the policy passes its own to keep the results.
    """
    means = dynamics.tabulate_axes(layout.grid.axes, layout.backup_lattice.points)
    if not means.sum().isfinite():
        raise ValueError("the dynamics returned NaN or infinity on the planner's grid")
    is_refined = layout.resolution.backup_zooms > 0
    backup = _refined_backup(dynamics, means, layout) if is_refined else _lattice_backup(means, layout)
    values = means.new_zeros(layout.steps + 1, len(layout.grid.states))
    values[1] = layout.rewards.amax(1)
    for left in range(1, layout.steps):
        last = values[left]
        new = backup(blur(left, last))
        if layout.continuation is not None:
            new = _with_margin(new, layout.continuation, layout.grid)
        values[left + 1] = new
        least, most = map(float, (new - last).aminmax())
        if (most - least) * (layout.steps - left) < layout.tolerance:
            return values[: left + 2]
    return values


def _with_margin(values: Tensor, continuation: Tensor, grid: StateGrid) -> Tensor:
    """A node is worth no more than a terminal neighbour. The edge lies between them, and a policy would ride it."""
    terminal = continuation < 0.5 * continuation.max()
    terminal_values = values.where(terminal, torch.inf).view(1, *[grid.points] * grid.dim)
    pool = (max_pool1d, max_pool2d, max_pool3d)[grid.dim - 1]
    return values.minimum(-pool(-terminal_values, 3, stride=1, padding=1).view(-1)).where(~terminal, values)


def _lattice_backup(means: Tensor, layout: Layout) -> Backup:
    """The best lattice action. A look-up is one read of the fine grid, with no interpolation."""
    # Actions first, because torch reduces over a leading axis four times faster.
    cells = layout.grid.nearest_(means.mT)
    rewards = layout.rewards.T.contiguous()
    scores, per_action = means[0].T.contiguous(), len(rewards) > 1  # the table's memory is in the cache
    state_rewards = rewards[0]

    def backup(blurred: Tensor) -> Tensor:
        gather(blurred, cells, out=scores)
        if layout.continuation is not None:
            scores.mul_(layout.continuation)
        return scores.add_(rewards).amax(0) if per_action else scores.amax(0).add_(state_rewards)

    return backup


def _refined_backup(dynamics: Function, means: Tensor, layout: Layout) -> Backup:
    """The oracle's backup: the best lattice action, then a continuous search around it."""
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
