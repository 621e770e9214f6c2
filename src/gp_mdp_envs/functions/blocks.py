"""Functions made of independent blocks. x has the states block by block, and then the actions block by block."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Constants, Function, interpolate, product

TABLE_NODES = {2: (257, 65), 3: (65, 21)}  # along a state and an action, by a block's number of inputs
TABLE_ERROR = 0.005


def block_columns(blocks: int, *, state_dim: int, input_dim: int) -> Array:
    """The columns of x that each block reads, [blocks, input_dim / blocks]."""
    return np.hstack([part.reshape(blocks, -1) for part in np.split(np.arange(input_dim), [state_dim])])


class Blockwise(Function):
    """Each part gives its own block's next states."""

    def __init__(self, parts: Sequence[Function]) -> None:
        self.parts = tuple(parts)
        self.input_dim, self.output_dim = len(parts) * parts[0].input_dim, len(parts) * parts[0].output_dim
        self._columns = block_columns(len(parts), state_dim=self.output_dim, input_dim=self.input_dim)

    def evaluate(self, x: Tensor) -> Tensor:
        return torch.cat([_once_per_run(part, x[:, columns]) for part, columns in self._pairs()], 1)

    def at_point(self, x: Array) -> Array:
        return np.concatenate([part.at_point(x[columns]) for part, columns in self._pairs()])

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        if self._columns.shape[1] not in TABLE_NODES:
            return self
        tables = BlockTables(self, low[self._columns], high[self._columns], self._columns)
        return tables if tables.error() < TABLE_ERROR else self

    def _pairs(self) -> Iterable[tuple[Function, Array]]:
        return zip(self.parts, self._columns, strict=True)


class BlockTables(Function):
    """Small blocks, each interpolated in a table of its values in a box. Outside the box they are evaluated."""

    def __init__(self, exact: Blockwise, lows: Array, highs: Array, columns: Array) -> None:
        self.input_dim, self.output_dim, self._exact = exact.input_dim, exact.output_dim, exact
        states, tables = exact.parts[0].output_dim, []
        nodes = [TABLE_NODES[columns.shape[1]][i >= states] for i in range(columns.shape[1])]
        for part, low, high in zip(exact.parts, lows, highs, strict=True):
            axes = [torch.linspace(*ends, dtype=torch.float32) for ends in zip(low, high, nodes, strict=True)]
            table = part.within(low, high, state_dim=states).tabulate_axes(axes[:states], product(axes[states:]))
            tables.append(table.reshape(states, *nodes))
        # x · matrix + offset has each block's inputs side by side, in [−1, 1].
        matrix = np.eye(self.input_dim)[:, columns.ravel()] * (2 / (highs - lows)).ravel()
        self._constants = Constants(matrix, ((lows + highs) / (lows - highs)).ravel(), torch.stack(tables))
        self._probes = np.random.default_rng(0).uniform(lows.ravel(), highs.ravel(), (200, self.input_dim))[
            :, columns.argsort(axis=None)
        ]

    def error(self) -> float:
        """As a share of the values' spread."""
        x = torch.from_numpy(self._probes).float()
        exact = self._exact.evaluate(x)
        return float((self.evaluate(x) - exact).std() / exact.std())

    def evaluate(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return self._exact.evaluate(x)
        matrix, offset, tables = self._constants.like(x)
        unit = torch.addmm(offset, x, matrix)
        values = interpolate(tables, unit.view(len(x), len(tables), -1).transpose(0, 1)).flatten(0, 1).T.contiguous()
        if (outside := unit.abs().amax(1) > 1 + 1e-5).any():
            values[outside] = self._exact.evaluate(x[outside])
        return values


def _once_per_run(function: Function, x: Tensor) -> Tensor:
    """Where a search varies a few inputs, most blocks see runs of equal rows."""
    if x.requires_grad or len(x) < 64:
        return function.evaluate(x)
    starts_run = torch.ones(len(x), dtype=torch.bool, device=x.device)
    starts_run[1:] = (x[1:] != x[:-1]).any(1)
    return function.evaluate(x[starts_run])[starts_run.cumsum(0) - 1]
