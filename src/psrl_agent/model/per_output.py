"""A posterior in which each output has a GP of its own."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Affine, Constants, Function
from psrl_agent.model.posterior import Posterior


@dataclass(frozen=True)
class PerOutputPosterior(Posterior):
    """target_i = baseline_i(x) + a draw from `parts[i]`, held within `box`.

    A transition that ends on the box's edge was cut short there. It is a kink that no smooth GP can fit and that
    the box already explains, so the GPs do not see it.
    """

    parts: tuple[Posterior, ...]
    baseline: Affine
    box: tuple[Array, Array]
    x: Array
    y: Array

    @property
    def inputs(self) -> Array:
        return self.x.copy()

    @property
    def targets(self) -> Array:
        return self.y.copy()

    @property
    def information_gain(self) -> float:
        return float(np.mean([part.information_gain for part in self.parts]))

    def conditioned(self, inputs: Array, targets: Array) -> "PerOutputPosterior":
        free = inside(targets, self.box)
        residuals = (targets - self.baseline(inputs))[free]
        return dataclasses.replace(
            self,
            parts=tuple(part.conditioned(inputs[free], residuals[:, [i]]) for i, part in enumerate(self.parts)),
            x=np.concatenate([self.x, inputs]),
            y=np.concatenate([self.y, targets]),
        )

    def draw(self, rng: np.random.Generator) -> Function:
        return Stacked([part.draw(rng) for part in self.parts], self.baseline, self.box)

    def mean_function(self) -> Function:
        return Stacked([part.mean_function() for part in self.parts], self.baseline, self.box)

    def std_function(self) -> Function:
        zero, unbounded = Affine(np.zeros((self.x.shape[1], len(self.parts)))), np.full(len(self.parts), np.inf)
        return Stacked([part.std_function() for part in self.parts], zero, (-unbounded, unbounded))


def inside(targets: Array, box: tuple[Array, Array]) -> Array:
    return np.asarray(~on_edge(targets, box).any(1))


def on_edge(targets: Array, box: tuple[Array, Array]) -> Array:
    # Compared in float32, in which most spaces state their bounds.
    low, high = (bound.astype(np.float32) for bound in box)
    return (targets.astype(np.float32) == low) | (targets.astype(np.float32) == high)


class Stacked(Function):
    """`baseline` plus one function for each output, clipped to a box."""

    def __init__(self, columns: Sequence[Function], baseline: Function, box: tuple[Array, Array]) -> None:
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
