"""Blocked cross-validation: a model's errors many steps ahead, on rows that it has not seen.

It serves both the choice of a model and a user's check of it.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.data.rows import thinned
from gp_control.model.dynamics import Ensemble
from gp_control.model.fit import MOST_ROWS, Fit
from gp_control.model.regression import Basis
from gp_control.model.regressors import Regressors
from gp_control.model.runs import Exogenous, free_run

FOLDS = 4
MOST_STARTS, MOST_STEPS = 40, 200  # of the free runs in a fold
SHORTEST_RECORD = 60  # rows, from which a run over all of it is judged too


def fold_numbers(count: int) -> Array:
    """For each row. A fold is a block of consecutive ones."""
    return np.arange(count) * FOLDS // count


class RunErrors(NamedTuple):
    """Of free runs. Each is [steps, members, starts, ...]."""

    rows: Array
    """Of the log."""
    valid: Array
    """False once a run has passed the end of its segment."""
    residuals: Array
    """Observed less predicted, for each modelled coordinate."""


def run_errors(
    members: Ensemble, regressors: Regressors, log: Log, starts: Array, steps: int, *, reach: float
) -> RunErrors:
    """From the rows `starts` [members, n]. A run that diverges is held `reach` ranges from the data."""
    size, measured = regressors.lags.observation_dim, list(regressors.disturbances)
    rows, valid = log.segments_from(starts, steps)
    exogenous = Exogenous(measured, log.targets[rows][..., measured])
    states = regressors.lags.at(log, starts)[..., : regressors.lags.state_dim]
    x = free_run(members, states, log.inputs[rows, size:], log.bounds(reach), exogenous=exogenous)
    return RunErrors(rows, valid, regressors.gap(log.targets[rows], x[1:, ..., :size])[..., regressors.modelled])


class Score(NamedTuple):
    mean_absolute: Array
    """[steps, outputs]"""
    root_mean_square: Array
    """[steps, outputs]"""
    drift: Array
    """[outputs]: the mean absolute error of runs over the rest of a long record."""


@dataclass(frozen=True, eq=False)
class Folds:
    """Runs start at the same rows for every history up to `longest`, so that candidates can be compared."""

    log: Log
    longest: int

    @functools.cached_property
    def steps(self) -> int:
        """As far as a fair share of the runs can go."""
        return int(np.clip(min(np.quantile(self.log.positions, 0.7), len(self._folds) / FOLDS / 2), 1, MOST_STEPS))

    def score(self, fit: Fit, regressors: Regressors) -> Score:
        held = self._folds[self._starts[:, 0]]
        means = self._means_without(held, fit, regressors)
        drift = np.zeros(len(regressors.modelled))
        usual_length = np.quantile(self.log.positions, 0.7)
        if usual_length > max(SHORTEST_RECORD, len(self.log) / 2):
            steps = min(int(usual_length), 2 * MOST_STEPS)
            long = run_errors(means, regressors, self.log, self._starts[:, :1], steps, reach=1)
            drift = np.abs(long.residuals)[long.valid].mean(0)
        rows, valid, residuals = run_errors(means, regressors, self.log, self._starts, self.steps, reach=1)
        valid &= self._folds[rows] == held[:, None]
        counts = valid.sum((1, 2))
        shares = (valid / np.maximum(1, counts)[:, None, None])[..., None]
        absolute, squared = ((np.abs(residuals) ** power * shares).sum((1, 2))[counts > 0] for power in (1, 2))
        return Score(absolute, np.sqrt(squared), drift)

    def _means_without(self, folds: Array, fit: Fit, regressors: Regressors) -> Ensemble:
        """For each of those folds, the regression's mean on the others. They share one basis."""
        rows, x = regressors.lags.windows(self.log)
        u, y, modes = fit.standardised(regressors, x, self.log.targets[rows])
        mode_weights = fit.mode_weights(u, y, modes)
        smooth = thinned(np.flatnonzero(modes == -1), MOST_ROWS)
        u, y = fit.with_images(regressors, u[smooth], y[smooth])
        basis = Basis.among(fit.kernel, u)
        features, variances, weights = basis.features(u), fit.kernel.noises[:, None] ** 2, []
        for fold in folds:
            others = np.resize(self._folds[rows[smooth]], len(u)) != fold
            kept = features[others]
            weights.append(basis.solved(kept.T @ kept / variances[..., None], y[others].T @ kept / variances)[0])
        return fit.paths(regressors, basis, mode_weights, np.array(weights))

    @functools.cached_property
    def _folds(self) -> Array:
        return fold_numbers(len(self.log))

    @functools.cached_property
    def _starts(self) -> Array:
        """[folds, n]"""
        rows = np.flatnonzero(self.log.positions >= self.longest)
        parts = [rows[self._folds[rows] == fold] for fold in np.unique(self._folds[rows])]
        count = min(max(MOST_STARTS, 1000 // self.steps), max(map(len, parts)))
        return np.array([part[np.linspace(0, len(part) - 1, count).astype(int)] for part in parts])
