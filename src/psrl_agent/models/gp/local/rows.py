"""The data of a local posterior."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gp_mdp_envs.checks import Array

BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Rows:
    lengthscales: Array
    x: Array
    y: Array
    places: Array
    """x in lengthscales."""
    spacings: Array
    """From each place to the nearest earlier one, up to 1. A row with a large spacing speaks for a large region."""
    full_blocks: KDTree | None = None

    @classmethod
    def empty(cls, lengthscales: Array, output_dim: int) -> "Rows":
        x = np.zeros((0, len(lengthscales)))
        return cls(lengthscales, x, np.zeros((0, output_dim)), x, np.zeros(0))

    def __len__(self) -> int:
        return len(self.x)

    def extended(self, x: Array, y: Array) -> "Rows":
        places, full_blocks = np.concatenate([self.places, x / self.lengthscales]), self.full_blocks
        spacings, start = [self.spacings], len(self)
        while start < len(places):
            first = start - start % BLOCK_ROWS
            stop = min(first + BLOCK_ROWS, len(places))
            earlier = np.arange(first, stop) < np.arange(start, stop)[:, None]
            nearest = cdist(places[start:stop], places[first:stop]).min(1, where=earlier, initial=1.0)
            if full_blocks is not None:
                nearest = np.minimum(nearest, full_blocks.query(places[start:stop])[0])
            if stop % BLOCK_ROWS == 0:
                full_blocks = KDTree(places[:stop], leafsize=32, balanced_tree=False, compact_nodes=False)
            spacings.append(np.maximum(nearest, 1e-12))
            start = stop
        x, y = np.concatenate([self.x, x]), np.concatenate([self.y, y])
        return Rows(self.lengthscales, x, y, places, np.concatenate(spacings), full_blocks)
