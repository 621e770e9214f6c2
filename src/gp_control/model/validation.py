"""Blocked cross-validation: a model's errors many steps ahead, on rows that it has not seen.

It serves the choice of a model, the verdict on it, and a user's check of it.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.data.rows import spread, thinned
from gp_control.model.dynamics import Ensemble
from gp_control.model.fit import MOST_ROWS, Fit
from gp_control.model.regression import Basis, noise_variances, normal_equations
from gp_control.model.regressors import Regressors
from gp_control.model.runs import Exogenous, free_run

FOLDS = 4
BLOCKS = 3  # of a fold's runs. The blocks' scatter gives a standard error
MOST_STARTS, MOST_STEPS = 48, 200  # of the free runs in a fold
FEWEST_STEPS = 3  # that a model is judged on, however soon it diverges
EXACT = 0.03  # an error, as a share of the usual change in a step
NEGLIGIBLE = 0.003  # an error, in standard deviations of the output


def fold_numbers(count: int) -> Array:
    """For each row. A fold is a block of consecutive ones."""
    return np.arange(count) * FOLDS // count


def mean_of_known(values: Array, axis: int | tuple[int, ...], weights: Array | float = 1.0) -> Array:
    """As `np.nanmean`, with weights, and with no warning where all are NaN."""
    weights = np.where(np.isnan(values), 0, weights)
    with np.errstate(invalid="ignore"):
        return np.asarray((np.nan_to_num(values) * weights).sum(axis) / weights.sum(axis))


def run_errors(
    members: Ensemble, regressors: Regressors, log: Log, starts: Array, steps: int, *, reach: float
) -> tuple[Array, Array]:
    """The rows [steps, members, n] of free runs from the rows `starts`, and each output's observed less predicted.

    That is NaN past the end of a segment, and where nothing was measured. A run that diverges is held `reach` ranges
    from the data.
    """
    lags, disturbances = regressors.lags, list(regressors.disturbances)
    rows, follows = log.segments_from(starts, steps)
    exogenous = Exogenous(disturbances, log.targets[rows][..., disturbances])
    states = lags.at(log, starts)[..., : lags.state_dim]
    x = free_run(members, states, log.actions[rows], log.bounds(reach), exogenous=exogenous)
    residuals = regressors.gap(log.targets[rows], x[1:, ..., : lags.observation_dim])
    return rows, np.where(follows[..., None] & log.measured[rows], residuals, np.nan)[..., regressors.modelled]


def starting_rows(log: Log, order: int) -> Array:
    """Those with a whole history and the most readings. An interpolated value would tell a run what is to come."""
    rows = np.flatnonzero(log.positions >= order)
    counts = np.where(log.positions[rows] > 0, log.measured[rows - 1].sum(1), log.measured.shape[1])
    return rows[counts >= counts[log.positions[rows] > 0].max(initial=0)]


class Errors(NamedTuple):
    """Of held-out free runs."""

    residuals: Array
    """[steps, folds, starts, outputs], in the outputs' standard deviations; or NaN."""

    def mean_absolute(self) -> Array:
        """[steps, outputs]"""
        return mean_of_known(np.abs(self.residuals), (1, 2))

    def root_mean_square(self) -> Array:
        """[steps, outputs]"""
        return np.sqrt(mean_of_known(np.square(self.residuals), (1, 2)))

    def loss(self, horizon: int) -> float:
        return float(_loss(self.mean_absolute()[:horizon]))

    def block_losses(self, horizon: int) -> Array:
        """The same for each block of neighbouring starts."""
        blocks = np.array_split(np.abs(self.residuals[:horizon]), BLOCKS, axis=2)
        errors = np.concatenate([mean_of_known(block, 2) for block in blocks], 1)
        return _loss(errors.swapaxes(0, 1))


def standard_error(losses: Array) -> float:
    """Of the mean of those blocks that have a run."""
    losses = losses[~np.isnan(losses)]
    return float(losses.std(ddof=1) / np.sqrt(len(losses))) if len(losses) > 1 else 0.0


def useful_horizon(errors: Errors, unchanging: Errors) -> int:
    """The steps for which a model beats "nothing changes". A right model of an unstable plant soon does not."""
    ours = mean_of_known(errors.mean_absolute(), 1)
    theirs = np.fmax.accumulate(mean_of_known(unchanging.mean_absolute(), 1))
    is_worse = np.append(ours > theirs, True)
    is_worse[: min(FEWEST_STEPS, len(ours))] = False
    return int(is_worse.argmax())


