"""The error of a fit many steps ahead, on rows that its regression has not seen."""

import functools
from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.models.learned.coordinates import Coordinates
from psrl_agent.models.learned.model import MOST_ROWS, Fit
from psrl_agent.models.learned.regression import Basis
from psrl_agent.models.learned.rows import thinned
from psrl_agent.models.learned.runs import Log, free_run

FOLDS, MOST_STARTS, MOST_STEPS = 4, 40, 200  # free runs start from so many rows of each fold
SHORTEST_RECORD = 60


@dataclass(frozen=True, eq=False)
class Folds:
    """Consecutive stretches of a log. Runs start at the same rows for every history up to `longest`."""

    log: Log
    longest: int

    @functools.cached_property
    def steps(self) -> int:
        """As far as a fair share of the runs can go."""
        return int(np.clip(min(np.quantile(self.log.depths, 0.7), len(self._folds) / FOLDS / 2), 1, MOST_STEPS))

    def errors(self, fit: Fit, coordinates: Coordinates) -> tuple[Array, Array, Array]:
        """Mean absolute errors and root mean squares, [steps, outputs]. Each fold's runs rest on the other folds.

        Then the mean absolute error [outputs] of runs over the rest of a long record, which shows a model that drifts.
        """
        log, lags = self.log, coordinates.lags
        rows, x = lags.windows(*log)
        u, y, regimes = fit.standardised(coordinates, x, log.targets[rows])
        smooth = thinned(np.flatnonzero(regimes == -1), MOST_ROWS)
        laws, (u, y) = fit.laws(u, y, regimes), fit.with_images(coordinates, u[smooth], y[smooth])
        basis, noises, weights = Basis.among(fit.kernel, u), fit.kernel.noises[:, None] ** 2, []
        features, held = basis.features(u), self._folds[self._starts[:, 0]]
        for fold in held:
            others = np.resize(self._folds[rows[smooth]], len(u)) != fold
            kept = features[others]
            weights.append(basis.solved(kept.T @ kept / noises[..., None], y[others].T @ kept / noises)[0])
        paths, size = fit.paths(coordinates, basis, laws, np.array(weights)), lags.observation_dim

        def misses_from(starts: Array, steps: int) -> tuple[Array, Array, Array]:
            rows, valid = log.stretches(starts, steps)
            measured = (columns := list(coordinates.disturbances)), log.targets[rows][..., columns]
            runs = free_run(paths, log.states(lags, starts), log.inputs[rows, size:], log.room(1), outside=measured)
            runs = runs[1:, ..., :size]
            return rows, valid, np.abs(coordinates.gap(log.targets[rows], runs)[..., coordinates.modelled])

        drift = np.zeros(len(noises))
        if (usual := np.quantile(log.depths, 0.7)) > max(SHORTEST_RECORD, len(log.inputs) / 2):
            _, valid, misses = misses_from(self._starts[:, :1], min(int(usual), 2 * MOST_STEPS))
            drift = misses[valid].mean(0)
        rows, valid, misses = misses_from(self._starts, self.steps)
        valid &= self._folds[rows] == held[:, None]
        counts = valid.sum((1, 2))
        shares = (valid / np.maximum(1, counts)[:, None, None])[..., None]
        means, squares = ((misses**power * shares).sum((1, 2))[counts > 0] for power in (1, 2))
        return means, np.sqrt(squares), drift

    @functools.cached_property
    def _folds(self) -> Array:
        return np.arange(len(self.log.inputs)) * FOLDS // len(self.log.inputs)

    @functools.cached_property
    def _starts(self) -> Array:
        """[folds, n]"""
        rows = np.flatnonzero(self.log.depths >= self.longest)
        parts = [rows[self._folds[rows] == fold] for fold in np.unique(self._folds[rows])]
        count = min(max(MOST_STARTS, 1000 // self.steps), max(map(len, parts)))
        return np.array([part[np.linspace(0, len(part) - 1, count).astype(int)] for part in parts])
