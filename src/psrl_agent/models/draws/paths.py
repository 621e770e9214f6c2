"""Draws and means, which use what their kernels say of their smoothness to be evaluated at fewer points."""

import copy
import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import special
from scipy.interpolate import CubicSpline
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, Sum, product
from gp_mdp_envs.functions.kernel import Kernel
from psrl_agent.models.draws.chebyshev import Chebyshev
from psrl_agent.models.draws.expansion import TABLE_SLACK

MOST_NODES = 2**18
LONGEST_AXIS = {1: 1024, 2: 256, 3: 256}  # by the number of states: a real action costs a product over all their nodes
MOST_STATES = 3  # with more, a polynomial has so many terms that the path itself is quicker
MOST_ACTIONS = 640  # at which a path is evaluated for one real state, before a search is quicker
ACTION_SLACK = 2


class Path(Sum):
    """A draw from a GP with these kernels, or its mean. Stand-ins for it may be off by about `tolerance`."""

    def __init__(self, terms: Sequence[Function], kernels: Sequence[Kernel], *, tolerance: float) -> None:
        super().__init__(terms)
        self._kernels, self._tolerance = tuple(kernels), tolerance
        self._lattice: tuple[Sequence[Tensor], list[Tensor], list[Tensor | None]] | None = None

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        """Along axes where a spline does well enough, only every other node is evaluated."""
        splines = [
            _spline_from_every_other(
                self._kernels, i, self.input_dim, tuple(axis.tolist()), TABLE_SLACK * self._tolerance
            )
            for i, axis in enumerate(state_axes)
        ]
        if all(spline is None for spline in splines):
            return super().tabulate_axes(state_axes, actions)
        axes = [axis if spline is None else axis[::2] for axis, spline in zip(state_axes, splines, strict=True)]
        values = super().tabulate_axes(axes, actions).transpose(0, 1)
        for axis, spline in zip(axes, splines, strict=True):  # each step moves the leading axis to the end
            values = values.reshape(len(axis), -1).T
            values = values if spline is None else values @ spline.to(values).T
        return values.reshape(self.output_dim, len(actions), -1).mT

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        """A cheap path is evaluated at a few actions only, if a spline from those does well enough."""
        if not self.is_cheap:
            return self.tabulate(action_axes[0].new_tensor(states), product(action_axes)).cpu().numpy()
        if self._lattice is None or self._lattice[0] is not action_axes:  # a policy asks about one lattice
            given, like = tuple(tuple(axis.tolist()) for axis in action_axes), action_axes[0]
            found = _fewer_actions(self._kernels, self.input_dim, given, self._tolerance, like.dtype, like.device)
            self._lattice = action_axes, *found
        _, axes, splines = self._lattice
        values, count = torch.from_numpy(super().over_actions(states, axes)), self.output_dim * len(states)
        for axis, spline in zip(axes, splines, strict=True):  # each step moves the leading action axis to the end
            values = values.reshape(count, len(axis), -1).mT
            values = values if spline is None else values.reshape(-1, len(axis)) @ spline.to(values)
        return values.numpy().reshape(self.output_dim, len(states), -1)

    def along_actions(self, widths: Array) -> Function:
        columns = enumerate(widths.tolist(), self.input_dim - len(widths))
        nodes = [_spline_nodes(self._kernels, i, self.input_dim, width, self._tolerance) for i, width in columns]
        path = copy.copy(self)
        path.is_cheap = math.prod(nodes) <= MOST_ACTIONS
        return path

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        if state_dim > MOST_STATES:
            return self
        if any(kernel.family not in ("rbf", "linear") for kernel in self._kernels):
            return self.along_actions((high - low)[state_dim:])
        counts = np.full(self.input_dim, 4)
        for kernel in self._kernels:
            if kernel.stationary:
                spans = (high - low) / 2 / kernel.lengthscales(self.input_dim)
                counts = np.maximum(counts, [_rbf_nodes(s, self._tolerance / kernel.signal_std) for s in spans])
        if math.prod(counts.tolist()) > MOST_NODES or counts.max() > LONGEST_AXIS[max(1, state_dim)]:
            return self
        interpolant = Chebyshev(self, low, high, counts.tolist(), state_dim=state_dim)
        # Data that the prior did not expect can make a path rougher than the prior says.
        return interpolant if interpolant.last_coefficients() < 10 * self._tolerance else self


