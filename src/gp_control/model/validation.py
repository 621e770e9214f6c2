"""Blocked cross-validation: a model's errors many steps ahead, on rows that it has not seen.

It serves the choice of a model, the verdict on it, and a user's check of it.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.data.rows import spread
from gp_control.model.dynamics import Ensemble
from gp_control.model.fit import Fit
from gp_control.model.regressors import Regressors
from gp_control.model.runs import Exogenous, free_run
from gp_control.model.trained import Trained

FOLDS = 4
BLOCKS = 3  # of a fold's runs. The blocks' scatter gives a standard error
MOST_STARTS, MOST_STEPS = 48, 200  # of the free runs in a fold
FEWEST_STEPS = 3
MOST_MOVES = 0.75  # the share of an input's squared moves that a held-out block may have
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
        steps = min(np.quantile(self.log.positions, 0.7), len(self.log) / FOLDS / 2, MOST_STEPS)
        return int(max(steps, *self.log.waits[self.regressors.modelled]))

    @functools.cached_property
    def spreads(self) -> Array:
        return spread(self.log.targets, 1.0)[self.regressors.modelled]

    @functools.cached_property
    def fewest_steps(self) -> int:
        """That a model is judged on, however soon it diverges. They reach the next reading of a slow signal."""
        return max(FEWEST_STEPS, *self.log.waits[self.regressors.modelled].tolist())

    def trained(self, fit: Fit, *, rows: int | None = None) -> Trained:
        """With `rows`, the model learns from no later ones."""
        return Trained.of(fit, self.regressors.with_history(fit.history), self.log[:rows], is_robust=self.is_robust)

    def errors(self, model: Trained) -> Errors:
        return self.errors_of(self._means(model), model.regressors)

    def errors_of(self, means: Ensemble, regressors: Regressors, log: Log | None = None) -> Errors:
        """Of one function for each fold."""
        log = self.log if log is None else log
        return self._within_folds(*run_errors(means, regressors, log, self.starts, self.steps, reach=1))

    def one_step_errors(self, model: Trained) -> Array:
        """[outputs]: root mean squares with each row left out in turn. So they count even a step test's only step."""
        residuals = model.left_out_residuals()[self.log.positions[model.rows] >= self.longest]
        return np.asarray(np.sqrt(np.square(residuals).mean(0)) / self.spreads)

    def useful_horizon(self, errors: Errors) -> int:
        """The steps for which a model beats "nothing changes". A right model of an unstable plant soon does not."""
        ours = mean_of_known(errors.mean_absolute(), 1)
        theirs = np.fmax.accumulate(mean_of_known(self.unchanging.mean_absolute(), 1))
        is_worse = np.append(ours > theirs, True)
        is_worse[: min(self.fewest_steps, len(ours))] = False
        return int(is_worse.argmax())

    def are_exact(self, errors: Errors) -> Array:
        """For each output, whether a model predicts nearly all of each change."""
        changes = self.regressors.gap(self.log.targets, self.log.observations)[:, self.regressors.modelled]
        usual = np.sqrt(np.square(changes).mean(0)) / self.spreads
        return np.asarray(errors.mean_absolute()[0] <= EXACT * usual + 1e-9)

    def errors_with_other_inputs(self, model: Trained) -> Errors:
        """If each run is given the inputs of another part of the log."""
        others = np.roll(self.log.actions, len(self.log) * 3 // 8, axis=0)
        log = replace(self.log, inputs=np.c_[self.log.observations, others])
        return self.errors_of(self._means(model), model.regressors, log)

    @functools.cached_property
    def unchanging(self) -> Errors:
        """Of the prediction that nothing changes."""
        return self._errors_of_constant(self.log.observations[self.starts])

    @functools.cached_property
    def of_the_mean(self) -> Errors:
        return self._errors_of_constant(self.log.targets.mean(0))

    def _errors_of_constant(self, predicted: Array) -> Errors:
        rows, follows = self.log.segments_from(self.starts, self.steps)
        residuals = self.regressors.gap(self.log.targets[rows], predicted)
        residuals = np.where(follows[..., None] & self.log.measured[rows], residuals, np.nan)
        return self._within_folds(rows, residuals[..., self.regressors.modelled])

    def _within_folds(self, rows: Array, residuals: Array) -> Errors:
        is_held_out = self._folds[rows] == self._folds[self.starts]
        return Errors(np.where(is_held_out[..., None], residuals / self.spreads, np.nan))

    def _means(self, model: Trained) -> Ensemble:
        """A block that has most of an input's moves, as in a step test, cannot be learned without. It stays in."""
        blocks = [self._folds == fold for fold in self._folds[self.starts[:, 0]]]
        moves = self.log.squared_moves
        return model.means_without([each & (moves[each].sum(0) <= MOST_MOVES * moves.sum(0)).all() for each in blocks])

    @functools.cached_property
    def _folds(self) -> Array:
        return fold_numbers(len(self.log))

    @functools.cached_property
    def starts(self) -> Array:
        """[folds, n]"""
        rows = starting_rows(self.log, self.longest)
        parts = [rows[self._folds[rows] == fold] for fold in np.unique(self._folds[rows])]
        count = min(MOST_STARTS, max(map(len, parts)))
        return np.array([part[np.linspace(0, len(part) - 1, count).astype(int)] for part in parts])
