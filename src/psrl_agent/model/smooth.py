"""Very smooth functions, evaluated at a few nodes and interpolated everywhere else in a box."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Constants, Function, Sum, in_chunks, product
from gp_mdp_envs.kernels import Kernel

MOST_NODES = 2**18


class Path(Sum):
    """A draw from a GP with these kernels, or its mean. Stand-ins for it may be off by about `tolerance`."""

    def __init__(self, terms: Sequence[Function], kernels: Sequence[Kernel], *, tolerance: float) -> None:
        super().__init__(terms)
        self._kernels, self._tolerance = kernels, tolerance

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        if any(kernel.family not in ("rbf", "linear") for kernel in self._kernels):
            return self
        counts = np.full(self.input_dim, 4)
        for kernel in self._kernels:
            if kernel.stationary:
                spans = (high - low) / 2 / kernel.lengthscales(self.input_dim)
                counts = np.maximum(counts, [_rbf_nodes(s, self._tolerance / kernel.signal_std) for s in spans])
        if math.prod(counts.tolist()) > MOST_NODES or counts.max() > 256:
            return self
        interpolant = Chebyshev(self, low, high, counts.tolist(), state_dim=state_dim)
        # Data that the prior did not expect can make a path rougher than the prior says.
        return interpolant if interpolant.last_coefficients() < 10 * self._tolerance else self


@functools.lru_cache(maxsize=256)
def _rbf_nodes(half_width: float, tolerance: float) -> int:
    """Over ±half_width lengthscales, a draw's n-th Chebyshev coefficient has variance about 2·ive(n, width²)."""
    omitted = np.cumsum(2 * special.ive(np.arange(300, 0, -1), half_width**2))[::-1]
    return 1 + int(np.sum(omitted > tolerance**2)) if half_width < 100 else 300


class Chebyshev(Function):
    """The polynomial that matches `exact` at a product of Chebyshev nodes. Outside the box it is `exact` itself."""

    def __init__(self, exact: Function, low: Array, high: Array, counts: list[int], *, state_dim: int) -> None:
        self.input_dim, self.output_dim = exact.input_dim, exact.output_dim
        self._exact, self._counts, self._split = exact, counts, state_dim
        centre, radius = (low + high) / 2, (high - low) / 2
        axes = [torch.tensor(c + r * np.cos(_angles(n))).float() for c, r, n in zip(centre, radius, counts, strict=True)]
        values = exact.tabulate_axes(axes[:state_dim], product(axes[state_dim:])).movedim(0, -1)
        for count in counts:  # each product moves the leading axis to the end
            values = values.reshape(count, -1).T @ _to_coefficients(count)
        self._coefficients = values.view(self.output_dim, *counts)
        by_state = self._coefficients.flatten(1, state_dim).flatten(2).transpose(0, 1).flatten(1)
        self._constants = Constants(centre, 1 / radius, np.arange(max(counts)), by_state)
        self._lattice: tuple[Tensor, Tensor] | None = None

    def last_coefficients(self) -> float:
        """The size of the highest-order terms, which is above that of the terms left out."""
        last = [self._coefficients.select(axis + 1, -1).flatten(1).norm(dim=1) for axis in range(self.input_dim)]
        return float(torch.stack(last).max()) / 2

    def evaluate(self, x: Tensor) -> Tensor:
        def compute(rows: Tensor) -> Tensor:
            bases, outside = self._bases(rows, 0)
            by_action = self._fix_states(_row_products(bases[: self._split]))
            values = (by_action * _row_products(bases[self._split :])[:, None]).sum(-1)
            if outside.any():
                values[outside] = self._exact.evaluate(rows[outside])
            return values

        return in_chunks(compute, x, width=math.prod(self._counts[: self._split]) // 4)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        bases, outside = self._bases(states, 0)
        table = (self._fix_states(_row_products(bases)) @ self._action_basis(actions)).transpose(0, 1)
        if outside.any():
            table[:, outside] = self._exact.tabulate(states[outside], actions)
        return table

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        values = self._constants.like(actions)[-1]
        for i, axis in enumerate(state_axes):
            (basis,), outside = self._bases(axis[:, None], i)
            if outside.any():
                return self.tabulate(product(state_axes), actions)
            values = values.reshape(self._counts[i], -1).T @ basis.T
        action_basis = self._action_basis(actions)
        return values.view(self.output_dim, len(action_basis), -1).mT @ action_basis

    def _fix_states(self, state_basis: Tensor) -> Tensor:
        """The coefficients that are left over actions: [n, state terms] -> [n, output_dim, action terms]."""
        return (state_basis @ self._constants.like(state_basis)[-1]).view(len(state_basis), self.output_dim, -1)

    def _action_basis(self, actions: Tensor) -> Tensor:
        if self._lattice is None or self._lattice[0] is not actions:  # a policy asks about one lattice
            self._lattice = actions, _row_products(self._bases(actions, self._split)[0]).T
        return self._lattice[1]

    def _bases(self, x: Tensor, first: int) -> tuple[list[Tensor], Tensor]:
        """The polynomials at each column of x, which are inputs `first` onwards; and the rows outside the box."""
        centre, scale, orders, _ = self._constants.like(x)
        columns = slice(first, first + x.shape[1])
        unit = (x - centre[columns]).mul_(scale[columns])
        outside = unit.abs().amax(-1) > 1 + 1e-5
        polynomials = (unit.clamp_(-1, 1).acos_()[..., None] * orders).cos_()
        return [polynomials[:, i, :count] for i, count in enumerate(self._counts[columns])], outside


def _angles(count: int) -> Array:
    return np.pi * (np.arange(count) + 0.5) / count


@functools.cache
def _to_coefficients(count: int) -> Tensor:
    transform = np.cos(np.outer(_angles(count), np.arange(count))) * 2 / count
    transform[:, 0] /= 2
    return torch.from_numpy(transform).float()


def _row_products(factors: Sequence[Tensor]) -> Tensor:
    """The Kronecker product of each row: [n, a], [n, b], ... -> [n, a·b·...]."""
    return functools.reduce(lambda a, b: (a[:, :, None] * b[:, None]).flatten(1), factors)