def _loss(errors: Array) -> Array:
    """[..., steps, outputs] -> [...]: the mean logarithm. Step k weighs 1 / √k, since feedback mends later errors."""
    weights = np.arange(1, errors.shape[-2] + 1)[:, None] ** -0.5
    return mean_of_known(np.log(errors + NEGLIGIBLE), (-2, -1), weights)


@dataclass(frozen=True, eq=False)
class Folds:
    """Runs start at the same rows for every history up to `longest`, so that candidates can be compared."""

    regressors: Regressors
    log: Log
    longest: int
    is_robust: bool

    @functools.cached_property
    def steps(self) -> int:
        """As far as a fair share of the runs can go."""
        return int(np.clip(min(np.quantile(self.log.positions, 0.7), len(self.log) / FOLDS / 2), 1, MOST_STEPS))

    @functools.cached_property
    def spreads(self) -> Array:
        return spread(self.log.targets, 1.0)[self.regressors.modelled]

    def errors(self, fit: Fit, *, rows: int | None = None) -> Errors:
        """With `rows`, the model learns from no later ones."""
        return self._errors(self._means(fit, rows), fit, self.log)

    def are_exact(self, errors: Errors) -> Array:
        """For each output, whether a model predicts nearly all of each change."""
        changes = self.regressors.gap(self.log.targets, self.log.observations)[:, self.regressors.modelled]
        usual = np.sqrt(np.square(changes).mean(0)) / self.spreads
        return np.asarray(errors.mean_absolute()[0] <= EXACT * usual + 1e-9)

    def errors_with_other_inputs(self, fit: Fit) -> Errors:
        """If each run is given the inputs of another part of the log."""
        others = np.roll(self.log.actions, len(self.log) * 3 // 8, axis=0)
        return self._errors(self._means(fit), fit, replace(self.log, inputs=np.c_[self.log.observations, others]))

    @functools.cached_property
    def unchanging(self) -> Errors:
        """Of the prediction that nothing changes."""
        return self._errors_of_constant(self.log.observations[self._starts])

    @functools.cached_property
    def of_the_mean(self) -> Errors:
        return self._errors_of_constant(self.log.targets.mean(0))

    def _errors_of_constant(self, predicted: Array) -> Errors:
        rows, follows = self.log.segments_from(self._starts, self.steps)
        residuals = self.regressors.gap(self.log.targets[rows], predicted)
        residuals = np.where(follows[..., None] & self.log.measured[rows], residuals, np.nan)
        return self._within_folds(rows, residuals[..., self.regressors.modelled])

    def _errors(self, means: Ensemble, fit: Fit, log: Log) -> Errors:
        regressors = self.regressors.with_history(fit.history)
        return self._within_folds(*run_errors(means, regressors, log, self._starts, self.steps, reach=1))

    def _within_folds(self, rows: Array, residuals: Array) -> Errors:
        is_held_out = self._folds[rows] == self._folds[self._starts]
        return Errors(np.where(is_held_out[..., None], residuals / self.spreads, np.nan))

    def _means(self, fit: Fit, known: int | None = None) -> Ensemble:
        """For each fold that has starts, the regression's mean on the others. They share one basis."""
        regressors = self.regressors.with_history(fit.history)
        rows, x = regressors.lags.windows(self.log[:known])
        u, y, modes = fit.standardised(regressors, x, self.log.targets[rows])
        mode_weights = fit.mode_weights(u, y, modes)
        smooth = thinned(np.flatnonzero(modes == -1), MOST_ROWS)
        u, y = fit.with_images(regressors, u[smooth], y[smooth])
        basis, folds = Basis.among(fit.kernel, u), np.resize(self._folds[rows[smooth]], len(u))
        features, weights = basis.features(u), []
        variances = noise_variances(basis, u, features, y, is_robust=self.is_robust)
        grams, moments = normal_equations(features, y, variances)
        for fold in self._folds[self._starts[:, 0]]:
            held = folds == fold
            held_grams, held_moments = normal_equations(features[held], y[held], variances[:, held])
            weights.append(basis.means(grams - held_grams, moments - held_moments))
        return fit.paths(regressors, basis, mode_weights, np.array(weights))

    @functools.cached_property
    def _folds(self) -> Array:
        return fold_numbers(len(self.log))

    @functools.cached_property
    def _starts(self) -> Array:
        """[folds, n]"""
        rows = starting_rows(self.log, self.longest)
        parts = [rows[self._folds[rows] == fold] for fold in np.unique(self._folds[rows])]
        count = min(MOST_STARTS, max(map(len, parts)))
        return np.array([part[np.linspace(0, len(part) - 1, count).astype(int)] for part in parts])
