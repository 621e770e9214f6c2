"""Backward induction: V⁰ = 0 and Vᵏ(s) = max_a r(s, a) + E Vᵏ⁻¹(f(s, a) + noise), with k steps left.

It integrates `MDP.step` instead of sampling it: noise is a blur, bounds are the grid's edges, and the expectation is
weighted by `MDP.continuation`.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, max_pool2d, max_pool3d

from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.cpu import gather
from gp_mdp_envs.planners.grid.layout import Layout
from gp_mdp_envs.planners.grid.refined import refined_backup
from gp_mdp_envs.planners.grid.states import StateGrid

Backup = Callable[[Tensor], Tensor]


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
    backup = refined_backup(dynamics, means, layout) if is_refined else _lattice_backup(means, layout)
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
