"""The posterior under a prior of independent blocks."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.blocks import Blockwise, block_columns
from psrl_agent.models.posterior import GPPosterior


@dataclass(frozen=True)
class BlockPosterior(GPPosterior):
    parts: tuple[GPPosterior, ...]

    @property
    def noise_std(self) -> Array | float:
        return self.parts[0].noise_std

    @property
    def inputs(self) -> Array:
        by_block = np.hstack([part.inputs for part in self.parts])
        return by_block[:, self._columns(by_block, self.targets).argsort(axis=None)]

    @property
    def targets(self) -> Array:
        return np.hstack([part.targets for part in self.parts])

    @property
    def information_gain(self) -> float:
        return float(np.mean([part.information_gain for part in self.parts]))

    def conditioned(self, inputs: Array, targets: Array) -> "BlockPosterior":
        return BlockPosterior(tuple(part.conditioned(x, y) for part, x, y in self._shares(inputs, targets)))

    def updated(self, inputs: Array, targets: Array) -> "BlockPosterior":
        return BlockPosterior(tuple(part.updated(x, y) for part, x, y in self._shares(inputs, targets)))

    def draw(self, rng: np.random.Generator) -> Function:
        return Blockwise([part.draw(rng) for part in self.parts])

    def mean_function(self) -> Function:
        return Blockwise([part.mean_function() for part in self.parts])

    def std_function(self) -> Function:
        return Blockwise([part.std_function() for part in self.parts])

    def _shares(self, inputs: Array, targets: Array) -> Iterable[tuple[GPPosterior, Array, Array]]:
        of_blocks = [inputs[:, columns] for columns in self._columns(inputs, targets)]
        return zip(self.parts, of_blocks, np.hsplit(targets, len(self.parts)), strict=True)

    def _columns(self, inputs: Array, targets: Array) -> Array:
        return block_columns(len(self.parts), state_dim=targets.shape[1], input_dim=inputs.shape[1])
