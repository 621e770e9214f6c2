"""Deterministic batched functions. True dynamics, a posterior draw and the posterior mean are all one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import grid_sample

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array

# Entries in a scratch matrix: small enough to stay in the processor's cache between passes.
SCRATCH_ENTRIES = 2**17
MOST_PAIRS = 2**14  # that `evaluate` is given at once when a table is made from it


class Function(ABC):
    """A map from R^input_dim to R^output_dim.

    A subclass sets the two sizes and defines `evaluate`. The other methods are shortcuts that planners take where a
    subclass has them; they carry no gradients, and their results are the caller's to overwrite.
    """

    input_dim: int
    output_dim: int
    is_cheap = False
    """True if `over_actions` on thousands of actions is quicker than several small evaluations."""

    def __call__(self, x: ArrayLike) -> Array:
        """[..., input_dim] -> [..., output_dim], in NumPy and float64."""
        points = checks.vectors("x", x, self.input_dim)
        values = self.evaluate(torch.from_numpy(points.reshape(-1, self.input_dim)))
        return values.detach().numpy().reshape(*points.shape[:-1], self.output_dim)

    @abstractmethod
    def evaluate(self, x: Tensor) -> Tensor:
        """The values, [n, output_dim], in x's dtype and with gradients if x requires them.

        Args:
            x: [n, input_dim].
        """

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        """Values at every pair: [S, ds], [A, da] -> [output_dim, S, A]."""
        parts = [self.evaluate(all_pairs(rows, actions)).T for rows in states.split(MOST_PAIRS // len(actions) + 1)]
        return torch.cat(parts, 1).view(self.output_dim, len(states), len(actions))

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        """`tabulate` with the product of `state_axes` as the states."""
        return self.tabulate(product(state_axes), actions)

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        """`tabulate` with the product of `action_axes` as the actions.

        It is in NumPy because an agent asks about one state at a time, where torch's overhead is most of the work.
        """
        return self.tabulate(action_axes[0].new_tensor(states), product(action_axes)).cpu().numpy()

    def around(self, x: Tensor, offsets: Tensor) -> Tensor:
        """At each point, with each offset added to its last inputs: [n, input_dim], [m, d] -> [output_dim, n, m]."""
        moved = x[:, None] + torch.nn.functional.pad(offsets, (self.input_dim - offsets.shape[1], 0))
        return self.evaluate(moved.flatten(0, 1)).T.reshape(self.output_dim, len(x), len(offsets))

    def at_point(self, x: Array) -> Array:
        """The value at one checked point, with as little overhead as possible."""
        return self.evaluate(torch.from_numpy(x[None]))[0].numpy()

    def within(self, low: Array, high: Array, *, state_dim: int) -> "Function":
        """A stand-in that may be cheaper inside a box, for callers about to evaluate it there many times."""
        return self

    def along_actions(self, widths: Array) -> "Function":
        """The same for callers that will ask `over_actions` about a few states, with actions that span `widths`."""
        return self


class FromCallable(Function):
    """A user's map from a tensor [n, input_dim] to [n, output_dim], checked on every call."""

    def __init__(self, function: Callable[[Tensor], ArrayLike], *, input_dim: int, output_dim: int) -> None:
        self.input_dim, self.output_dim = input_dim, output_dim
        self._function = function
        self._dtypes: dict[torch.dtype, torch.dtype] = {}

    def evaluate(self, x: Tensor) -> Tensor:
        with torch.set_grad_enabled(x.requires_grad):
            values = torch.as_tensor(self._in_its_dtype(x)).to(x, copy=True)
        if values.shape != (len(x), self.output_dim):
            raise ValueError(
                f"a function of {self.input_dim} inputs must return shape (n, {self.output_dim}); "
                f"for n = {len(x)} it returned shape {tuple(values.shape)}"
            )
        return values

    def _in_its_dtype(self, x: Tensor) -> ArrayLike:
        """Planners ask in float32 and NumPy in float64, and torch multiplies only by weights of the same dtype."""
        if x.dtype not in self._dtypes:
            try:
                return self._function(x.clone())
            except RuntimeError:
                self._dtypes[x.dtype] = torch.float32 if x.dtype == torch.float64 else torch.float64
        return self._function(x.to(self._dtypes[x.dtype], copy=True))


def has_sizes(value: object) -> bool:
    """A user's function may be a plain callable, or of a subclass that sets none."""
    return isinstance(value, Function) and hasattr(value, "input_dim") and hasattr(value, "output_dim")


def as_function(value: object, *, input_dim: int, output_dim: int) -> Function:
    """`value`, or a Function made from it. One with sizes of its own may have more inputs than `input_dim`."""
    if not callable(value):
        raise TypeError(f"expected a Function, or a callable from tensors [n, {input_dim}], got {value!r}")
    if not isinstance(value, Function):
        return FromCallable(value, input_dim=input_dim, output_dim=output_dim)
    if not has_sizes(value):
        return FromCallable(value.evaluate, input_dim=input_dim, output_dim=output_dim)
    if value.input_dim < input_dim or value.output_dim != output_dim:
        raise ValueError(
            f"the task needs a function from {input_dim} inputs to {output_dim} outputs, "
            f"got one from {value.input_dim} to {value.output_dim}"
        )
    return value


