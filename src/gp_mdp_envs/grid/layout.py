"""Everything about a grid solve that depends on the task alone, so that it is built once."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import product
from gp_mdp_envs.grid.states import StateGrid
from gp_mdp_envs.rewards import Reward
from gp_mdp_envs.task import MDP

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
    settled: float = 0.0
    """Stop once more backups could change no decision's worth by this share of the reward's range."""


class Lattice:
    """A regular grid over the controls: actions, then any extra controls."""

    def __init__(self, mdp: MDP, counts: list[int], device: torch.device) -> None:
        low, high = (torch.tensor(bound, dtype=torch.float32, device=device) for bound in mdp.control_box)
        ends = zip(*mdp.control_box, counts, strict=True)
        self.counts, self.box = counts, (low, high)
        self.axes = [torch.linspace(a, b, count, device=device) for a, b, count in ends]
        self.points = product(self.axes)
        self.array = self.points.cpu().numpy().astype(np.float64)
        self._repeats = math.prod(counts[mdp.task.action_dim :])
        self._actions = self.points[:: self._repeats, : mdp.task.action_dim]
        self.spacing = (high - low) / (low.new_tensor(counts) - 1)

    def rewards(self, reward: Reward, states: Tensor) -> Tensor:
        """[S, points], or [S, 1] where the action makes no difference. Extra controls never make one."""
        table = reward.tabulate(states, self._actions)
        return table if 1 in (table.shape[1], self._repeats) else table.repeat_interleave(self._repeats, 1)


class Layout:
    def __init__(
        self, mdp: MDP, box: tuple[Array, Array], resolution: Resolution, *, steps: int, device: torch.device
    ) -> None:
        task = mdp.task

        def counts(action_points: int) -> list[int]:
            return [action_points] * task.action_dim + [resolution.extra_control_points] * mdp.extra_controls

        _refuse_if_too_large(mdp, resolution, controls=math.prod(counts(resolution.action_points)), steps=steps)
        self.resolution, self.steps = resolution, steps
        self.grid = StateGrid(
            box,
            points=resolution.state_points,
            upsampling=resolution.upsampling,
            noise_std=np.asarray(task.noise_std),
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
        self.survival: Tensor | None = (
            None if task.terminal is None else task.patience * (1 - task.terminal(self.grid.states))
        )


def grid_supports(mdp: MDP) -> bool:
    return mdp.task.state_dim <= LARGEST_DIM and mdp.task.action_dim <= LARGEST_DIM


def require_support(mdp: MDP) -> None:
    if not grid_supports(mdp):
        raise ValueError(
            f"a grid over {mdp.task.state_dim} state and {mdp.task.action_dim} action dimensions will not fit "
            f'in memory (the limit is {LARGEST_DIM} of each); use planner="mpc"'
        )


def _refuse_if_too_large(mdp: MDP, resolution: Resolution, *, controls: int, steps: int) -> None:
    dim = mdp.task.state_dim
    states = resolution.state_points**dim
    fine_points = (resolution.state_points - 1) * resolution.upsampling + 1
    # Per pair: the next state and a copy of it, an index, a reward and a score.
    size = states * controls * (8 * dim + 16) + 4 * states * steps + 40 * fine_points * resolution.state_points
    if size > MEMORY_LIMIT or fine_points**dim >= 2**24:
        raise ValueError(
            f"a grid of {states:,} states, {controls:,} actions and {steps:,} steps needs about "
            f"{size / 2**30:,.1f} GB of memory and {fine_points**dim:,} interpolation points; the limits are "
            f'{MEMORY_LIMIT / 2**30:.0f} GB and {2**24:,}. Use fewer points, or planner="mpc"'
        )
