"""The grid of states, the lattices of controls and their sizes. They depend on the task alone, so are built once."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import SCRATCH_ENTRIES, interpolate, product
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import Reward

LARGEST_DIM = 3  # of states and of actions; torch interpolates in no more
LARGEST_DENSE_LATTICE = 2**14
MEMORY_LIMIT = 4 * 2**30
FEWEST_STATE_POINTS = 25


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


class StateGrid:
    """Values live on `points` nodes per axis. Their means under noise live on a grid `upsampling` times finer.

    Gaussian noise is a separable blur, so blurring and upsampling together are one small matrix per axis.
    Beyond the box, a value is that of the nearest point in it.
    """

    def __init__(self, box: Box, *, points: int, upsampling: int, noise_std: Array, device: torch.device) -> None:
        self.box, self.points, self.dim = box, points, len(box[0])
        self.fine_points = (points - 1) * upsampling + 1
        self._nodes = [np.linspace(low, high, points) for low, high in zip(*box, strict=True)]
        # Interpolating between nodes adds spacing²/6 of variance, so the noise is left that much less to add.
        spacings = np.array([nodes[1] - nodes[0] for nodes in self._nodes])
        self._spread_of_nodes = spacings**2 / 6
        self._smoothing_std = self.smoothing(noise_std)

        def tensor(values: Array) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self.axes = [tensor(nodes) for nodes in self._nodes]
        self.states = product(self.axes)
        low, high = (bound[:, None] for bound in box)
        self._scale, self._offset = tensor(2 / (high - low)), tensor((low + high) / (low - high))  # onto [−1, 1]
        self._blurs = [
            torch.from_numpy(_blur_matrix(nodes[0], nodes[-1], points, self.fine_points, std)).to(device)
            for nodes, std in zip(self._nodes, self._smoothing_std, strict=True)
        ]

    def smoothing(self, std: Array) -> Array:
        """What is left to add to the interpolant, for a spread of `std` in all."""
        return np.asarray(np.sqrt(np.maximum(std**2 - self._spread_of_nodes, 0)))

    def blur(self, values: Tensor) -> Tensor:
        """E V(y + noise) at every fine point y, given V at the nodes: [points^dim] -> [fine_points] * dim."""
        for weights in self._blurs:  # each product moves the leading axis to the end
            values = values.view(self.points, -1).T @ weights
        return values.view([self.fine_points] * self.dim)

    def mean_around(self, values: Tensor, centres: Array, std: Array | float | None = None) -> Array:
        """E V(centre + noise) without the fine grid: [n, dim] -> [n]. Given `std`, it is exact for V's interpolant."""
        result = values.cpu().double().numpy()[None]
        stds = self._smoothing_std if std is None else np.broadcast_to(std, self.dim)
        for y, nodes, each in zip(centres.T, self._nodes, stds, strict=True):
            result = expectation_weights(y, nodes, each)[:, None] @ result.reshape(len(result), self.points, -1)
        return result.ravel()

    def nearest_(self, means: Tensor, *, fine: bool = True) -> Tensor:
        """Flat indices of the nearest fine points, or of the nearest nodes: [dim, ...] -> [...]. It overwrites."""
        count = self.fine_points if fine else self.points
        indices = means.new_empty(means.shape[1:], dtype=torch.int64)
        rows = max(1, SCRATCH_ENTRIES // (2 * indices[0].numel())) if means.is_cpu else len(indices)
        for block, result in zip(means.split(rows, 1), indices.split(rows), strict=True):
            flat = None  # exact in float32, as the planner keeps count^dim below 2²⁴
            for coordinate, low, high in zip(block, *self.box, strict=True):
                scale = (count - 1) / (high - low)
                cell = coordinate.mul_(scale).sub_(low * scale).round_().clamp_(0, count - 1)
                flat = cell if flat is None else cell.add_(flat, alpha=count)
            assert flat is not None
            result.copy_(flat)
        return indices

    def look_up(self, blurred: Tensor, means: Tensor) -> Tensor:
        """Multilinear interpolation on the fine grid: [dim, ...] -> [...]."""
        return interpolate(blurred[None, None], self.unit(means)[None]).view(means.shape[1:])

    def unit(self, states: Tensor) -> Tensor:
        """With the box mapped onto [−1, 1]: [dim, ...] -> [points, dim]."""
        # With coordinates as rows, since arithmetic along a short last axis is several times slower.
        return torch.addcmul(self._offset, states.reshape(self.dim, -1), self._scale).T


@functools.lru_cache(maxsize=4)
def _blur_matrix(low: float, high: float, points: int, fine_points: int, std: float) -> Array:
    """The MDPs of one id mostly have the same grid, and so share these."""
    centres, nodes = np.linspace(low, high, fine_points), np.linspace(low, high, points)
    parts = [
        expectation_weights(some, nodes, std).T.astype(np.float32)
        for some in np.split(centres, range(512, fine_points, 512))
    ]
    return np.ascontiguousarray(np.hstack(parts))


def expectation_weights(centres: Array, nodes: Array, std: float) -> Array:
    """The stochastic matrix from values at even nodes to the means of their interpolant under N(centre, std²)."""
    spacing = nodes[1] - nodes[0]
    std = max(std, 1e-6 * spacing)
    ramps = centres[:, None] - nodes  # will be E max(x − node, 0), which noise changes only near the node
    near = np.abs(ramps) < 8 * std
    z = ramps[near] / std
    np.maximum(ramps, 0, out=ramps)
    ramps[near] = std * (z * special.ndtr(z) + np.exp(-0.5 * z**2) / math.sqrt(2 * math.pi))
    passed = -np.diff(ramps, axis=1) / spacing  # the expected share of each cell that lies below x
    weights = -np.diff(passed, axis=1, prepend=1.0, append=0.0)
    return np.where(weights > 1e-10, weights, 0.0)


class StateSizes(NamedTuple):
    spacing: float
    """In units of the noise, which blurs whatever is finer, or of a tenth of the finest lengthscale."""
    most: int
    """Per axis, which holds a grid to some tens of thousands of nodes."""
    upsampling: int


class Effort(NamedTuple):
    """The lattices are per axis, by the number of actions, for actions that span two lengthscales."""

    backup_points: dict[int, int]
    search_points: dict[int, int]
    search_zooms: int
    zoom_points: int


# Each table is a trade of time against regret, with one entry per dimension.
STATES = {1: StateSizes(0.5, 801, 8), 2: StateSizes(1.5, 101, 4), 3: StateSizes(1.5, 33, 3)}
MOST_BACKUP_POINTS = {1: 65, 2: 17, 3: 7}
MOST_SEARCH_POINTS = {1: 256, 2: 64, 3: 28}
# Smooth dynamics are cheap to evaluate, so one wide zoom does.
SMOOTH = Effort({1: 33, 2: 13, 3: 5}, {1: 65, 2: 21, 3: 9}, search_zooms=1, zoom_points=7)
# Rough ones cost far more per pair, and leave far more to learn than a lattice loses.
ROUGH = Effort({1: 33, 2: 9, 3: 5}, {1: 65, 2: 11, 3: 7}, search_zooms=2, zoom_points=5)
# Extra controls multiply every lattice, so each is coarser and the zooms make up for it.
STEERED = Effort({1: 9, 2: 7, 3: 3}, {1: 33, 2: 11, 3: 5}, search_zooms=3, zoom_points=3)
STEERED_SPACING = {1: 0.5, 2: 1.75, 3: 1.75}
EXTRA_CONTROL_POINTS = {1: 9, 2: 5, 3: 3}


def planning_resolution(mdp: MDP, box: Box, *, state_points: int | None, action_points: int | None) -> Resolution:
    """For an agent, which plans every episode. The two counts replace those that the scales ask for."""
    ds, da = mdp.task.state_dim, mdp.task.action_dim
    states, effort = STATES[ds], SMOOTH if mdp.scales.smoothness == math.inf else ROUGH
    # With no derivative, the best action need not be near the best of a lattice.
    if (is_jagged := mdp.scales.smoothness < 1) and ds == 1:
        effort = effort._replace(backup_points=effort.backup_points | {1: MOST_BACKUP_POINTS[1]})
    if mdp.extra_controls:
        states, effort = states._replace(spacing=STEERED_SPACING[ds]), STEERED
    action_points = action_points or action_points_for(mdp, effort.backup_points[da], most=MOST_BACKUP_POINTS[da])
    return Resolution(
        state_points=state_points or state_points_for(mdp, box, states),
        action_points=action_points,
        backup_zooms=0,
        search_points=max(action_points, action_points_for(mdp, effort.search_points[da], most=MOST_SEARCH_POINTS[da])),
        search_starts=1,
        search_zooms=effort.search_zooms,
        zoom_points=effort.zoom_points,
        upsampling=states.upsampling,
        extra_control_points=EXTRA_CONTROL_POINTS[ds],
        searches_densely=is_jagged and da == 1,
        settled=0.02,
    )


def state_points_for(mdp: MDP, box: Box, sizes: StateSizes) -> int:
    unit = np.minimum(mdp.task.noise_std, mdp.scales.lengthscales[: mdp.task.state_dim] / 10)
    cells = float(np.max((box[1] - box[0]) / (sizes.spacing * np.maximum(unit, 1e-200))))
    return min(max(2 * round(cells / 2) + 1, FEWEST_STATE_POINTS), sizes.most)


def action_points_for(mdp: MDP, usual: int, *, most: int) -> int:
    """`usual` points for actions that span two lengthscales, and more for those that span more."""
    spans = (mdp.task.action_high - mdp.task.action_low) / mdp.scales.lengthscales[mdp.task.state_dim :]
    return min(2 * math.ceil((usual - 1) * max(1.0, spans.max() / 2) / 2) + 1, max(most, usual))