class Constants:
    """Tensors kept in float64, with a copy for each dtype and device that has been asked for."""

    def __init__(self, *values: Tensor | Array) -> None:
        self.originals = tuple(torch.as_tensor(value, dtype=torch.float64).contiguous() for value in values)
        self._copies: dict[tuple[torch.dtype, torch.device], tuple[Tensor, ...]] = {}

    def like(self, x: Tensor) -> tuple[Tensor, ...]:
        key = x.dtype, x.device
        if key not in self._copies:
            with torch.inference_mode(False):  # or a copy made for a planner could never meet a gradient
                self._copies[key] = tuple(value.to(x, copy=value.is_inference()) for value in self.originals)
        return self._copies[key]

    def __reduce__(self) -> tuple[type["Constants"], tuple[Array, ...]]:
        return Constants, tuple(value.cpu().numpy() for value in self.originals)


class Affine(Function):
    """x · matrix + offset."""

    def __init__(self, matrix: Array, offset: Array | float = 0.0) -> None:
        (self.input_dim, self.output_dim), self.matrix = matrix.shape, matrix
        self.offset = np.full(self.output_dim, offset, dtype=float)
        self._constants = Constants(matrix, self.offset)

    def evaluate(self, x: Tensor) -> Tensor:
        matrix, offset = self._constants.like(x)
        return torch.addmm(offset, x, matrix)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        matrix, offset = self._constants.like(states)
        split = states.shape[1]
        return (states @ matrix[:split] + offset).T[:, :, None] + (actions @ matrix[split:]).T[:, None, :]


class Sum(Function):
    def __init__(self, terms: Sequence[Function]) -> None:
        self.terms = tuple(terms)
        self.input_dim, self.output_dim = terms[0].input_dim, terms[0].output_dim

    def evaluate(self, x: Tensor) -> Tensor:
        first, *rest = (term.evaluate(x) for term in self.terms)
        return sum(rest, first)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._total(lambda term: term.tabulate(states, actions))

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        return self._total(lambda term: term.tabulate_axes(state_axes, actions))

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        first, *rest = (term.over_actions(states, action_axes) for term in self.terms)
        return sum(rest, first)

    def around(self, x: Tensor, offsets: Tensor) -> Tensor:
        return self._total(lambda term: term.around(x, offsets))

    def at_point(self, x: Array) -> Array:
        first, *rest = (term.at_point(x) for term in self.terms)
        return sum(rest, first)

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        return self._of_stand_ins([term.within(low, high, state_dim=state_dim) for term in self.terms])

    def along_actions(self, widths: Array) -> Function:
        return self._of_stand_ins([term.along_actions(widths) for term in self.terms])

    @staticmethod
    def _of_stand_ins(terms: Sequence[Function]) -> Function:
        whole = Sum(terms)
        whole.is_cheap = terms[0].is_cheap  # the later terms are means, which cost little
        return whole

    def _total(self, table_of: Callable[[Function], Tensor]) -> Tensor:
        first, *rest = map(table_of, self.terms)
        return sum(rest, first)


def product(axes: Sequence[Tensor]) -> Tensor:
    """All points of a product grid, [Π len(axis), len(axes)], with the last axis running fastest."""
    return torch.cartesian_prod(*axes).reshape(-1, len(axes))


def all_pairs(states: Tensor, actions: Tensor) -> Tensor:
    """[S, ds], [A, da] -> [S·A, ds + da]."""
    return torch.cat([states.repeat_interleave(len(actions), 0), actions.repeat(len(states), 1)], -1)


def interpolate(tables: Tensor, unit: Tensor) -> Tensor:
    """Tables [n, channels, *axes] that span [−1, 1]^d, at points [n, m, d] -> [n, channels, m]. d ≤ 3."""
    # Torch needs two axes or three, and takes the first coordinate for the last of them.
    if unit.shape[-1] == 3:
        tables, unit = tables.transpose(2, 4), unit[:, None, None]
    elif unit.shape[-1] == 2:
        tables, unit = tables.mT, unit[:, None]
    else:
        tables, unit = tables[:, :, None], unit[:, None].expand(-1, -1, -1, 2)
    return grid_sample(tables, unit, padding_mode="border", align_corners=True).flatten(2)


def in_chunks(compute: Callable[[Tensor], Tensor], x: Tensor, *, width: int, dim: int = 0) -> Tensor:
    """`compute(x)`, a few rows at a time, given that each row needs `width` entries of scratch space."""
    budget = SCRATCH_ENTRIES if x.device.type == "cpu" else 2**26
    rows = max(16, budget // max(1, width))
    part = compute(x if len(x) <= rows else x[:rows])
    if len(x) <= rows:
        return part
    whole = part.new_empty(*part.shape[:dim], len(x), *part.shape[dim + 1 :])
    for first in range(0, len(x), rows):
        part = compute(x[first : first + rows]) if first else part
        whole.narrow(dim, first, part.shape[dim]).copy_(part)
    return whole
