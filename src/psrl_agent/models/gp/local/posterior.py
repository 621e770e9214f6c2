"""A posterior whose cost grows slowly with the data, however rough the kernel."""

import copy

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from psrl_agent.models.draws.paths import Path
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.local.cells import Cells
from psrl_agent.models.gp.local.patch import HEARING_POWER, Patch, is_crowded
from psrl_agent.models.gp.local.piecewise import Correction
from psrl_agent.models.gp.local.rows import Rows
from psrl_agent.models.gp.std import Std
from psrl_agent.models.posterior import GPPosterior

LARGEST_BATCH = 1024  # a larger one divides space afresh


class LocalPosterior(GPPosterior):
    """Space is cut into cells, finer where data are dense. A patch, a small GP, answers for each.

    A draw is one prior draw g, which each patch corrects by Matheron's rule. Patches overlap, and share g and each
    row's noise, so their corrections agree where cells meet.
    """

    def __init__(self, gp: GP) -> None:
        self.gp, self.cells = gp, Cells.whole(gp.input_dim)
        self.rows = Rows.empty(np.min([each.lengthscales(gp.input_dim) for each in gp.kernels], 0), gp.output_dim)
        self.patches: list[Patch] = []

    @property
    def noise_std(self) -> float:
        return self.gp.noise_std

    @property
    def inputs(self) -> Array:
        return self.rows.x.copy()

    @property
    def targets(self) -> Array:
        return self.rows.y.copy()

    @property
    def information_gain(self) -> float:
        return sum(
            patch.information_gain(self.gp, self.rows, self.cells.holds(cell, self.rows.places[patch.centres]))
            for cell, patch in enumerate(self.patches)
        )

    def conditioned(self, inputs: Array, targets: Array) -> "LocalPosterior":
        if not len(inputs):
            return self
        new, first = copy.copy(self), len(self.rows)
        new.rows = self.rows.extended(inputs, targets)
        if not self.patches or len(inputs) > LARGEST_BATCH:
            new.cells = Cells.whole(self.gp.input_dim)
            new._choose_patches({}, stale=[0])
            return new
        distances, patches = self.cells.distances(new.rows.places[first:]), dict(enumerate(self.patches))
        margins, reaches = np.array([(patch.margin, patch.reach) for patch in self.patches]).T[..., None]
        heard = (distances + margins <= reaches * new.rows.spacings[first:] ** HEARING_POWER) | (distances == 0)
        for cell in (changed := np.flatnonzero(heard.any(1)).tolist()):
            patches[cell] = patches[cell].with_rows(first + np.flatnonzero(heard[cell]))
        new._choose_patches(patches, stale=[cell for cell in changed if patches[cell].is_stale])
        return new

    def _choose_patches(self, patches: dict[int, Patch], *, stale: list[int]) -> None:
        """Crowded cells are halved first, across the widest extent of their rows."""
        places = self.rows.places
        work = [(cell, np.flatnonzero(self.cells.holds(cell, places))) for cell in stale]
        while work:
            cell, inside = work.pop()
            low, high = places[inside].min(0), places[inside].max(0)
            axis = int((high - low).argmax())
            middle = (low[axis] + high[axis]) / 2
            if middle > low[axis] + 1e-6 and is_crowded(self.gp, self.rows.spacings[inside]):
                above = places[inside, axis] >= middle
                work += [(cell, inside[~above]), (len(self.cells), inside[above])]
                self.cells = self.cells.split(cell, axis, middle)
            else:
                patches[cell] = Patch(self.gp, self.rows, self.cells.distances(places, cell), inside, number=cell)
        self.patches = [patches[cell] for cell in range(len(self.cells))]

    def draw(self, rng: np.random.Generator) -> Function:
        return self._corrected(self.gp.prior_draw(rng), rng.standard_normal(self.rows.y.shape))

    def mean_function(self) -> Function:
        return self._corrected(self.gp.prior_mean(), np.zeros(self.rows.y.shape))

    def _corrected(self, base: Function, normals: Array) -> Function:
        if not self.patches:
            return base
        correction = Correction(self.gp, self.rows, self.cells, self.patches, base=base, normals=normals)
        return Path([base, correction], self.gp.kernels, tolerance=self.gp.tolerance)

    def std_function(self) -> Function:
        return Std(self.gp, self._variance, size=64)

    def _variance(self, x: Tensor) -> Tensor:
        gp, cells = self.gp, self.cells.of(x.detach().cpu().numpy() / self.rows.lengthscales)
        variance = gp.prior.variance(x)
        for cell in np.unique(cells).tolist() if self.patches else ():
            patch, some = self.patches[cell], torch.from_numpy(np.flatnonzero(cells == cell))
            factor = gp.tensor(patch.summary(gp, self.rows).dense_factor())
            cross = gp.prior.covariance(gp.tensor(self.rows.x[patch.centres]), x[some])
            variance[some] -= torch.linalg.solve_triangular(factor, cross, upper=False).square().sum(0)
        return variance
