"""Everything about a grid solve that depends on the task alone, so that it is built once."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Box
from gp_mdp_envs.functions.base import product
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import Reward
from gp_mdp_envs.planners.grid.states import StateGrid

LARGEST_DIM = 3  # of states and of actions; torch interpolates in no more
LARGEST_DENSE_LATTICE = 2**14
MEMORY_LIMIT = 4 * 2**30


@dataclass(frozen=True)
class Resolution:
    """How finely to solve. Counts of points are per axis."""

    state_points: int
    action_points: int
    """The lattice that backups search."""
    backup_zooms: int
    """Halvings of the lattice's spacing around each state's best action. Zero keeps to the lattice."""
    search_points: int
    """The lattice that is searched at a real state, ..."""
    search_starts: int
    search_zooms: int
    zoom_points: int
    """... whose best `search_starts` points are each refined `search_zooms` times by this many."""
    upsampling: int
    extra_control_points: int = 5
    searches_densely: bool = False
    """At a real state, try all that zooming could reach, whatever that costs."""
    interpolates: bool = True
    """Whether backups may interpolate f and r between lattice points."""
    settled: float = 0.0
    """Stop once more backups could change no decision's worth by this share of the reward's range."""


class Lattice:
    """A regular grid over the controls: actions, then any extra controls."""

    def __init__(self, mdp: MDP, counts: list[int], device: torch.device) -> None:
        low, high = (torch.tensor(bound, dtype=torch.float32, device=device) for bound in mdp.control_box)
        choices = np.arange(len(counts)) < mdp.task.action_dim * mdp.task.discrete
        counts = np.where(choices, np.ptp(mdp.control_box, axis=0) + 1, counts).astype(int).tolist()
        counts = np.where(np.less(*mdp.control_box), counts, 1).tolist()  # a control with equal bounds is no choice
        ends = zip(*mdp.control_box, counts, strict=True)
        self.counts, self.box = counts, (low, high)
        self.axes = [torch.linspace(a, b, count, dtype=low.dtype, device=device) for a, b, count in ends]
        self.points = product(self.axes)
        self.array = self.points.cpu().numpy().astype(np.float64)
        self._repeats = math.prod(counts[mdp.task.action_dim :])
        self._actions = self.points[:: self._repeats, : mdp.task.action_dim]
        self.spacing = (high - low) / (low.new_tensor(counts) - 1).clamp(min=1) * low.new_tensor(~choices)

    def rewards(self, reward: Reward, states: Tensor) -> Tensor:
        """[S, points], or [S, 1] where the action makes no difference. Extra controls never make one."""
        return self.repeated(reward.tabulate(states, self._actions))

    def repeated(self, table: Tensor) -> Tensor:
        """A table over the actions, as one over all controls."""
        return table if 1 in (table.shape[1], self._repeats) else table.repeat_interleave(self._repeats, 1)


class Layout:
    def __init__(self, mdp: MDP, box: Box, resolution: Resolution, *, steps: int, device: torch.device) -> None:
        task = mdp.task

        def counts(action_points: int) -> list[int]:
            return [action_points] * task.action_dim + [resolution.extra_control_points] * mdp.extra_controls

        _refuse_if_too_large(mdp, resolution, controls=math.prod(counts(resolution.action_points)), steps=steps)
        self.resolution, self.steps, self.reward = resolution, steps, mdp.reward
        self.grid = StateGrid(
            _within_bounds(box, task.state_bounds),
            points=resolution.state_points,
            upsampling=resolution.upsampling,
            noise_std=np.asarray(task.noise_std, dtype=float),
            device=device,
        )
        self.backup_lattice = Lattice(mdp, counts(resolution.action_points), device)
        self.search_lattice = Lattice(mdp, counts(resolution.search_points), device)
        # All that zooming could reach, for functions that are cheaper to evaluate everywhere at once.
        dense = (resolution.search_points - 1) * (resolution.zoom_points // 2 + 1) ** resolution.search_zooms + 1
        fits = math.prod(counts(dense)) <= LARGEST_DENSE_LATTICE
        self.dense_lattice = Lattice(mdp, counts(dense), device) if fits and not mdp.extra_controls else None
        self.rewards = self.backup_lattice.rewards(mdp.reward, self.grid.states)
        self.tolerance = resolution.settled * float(self.rewards.max() - self.rewards.min())
        self.reward_detail: Tensor | None = None
        """On the fine grid: the part of the next reward's mean that lies between the nodes. The oracle sets it."""
        self.inputs: list[Tensor] = []
        """Every pair of a node and an action, once a bonus has needed them."""
        stops = task.terminal is not None or task.discount < 1
        self.continuation = mdp.continuation(self.grid.states) if stops else None


def _within_bounds(box: Box, bounds: Box | None) -> Box:
    """The grid holds values constant beyond its edge, which is what `Task.arrive` does to states beyond a bound."""
    if bounds is None:
        return box
    low, high = (corner.clip(*bounds) for corner in box)
    return np.where(low < high, low, box[0]), np.where(low < high, high, box[1])


def grid_supports(mdp: MDP) -> bool:
    return mdp.task.state_dim <= LARGEST_DIM and mdp.task.action_dim <= LARGEST_DIM


def require_support(mdp: MDP) -> None:
    if not grid_supports(mdp):
        raise ValueError(
            f"a grid over {mdp.task.state_dim} state and {mdp.task.action_dim} action dimensions will not fit "
            f'in memory (the limit is {LARGEST_DIM} of each); use planner="value" or planner="mpc"'
        )


def _refuse_if_too_large(mdp: MDP, resolution: Resolution, *, controls: int, steps: int) -> None:
    dim = mdp.task.state_dim
    states = resolution.state_points**dim
    fine_points = (resolution.state_points - 1) * resolution.upsampling + 1
    # Per pair: the next state and a copy of it, an index, a reward and a score.
    size = states * controls * (8 * dim + 20) + 4 * states * steps + 40 * fine_points * resolution.state_points
    if size > MEMORY_LIMIT or fine_points**dim >= 2**24:
        raise ValueError(
            f"a grid of {states:,} states, {controls:,} actions and {steps:,} steps needs about "
            f"{size / 2**30:,.1f} GB of memory and {fine_points**dim:,} interpolation points; the limits are "
            f'{MEMORY_LIMIT / 2**30:.0f} GB and {2**24:,}. Use fewer points, or planner="mpc"'
        )
