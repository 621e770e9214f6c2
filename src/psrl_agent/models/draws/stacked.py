"""One function made of several, each with some of the outputs."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import Constants, Function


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
