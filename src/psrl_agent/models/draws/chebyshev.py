"""Polynomial interpolation of a very smooth function in a box."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Constants, Function, in_chunks, product


class Chebyshev(Function):
    """The polynomial that matches `exact` at a product of Chebyshev nodes. Outside the box it is `exact` itself."""

    is_cheap = True

    def __init__(self, exact: Function, low: Array, high: Array, counts: list[int], *, state_dim: int) -> None:
        self.input_dim, self.output_dim = exact.input_dim, exact.output_dim
        self._exact, self._counts, self._split = exact, counts, state_dim
        centre, radius = (low + high) / 2, (high - low) / 2
        axes = [
            torch.tensor(c + r * np.cos(_angles(n))).float() for c, r, n in zip(centre, radius, counts, strict=True)
        ]
        values = exact.tabulate_axes(axes[:state_dim], product(axes[state_dim:])).movedim(0, -1)
        for count in counts:  # each product moves the leading axis to the end
            values = values.reshape(count, -1).T @ _to_coefficients(count)
        self._coefficients = values.view(self.output_dim, *counts)
        by_state = self._coefficients.flatten(1, state_dim).flatten(2).transpose(0, 1).flatten(1)
        self._constants = Constants(centre, 1 / radius, np.arange(max(counts)), by_state)
        self._state_arrays = centre[:state_dim], 1 / radius[:state_dim], np.arange(max(counts)), by_state.numpy()[None]
        self._lattice: tuple[Sequence[Tensor], list[Array]] | None = None

    def last_coefficients(self) -> float:
        """The size of the highest-order terms, which is above that of the terms left out."""
        last = [self._coefficients.select(axis + 1, -1).flatten(1).norm(dim=1) for axis in range(self.input_dim)]
        return float(torch.stack(last).max()) / 2

    def evaluate(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return self._exact.evaluate(x)

        def compute(rows: Tensor) -> Tensor:
            bases, outside = self._bases(rows, 0)
            by_action = self._fix_states(_row_products(bases[: self._split]))
            values = (by_action * _row_products(bases[self._split :])[:, None]).sum(-1)
            if outside.any():
                values[outside] = self._exact.evaluate(rows[outside])
            return values

        return in_chunks(compute, x, width=math.prod(self._counts[: self._split]) // 4)

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        if self._lattice is None or self._lattice[0] is not action_axes:  # a policy asks about one lattice
            bases = [self._bases(axis[:, None], self._split + i)[0][0].T for i, axis in enumerate(action_axes)]
            self._lattice = action_axes, [basis.cpu().contiguous().numpy() for basis in bases]
        centre, scale, orders, values = self._state_arrays
        unit, count = (states - centre) * scale, len(states)
        outside = (np.abs(unit) > 1).any(1) if np.vdot(unit, unit) > 1 else None
        angles = np.arccos(unit if outside is None else unit.clip(-1, 1))
        polynomials = np.cos(angles[..., None] * orders).astype(np.float32)
        for i, terms in enumerate(self._counts[: self._split]):
            values = polynomials[:, i, None, :terms] @ values.reshape(len(values), terms, -1)
        for basis in self._lattice[1]:  # each product moves the leading action axis to the end
            values = values.reshape(count * self.output_dim, len(basis), -1).mT.reshape(-1, len(basis)).dot(basis)
        table = values.reshape(count, self.output_dim, -1).swapaxes(0, 1)
        if outside is not None and outside.any():
            table[:, outside] = self._exact.over_actions(states[outside], action_axes)
        return table

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        action_basis = _row_products(self._bases(actions, self._split)[0])
        values = self._constants.like(actions)[-1].view(-1, action_basis.shape[1]) @ action_basis.T
        for i, axis in enumerate(state_axes):  # each product moves the leading axis to the end
            (basis,), outside = self._bases(axis[:, None], i)
            if outside.any():
                return self._exact.tabulate_axes(state_axes, actions)
            values = values.reshape(self._counts[i], -1).T @ basis.T
        # Laid out with states running fastest, which is how backups read it.
        return values.view(self.output_dim, len(actions), -1).mT

    def _fix_states(self, state_basis: Tensor) -> Tensor:
        """The coefficients that are left over actions: [n, state terms] -> [n, output_dim, action terms]."""
        return (state_basis @ self._constants.like(state_basis)[-1]).view(len(state_basis), self.output_dim, -1)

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
