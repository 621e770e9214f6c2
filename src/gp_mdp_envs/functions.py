"""Deterministic batched functions. True dynamics, a posterior draw and the posterior mean are all one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array

# Entries in a scratch matrix: small enough to stay in the processor's cache between passes.
SCRATCH_ENTRIES = 2**17

# Once glibc has freed a block this large, it keeps smaller ones for reuse. Until then it hands every table back to
# the system, and page faults take up to a quarter of a planner's time. The block's pages are never touched.
np.empty(2**25 - 2**16, dtype=np.uint8)


class Function(ABC):
    """A map from R^input_dim to R^output_dim.

    Calling it takes and returns NumPy arrays in float64. Planners use `evaluate` and `tabulate`, whose
    results have the dtype and device of their arguments.
    """

    input_dim: int
    output_dim: int
    is_cheap = False
    """True if `over_actions` on thousands of actions is quicker than several small evaluations."""

    def __call__(self, x: Any) -> Array:
        """[..., input_dim] -> [..., output_dim]."""
        points = checks.vectors("x", x, self.input_dim)
        values = self.evaluate(torch.from_numpy(points.reshape(-1, self.input_dim)))
        return values.numpy().reshape(*points.shape[:-1], self.output_dim)

    @abstractmethod
    def evaluate(self, x: Tensor) -> Tensor:
        """[n, input_dim] -> [n, output_dim]."""

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        """Values at every pair: [S, ds], [A, da] -> [output_dim, S, A]."""
        values = self.evaluate(all_pairs(states, actions))
        return values.T.reshape(self.output_dim, len(states), len(actions))

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        """`tabulate` with the product of `state_axes` as the states."""
        return self.tabulate(product(state_axes), actions)

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        """`tabulate` with the product of `action_axes` as the actions.

        It is in NumPy because an agent asks about one state at a time, where torch's overhead is most of the work.
        """
        return self.tabulate(action_axes[0].new_tensor(states), product(action_axes)).cpu().numpy()

    def at_point(self, x: Array) -> Array:
        """The value at one checked point, with as little overhead as possible."""
        return self.evaluate(torch.from_numpy(x[None]))[0].numpy()

    def within(self, low: Array, high: Array, *, state_dim: int) -> "Function":
        """A stand-in that may be cheaper inside a box, for callers about to evaluate it there many times."""
        return self


class Constants:
    """Tensors kept in float64, with a copy for each dtype and device that has been asked for."""

    def __init__(self, *values: Tensor | Array) -> None:
        self.originals = tuple(torch.as_tensor(value, dtype=torch.float64).contiguous() for value in values)
        self._copies: dict[tuple[torch.dtype, torch.device], tuple[Tensor, ...]] = {}

    def like(self, x: Tensor) -> tuple[Tensor, ...]:
        key = x.dtype, x.device
        if key not in self._copies:
            self._copies[key] = tuple(value.to(x) for value in self.originals)
        return self._copies[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Constants, tuple(value.cpu().numpy() for value in self.originals)


class Affine(Function):
    """x · matrix + offset."""

    def __init__(self, matrix: Array, offset: Array | float = 0.0) -> None:
        self.input_dim, self.output_dim = matrix.shape
        self._constants = Constants(matrix, np.full(self.output_dim, offset))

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
        return self._total(lambda term: term.evaluate(x))

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._total(lambda term: term.tabulate(states, actions))

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        return self._total(lambda term: term.tabulate_axes(state_axes, actions))

    def at_point(self, x: Array) -> Array:
        return self._total(lambda term: term.at_point(x))

    def _total(self, values_of: Callable[[Function], Any]) -> Any:
        total = values_of(self.terms[0])
        for term in self.terms[1:]:
            total += values_of(term)
        return total


def product(axes: Sequence[Tensor]) -> Tensor:
    """All points of a product grid, [Π len(axis), len(axes)], with the last axis running fastest."""
    return torch.cartesian_prod(*axes).reshape(-1, len(axes))


def all_pairs(states: Tensor, actions: Tensor) -> Tensor:
    """[S, ds], [A, da] -> [S·A, ds + da]."""
    return torch.cat([states.repeat_interleave(len(actions), 0), actions.repeat(len(states), 1)], -1)


def in_chunks(compute: Callable[[Tensor], Tensor], x: Tensor, *, width: int, dim: int = 0) -> Tensor:
    """`compute(x)`, a few rows at a time, given that each row needs `width` entries of scratch space."""
    budget = SCRATCH_ENTRIES if x.device.type == "cpu" else 2**26
    rows = max(16, budget // max(1, width))
    return compute(x) if len(x) <= rows else torch.cat([compute(chunk) for chunk in x.split(rows)], dim)
