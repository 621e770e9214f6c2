"""Functions made of others: a draw drawn in towards the mean, the optimistic ones, and outputs side by side."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import Constants, Function
from gp_mdp_envs.functions.blocks import Blockwise

Table = TypeVar("Table", Tensor, Array)


class Blendable(ABC):
    """A kind of function that has a quicker way than `Shrunk`."""

    @abstractmethod
    def towards(self, mean: Self, share: float) -> Function:
        """mean + share · (self − mean)."""


def shrunk(draw: Function, mean: Function, share: float) -> Function:
    """mean + share · (draw − mean)."""
    if share in (0, 1):
        return draw if share else mean
    if isinstance(draw, Blockwise) and isinstance(mean, Blockwise):
        return Blockwise([shrunk(*parts, share) for parts in zip(draw.parts, mean.parts, strict=True)])
    if isinstance(draw, Blendable) and isinstance(mean, type(draw)):
        return draw.towards(mean, share)
    return Shrunk(draw, mean, share)


class Shrunk(Function):
    def __init__(self, draw: Function, mean: Function, share: float) -> None:
        self.input_dim, self.output_dim = draw.input_dim, draw.output_dim
        self.is_cheap = draw.is_cheap and mean.is_cheap
        self._parts, self._share = (draw, mean), share

    def evaluate(self, x: Tensor) -> Tensor:
        return self._mixed(*(part.evaluate(x) for part in self._parts))

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._mixed(*(part.tabulate(states, actions) for part in self._parts))

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        return self._mixed(*(part.tabulate_axes(state_axes, actions) for part in self._parts))

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        return self._mixed(*(part.over_actions(states, action_axes) for part in self._parts))

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        draw, mean = (part.within(low, high, state_dim=state_dim) for part in self._parts)
        return Shrunk(draw, mean, self._share)

    def _mixed(self, draw: Table, mean: Table) -> Table:
        return mean + self._share * (draw - mean)


class UpperBound(Function):
    """μ(x) + β·σ(x)."""

    def __init__(self, mean: Function, std: Function, *, beta: float) -> None:
        self.input_dim, self.output_dim = mean.input_dim, mean.output_dim
        self._mean, self._std, self._beta = mean, std, beta

    def evaluate(self, x: Tensor) -> Tensor:
        return self._mean.evaluate(x) + self._beta * self._std.evaluate(x)


class OptimisticDynamics(Function):
    """The next mean as a function of (s, a, η), where the planner chooses η in [−1, 1]^ds.

    ball  μ + β·‖σ‖₂·η, with η pulled into the unit ball
    box   μ_i + β·σ_i·η_i
    """

    def __init__(self, mean: Function, std: Function, *, beta: float, region: str) -> None:
        self.input_dim, self.output_dim = mean.input_dim + mean.output_dim, mean.output_dim
        self._mean, self._std, self._beta, self._region = mean, std, beta, region

    def evaluate(self, x: Tensor) -> Tensor:
        return self._steered(x, lambda function, inputs: function.evaluate(inputs).T[:, None])[:, 0].T

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._steered(actions, lambda function, real: function.tabulate(states, real))

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        return self._steered(actions, lambda function, real: function.tabulate_axes(state_axes, real))

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        real = self._mean.input_dim
        mean = self._mean.within(low[:real], high[:real], state_dim=state_dim)
        return OptimisticDynamics(mean, self._std, beta=self._beta, region=self._region)

    def _steered(self, rows: Tensor, table_of: Callable[[Function, Tensor], Tensor]) -> Tensor:
        """`rows` end in η, and `table_of` gives [ds, S, rows] for the rest of them."""
        real, eta = rows[:, : -self.output_dim], rows[:, -self.output_dim :]
        # On a lattice, runs of rows differ only in η: the posterior is asked once per run.
        starts_run = torch.ones(len(rows), dtype=torch.bool, device=rows.device)
        if not rows.requires_grad:  # each row has a gradient of its own
            starts_run[1:] = (real[1:] != real[:-1]).any(-1)
        run = starts_run.cumsum(0) - 1
        mean, width = table_of(self._mean, real[starts_run]), self._beta * table_of(self._std, real[starts_run])
        if self._region == "ball":
            width, eta = width.square().sum(0, keepdim=True).sqrt(), eta / eta.norm(dim=1, keepdim=True).clamp(min=1)
        return mean[..., run].addcmul_(width[..., run], eta.T[:, None])


class Stacked(Function):
    """`baseline` plus the columns side by side, clipped to a box."""

    def __init__(self, columns: Sequence[Function], baseline: Function, box: Box | None = None) -> None:
        box = box or (np.full(baseline.output_dim, -np.inf), np.full(baseline.output_dim, np.inf))
        self.input_dim, self.output_dim = baseline.input_dim, baseline.output_dim
        self._columns, self._baseline, self._box, self._bounds = columns, baseline, box, Constants(*box)
        self.is_cheap = all(column.is_cheap for column in columns)

    def evaluate(self, x: Tensor) -> Tensor:
        values = torch.cat([column.evaluate(x) for column in self._columns], 1)
        return values.add_(self._baseline.evaluate(x)).clamp_(*self._bounds.like(x))

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._table(lambda function: function.tabulate(states, actions))

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        return self._table(lambda function: function.tabulate_axes(state_axes, actions))

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        return self._table(lambda function: torch.from_numpy(function.over_actions(states, action_axes))).numpy()

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        columns = [column.within(low, high, state_dim=state_dim) for column in self._columns]
        return Stacked(columns, self._baseline, self._box)

    def _table(self, table_of: Callable[[Function], Tensor]) -> Tensor:
        table = torch.cat([table_of(column) for column in self._columns]).add_(table_of(self._baseline))
        return table.clamp_(*(bound[:, None, None] for bound in self._bounds.like(table)))
