"""A tree that divides all of space into boxes."""

from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array


@dataclass(frozen=True)
class Cells:
    """Boxes [low, high), and the cuts that made them. A branch is the number of a cut, or ~ that of a box."""

    lows: Array
    highs: Array
    axes: Array
    cuts: Array
    branches: Array
    """[cuts, 2], for below and above. The first cut has all of space above it."""

    @classmethod
    def whole(cls, dim: int) -> "Cells":
        everywhere = np.full((1, dim), np.inf)
        return cls(-everywhere, everywhere, np.zeros(1, int), np.array([-np.inf]), np.full((1, 2), ~0))

    def __len__(self) -> int:
        return len(self.lows)

    def split(self, cell: int, axis: int, at: float) -> "Cells":
        """The lower part keeps the cell's number, and the upper one comes last."""
        lows, highs = (np.vstack([corners, corners[cell]]) for corners in (self.lows, self.highs))
        highs[cell, axis] = lows[-1, axis] = at
        branches = np.vstack([np.where(self.branches == ~cell, len(self.cuts), self.branches), [~cell, ~len(self)]])
        return Cells(lows, highs, np.append(self.axes, axis), np.append(self.cuts, at), branches)

    def of(self, places: Array) -> Array:
        """[n, d] -> [n]."""
        found, open_rows, branch = np.empty(len(places), int), np.arange(len(places)), np.zeros(len(places), int)
        while len(branch):
            above = places[open_rows, self.axes[branch]] >= self.cuts[branch]
            branch = self.branches[branch, above.view(np.uint8)]
            if branch.min() < 0:
                found[open_rows], is_open = ~branch, branch >= 0
                open_rows, branch = open_rows[is_open], branch[is_open]
        return found

    def holds(self, cell: int, places: Array) -> Array:
        return ((self.lows[cell] <= places) & (places < self.highs[cell])).all(1)

    def distances(self, places: Array, cells: int | slice = slice(None)) -> Array:
        """[n, d] -> [n] for one cell, or [cells, n]."""
        squared: Array = np.zeros(())
        for x, low, high in zip(places.T, self.lows[cells].T, self.highs[cells].T, strict=True):
            squared = squared + np.square(x - x.clip(low[..., None], high[..., None]))
        return np.sqrt(squared)