@functools.lru_cache(maxsize=256)
def _rbf_nodes(half_width: float, tolerance: float) -> int:
    """Over ±half_width lengthscales, a draw's n-th Chebyshev coefficient has variance about 2·ive(n, width²)."""
    highest = 2 * LONGEST_AXIS[1]
    omitted = np.cumsum(2 * special.ive(np.arange(highest, 0, -1), half_width**2))[::-1]
    return 1 + int(np.sum(omitted > tolerance**2)) if half_width < highest / 4 else highest


@functools.lru_cache(maxsize=128)
def _spline_from_every_other(
    kernels: tuple[Kernel, ...], column: int, input_dim: int, axis: tuple[float, ...], tolerance: float
) -> Tensor | None:
    """The matrix that fills in an axis from its even nodes, unless that misses a draw by more than `tolerance`."""
    nodes = np.array(axis)
    if len(nodes) % 2 == 0 or len(nodes) < 33 or not np.allclose(np.diff(nodes), nodes[1] - nodes[0], rtol=1e-2):
        return None
    spline, variance = _halving(kernels, column, input_dim, nodes)
    return spline if variance <= tolerance**2 else None


@functools.lru_cache(maxsize=128)
def _fewer_actions(
    kernels: tuple[Kernel, ...],
    input_dim: int,
    axes: tuple[tuple[float, ...], ...],
    tolerance: float,
    dtype: torch.dtype,
    device: torch.device,
) -> tuple[list[Tensor], list[Tensor | None]]:
    """Nodes along each action, and the splines from them to `axes`. Terms know the same nodes again by identity."""
    nodes, splines = [], list[Tensor | None]()
    for column, axis in enumerate(axes, input_dim - len(axes)):
        low, high = min(axis), max(axis)
        count = _spline_nodes(kernels, column, input_dim, high - low, tolerance)
        is_fewer = count < len(axis) and low < high
        nodes.append(
            (torch.linspace(low, high, count) if is_fewer else torch.tensor(axis, dtype=dtype)).to(device, dtype)
        )
        splines.append(_spline(low, high, count, axis) if is_fewer else None)
    return nodes, splines


@functools.lru_cache(maxsize=256)
def _spline_nodes(kernels: tuple[Kernel, ...], column: int, input_dim: int, width: float, tolerance: float) -> int:
    """The fewest from which a spline misses a draw by no more than actions allow, or else MOST_ACTIONS."""
    for count in (5, 7, 9, 11, 13, 17, 25, 33, 49, 65, 97, 129):
        if (
            _halving(kernels, column, input_dim, np.linspace(0, width, 2 * count - 1))[1]
            <= (ACTION_SLACK * tolerance) ** 2
        ):
            return count
    return MOST_ACTIONS


def _spline(low: float, high: float, count: int, axis: tuple[float, ...]) -> Tensor:
    return torch.from_numpy(CubicSpline(np.linspace(low, high, count), np.eye(count))(axis).T).float().contiguous()


def _halving(kernels: tuple[Kernel, ...], column: int, input_dim: int, nodes: Array) -> tuple[Tensor, float]:
    """The spline from the even nodes to all, and the mean square by which it misses a draw."""
    spline = torch.from_numpy(CubicSpline(nodes[::2], np.eye(len(nodes[::2])))(nodes))
    x = torch.zeros(len(nodes), input_dim, dtype=torch.float64)
    x[:, column] = torch.from_numpy(nodes)
    miss = torch.eye(len(nodes), dtype=torch.float64)
    miss[:, ::2] -= spline
    return spline, sum(float((miss @ kernel.covariance(x, x) * miss).sum(1).mean()) for kernel in kernels)
