"""Which rows the GP of a cell takes in."""

import copy
from typing import NamedTuple

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.local.rows import Rows
from psrl_agent.models.gp.local.summary import Summary


class Sizes(NamedTuple):
    centres: int
    heard: int
    """The fewest rows that a patch takes in, ..."""
    overlap: int
    """... and the fewest for each that lies in its cell."""
    recent: int
    """So many more may join before it is chosen afresh."""


# Near rows hide far ones less well from a smoother kernel, which also gains more from averaging noise.
ROUGHEST, SMOOTHER = Sizes(384, 384, 2, 64), Sizes(448, 1024, 4, 128)
# A row's claim is its distance from the cell over a power of its spacing. Small ones win. So a patch hears all that
# is near and a sample of what is far, and its centres are spread evenly over that.
HEARING_POWER, CENTRE_POWER = 0.3, 1.3
MARGIN = 0.02  # of the cell's size, added to distances so that the rows inside it are ranked too
MOST_DETAILS, MOST_INSIDE = 128, 1024
MOST_HEARD = 8192  # only repeats of one input, which no cut can part, come near it
VISIBLE = 0.002  # of the noise's variance
MOST_KEPT = 2500  # summaries, in 1 to 4 GB. Later cells work theirs out each time


def is_crowded(gp: GP, spacings: Array) -> bool:
    """Whether a cell's rows can resolve more details than a patch holds. Dense rows only average noise."""
    if len(spacings) <= MOST_DETAILS:
        return False
    spacing = np.partition(spacings, -MOST_DETAILS)[-MOST_DETAILS]
    variance = sum(each.signal_std**2 * spacing ** (2 * min(each.smoothness, 2.5)) for each in gp.kernels)
    return len(spacings) > MOST_INSIDE or variance * len(spacings) / MOST_DETAILS > VISIBLE * gp.noise_std**2


class Patch:
    """An exact GP on a few hundred centres, into which the other rows that it hears are pooled.

    Choosing rows is cheap. The algebra waits until something is asked of the cell.
    """

    def __init__(self, gp: GP, rows: Rows, distances: Array, inside: Array, *, number: int) -> None:
        sizes = ROUGHEST if gp.prior.smoothness(gp.input_dim) < 1 else SMOOTHER
        self.margin = MARGIN * float(np.linalg.norm(np.ptp(rows.places[inside], axis=0))) + 1e-9
        claims = (distances + self.margin) / rows.spacings**HEARING_POWER
        heard = _least(claims, max(sizes.heard, min(sizes.overlap * len(inside), MOST_HEARD)))
        self.reach = float(claims[heard].max()) if len(heard) < len(rows) else np.inf
        """The weakest claim that it hears."""
        best = _least((distances[heard] + self.margin) / rows.spacings[heard] ** CENTRE_POWER, sizes.centres)
        self.centres, self._others, self._inside = heard[best], np.delete(heard, best), inside
        self._chosen, self._most_recent, self._keeps = len(best), sizes.recent, number < MOST_KEPT
        self._summary: Summary | None = None
        self._first_gain: float | None = None

    @property
    def is_stale(self) -> bool:
        return len(self.centres) > self._chosen + self._most_recent

    def with_rows(self, new: Array) -> "Patch":
        patch = copy.copy(self)
        patch.centres = np.concatenate([self.centres, new])
        return patch

    def summary(self, gp: GP, rows: Rows) -> Summary:
        found = self._summary or Summary.of(gp, rows, self.centres[: self._chosen], self._others)
        if len(found.targets) < len(self.centres):
            found = found.extended(gp, rows, self.centres)
        self._summary = found if self._keeps else None
        return found

    def information_gain(self, gp: GP, rows: Rows, is_inside: Array) -> float:
        """What the cell's rows added, each given the earlier rows that the patch knows. `is_inside` is by centre."""
        if self._first_gain is None:
            known = np.union1d(self.centres[: self._chosen], self._inside[:MOST_INSIDE])
            x = torch.from_numpy(rows.x[known])
            stds = torch.linalg.cholesky(gp.prior.covariance(x, x) + gp.noise_variance(x).diag()).diagonal().numpy()
            self._first_gain = float(np.log(stds[np.isin(known, self._inside)] / gp.noise_std).sum())
        recent = self._chosen + np.flatnonzero(is_inside[self._chosen :])
        stds = self.summary(gp, rows).factor[recent * (recent + 3) // 2]
        return self._first_gain + float(np.log(stds / gp.noise_std).sum())


def _least(claims: Array, count: int) -> Array:
    """Their indices, in order."""
    return np.sort(np.argpartition(claims, count)[:count]) if count < len(claims) else np.arange(len(claims))
