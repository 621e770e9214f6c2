"""Functions whose outputs each depend on a few of the inputs; and functions seen in other coordinates."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Function, product

MOST_TABULATED = 4  # inputs. With more, planners ask about scattered points, where stand-ins for tables are slow


class Factor(NamedTuple):
    """It adds `weight` times its function of the columns `inputs` of x, which are in order, to the `outputs`."""

    function: Function
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    weight: float = 1.0


class Factored(Function):
    """An affine `baseline` plus factors. A table over states and actions asks each factor about its own only."""

    def __init__(self, factors: Sequence[Factor], baseline: Affine) -> None:
        self.input_dim, self.output_dim = baseline.input_dim, baseline.output_dim
        self.factors, self.baseline = tuple(factors), baseline
        self.is_cheap = all(factor.function.is_cheap or max(factor.inputs) < self.output_dim for factor in factors)

    @property
    def dependence(self) -> Array:
        """[outputs, inputs]: whether each output may depend on each input."""
        depends = self.baseline.matrix.T != 0
        for factor in self.factors:
            depends[np.ix_(factor.outputs, factor.inputs)] = True
        return np.asarray(depends)

    def part(self, inputs: Sequence[int], outputs: Sequence[int], reference: Array) -> "Factored":
        """Some outputs as a function of some inputs. Any others are held at their values in the row `reference`."""
        matrix, held = self.baseline.matrix[:, outputs], np.where(np.isin(range(self.input_dim), inputs), 0, reference)
        factors, offset = [], self.baseline.offset[[*outputs]] + held @ matrix
        for function, own, of_factor, weight in self.factors:
            if of_factor[0] not in outputs:
                continue
            rows, is_free = tuple(map(outputs.index, of_factor)), np.isin(own, inputs)
            if not is_free.any():
                offset[[*rows]] += weight * function.at_point(reference[[*own]])
                continue
            if not is_free.all():
                function = Held(function, is_free, reference[[*own]], state_dim=sum(i < self.output_dim for i in own))
            factors.append(Factor(function, tuple(inputs.index(i) for i in own if i in inputs), rows, weight))
        return Factored(factors, Affine(matrix[[*inputs]], offset))

    def evaluate(self, x: Tensor) -> Tensor:
        values = self.baseline.evaluate(x)
        for function, inputs, outputs, weight in self.factors:
            values[:, outputs] += weight * function.evaluate(x[:, inputs])
        return values

    def at_point(self, x: Array) -> Array:
        values = x @ self.baseline.matrix + self.baseline.offset
        for function, inputs, outputs, weight in self.factors:
            values[[*outputs]] += weight * function.at_point(x[[*inputs]])
        return np.asarray(values)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        def table_of(function: Function, of_states: list[int], of_actions: list[int]) -> Tensor:
            return _table(function, states[:, of_states], actions[:, of_actions])

        return self._total(self.baseline.tabulate(states, actions), states.shape[1], table_of)

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        def table_of(function: Function, of_states: list[int], of_actions: list[int]) -> Tensor:
            axes, own = [state_axes[i] for i in of_states], actions[:, of_actions]
            if axes and of_actions:
                table = function.tabulate_axes(axes, own)
            else:
                table = _table(function, product(axes) if axes else own[:1, :0], own)
            counts = [len(axis) if i in of_states else 1 for i, axis in enumerate(state_axes)]
            return table.reshape(len(table), *counts, -1)

        baseline = self.baseline.tabulate(product(state_axes), actions).unflatten(1, list(map(len, state_axes)))
        return self._total(baseline, len(state_axes), table_of).flatten(1, -2)

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        rows, actions = action_axes[0].new_tensor(states), product(action_axes)

        def table_of(function: Function, of_states: list[int], of_actions: list[int]) -> Tensor:
            if not (of_states and of_actions):
                return _table(function, rows[:, of_states], actions[:, of_actions])
            has_all = len(of_actions) == len(action_axes)  # functions know a lattice again by its identity
            table = function.over_actions(
                states[:, of_states], action_axes if has_all else [action_axes[i] for i in of_actions]
            )
            counts = [len(axis) if i in of_actions else 1 for i, axis in enumerate(action_axes)]
            table = table.reshape(*table.shape[:2], *counts)
            return rows.new_tensor(table).expand(-1, -1, *map(len, action_axes)).flatten(2)

        return self._total(self.baseline.tabulate(rows, actions), states.shape[1], table_of).cpu().numpy()

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        def stand_in(function: Function, inputs: list[int]) -> Function:
            states = sum(i < state_dim for i in inputs)
            has_both = 0 < states < len(inputs)
            return function.within(low[inputs], high[inputs], state_dim=states) if has_both else function

        return self._of_stand_ins(stand_in) if self.input_dim <= MOST_TABULATED else self

    def along_actions(self, widths: Array) -> Function:
        def stand_in(function: Function, inputs: list[int]) -> Function:
            return function.along_actions(widths[_split(inputs, self.input_dim - len(widths))[1]])

        return self._of_stand_ins(stand_in)

    def _of_stand_ins(self, stand_in: Callable[[Function, list[int]], Function]) -> "Factored":
        factors = [each._replace(function=stand_in(each.function, [*each.inputs])) for each in self.factors]
        return Factored(factors, self.baseline)

    def _total(
        self, table: Tensor, state_dim: int, table_of: Callable[[Function, list[int], list[int]], Tensor]
    ) -> Tensor:
        for function, inputs, outputs, weight in self.factors:
            for output, row in zip(outputs, table_of(function, *_split(inputs, state_dim)), strict=True):
                table[output].add_(row, alpha=weight)
        return table


def _split(inputs: Sequence[int], state_dim: int) -> tuple[list[int], list[int]]:
    """The numbers of the states, and of the actions."""
    return [i for i in inputs if i < state_dim], [i - state_dim for i in inputs if i >= state_dim]


def _table(function: Function, states: Tensor, actions: Tensor) -> Tensor:
    """[outputs, states, actions], with one row or column where there are no states or no actions."""
    if not actions.shape[1]:
        return function.evaluate(states).T[:, :, None]
    return function.tabulate(states, actions) if states.shape[1] else function.evaluate(actions).T[:, None]


class Held(Function):
    """A function of fewer inputs, with the others held at their `values`. Its first `state_dim` inputs are states."""

    def __init__(self, whole: Function, is_free: Array, values: Array, *, state_dim: int) -> None:
        self.input_dim, self.output_dim = int(is_free.sum()), whole.output_dim
        self._whole, self._is_free, self._values = whole, is_free, values
        self._states, self._actions = slice(state_dim), slice(state_dim, None)

    def evaluate(self, x: Tensor) -> Tensor:
        return self._whole.evaluate(self._filled(x, slice(None)))

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._whole.tabulate(self._filled(states, self._states), self._filled(actions, self._actions))

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        free, pairs = iter(state_axes), zip(self._is_free[self._states], self._values[self._states], strict=True)
        axes = [next(free) if is_free else actions.new_tensor([value]) for is_free, value in pairs]
        return self._whole.tabulate_axes(axes, self._filled(actions, self._actions))

    def _filled(self, free: Tensor, columns: slice) -> Tensor:
        rows = free.new_tensor(self._values[columns]).repeat(len(free), 1)
        rows[:, np.flatnonzero(self._is_free[columns])] = free
        return rows


class Rotated(Function):
    """Dynamics of states s, given those of the latent states s · `rotation`."""

    def __init__(self, latent: Function, rotation: Array) -> None:
        self.input_dim, self.output_dim = latent.input_dim, latent.output_dim
        matrix = np.eye(self.input_dim)
        matrix[: len(rotation), : len(rotation)] = rotation
        self._latent, self._there, self._back = latent, Affine(matrix), Affine(rotation.T)

    def evaluate(self, x: Tensor) -> Tensor:
        return self._back.evaluate(self._latent.evaluate(self._there.evaluate(x)))

    def at_point(self, x: Array) -> Array:
        return np.asarray(self._latent.at_point(x @ self._there.matrix) @ self._back.matrix)
