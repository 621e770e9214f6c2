"""Correlation analysis of a log: what is new in each input, and how much of another signal that explains."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.data.rows import spread, with_ones
from gp_control.model.regressors import Regressors

ROWS_PER_WEIGHT = 4
FEEDBACK_ORDER = 5  # the earlier steps that the controller behind a log is taken to read
LONGEST_LAG = 64
SIGNIFICANT = 1e-4  # a p-value. It is that of four standard errors, at which a gain is known to a quarter
COLLINEAR = 1e-6  # of a variance


class Explained(NamedTuple):
    """Of some signals, by an input's lags. Each has an entry for each signal."""

    energy: Array
    """The sum of squares, beyond what chance would explain."""
    p: Array
    """Of the F test."""


@dataclass(frozen=True, eq=False)
class Correlations:
    regressors: Regressors
    log: Log

    @functools.cached_property
    def order(self) -> int:
        """The most earlier steps that a regression on all the signals can afford."""
        signals = self._readings.shape[1] + self.log.actions.shape[1]
        return int(np.clip(len(self.log) // (ROWS_PER_WEIGHT * signals) - 1, 0, FEEDBACK_ORDER))

    @functools.cached_property
    def changes(self) -> Array:
        """[rows, outputs]"""
        return self.regressors.gap(self.log.targets, self.log.observations)[:, self.regressors.modelled]

    @functools.cached_property
    def output_innovations(self) -> Array:
        """What the readings' own past does not explain of those."""
        return _unexplained(self.changes, self._past(self._readings, 0, self.order))

    @functools.cached_property
    def input_innovations(self) -> Array:
        """[rows, inputs]: what neither the past nor the other signals explain of each. Feedback leaves none."""
        actions = self.log.actions
        known = np.c_[self._past(self._readings, 0, self.order), self._past(actions, 1, self.order)]
        news = _unexplained(actions, known)
        return np.transpose([_unexplained(each, np.delete(news, j, 1)) for j, each in enumerate(news.T)])

    @functools.cached_property
    def answers(self) -> dict[int, Array]:
        """By the log's column: the share of each input's variance that is an answer to surprises in that signal.

        It is NaN where that is not significant.
        """
        actions, order = self.log.actions, max(1, self.order)
        signals, found = np.c_[self._readings, actions], {}
        surprises = _unexplained(signals, self._past(signals, 1, order))
        # The F test needs them white. Clipped, their steps do not hide the small answers in between.
        whitened = np.hstack([_unexplained(each, self._past(each, 1, order)) for each in actions.T[..., None]])
        whitened = whitened.clip(*np.quantile(whitened, [0.05, 0.95], axis=0))
        for column, each in zip(self._columns.tolist(), surprises.T, strict=True):
            energy, p = self.explained(np.c_[actions, whitened], each)
            shares = energy[: actions.shape[1]] / (len(actions) * spread(actions, np.inf) ** 2)
            found[column] = np.where(p[actions.shape[1] :] < SIGNIFICANT, shares, np.nan)
        return found

    @property
    def has_feedback(self) -> bool:
        return any(np.isfinite(self.answers[column]).any() for column in self.regressors.modelled.tolist())

    def collinear_signal(self, j: int) -> int | None:
        """If input j is a linear function of the other signals at the same step, the column that it is most like."""
        signals, own = np.c_[self._readings, self.log.actions], self._readings.shape[1] + j
        values, others = signals[:, own], np.delete(signals, own, 1)
        if _unexplained(values, others).var() > COLLINEAR * values.var():
            return None
        likeness = np.abs((values - values.mean()) @ (others - others.mean(0))) / spread(others, np.inf)
        return int(np.delete(self._columns, own)[likeness.argmax()])

    def explained(self, signals: Array, innovations: Array) -> Explained:
        """By a finite impulse response to an input's innovations. Its length is tried at 1, 2, 4 and so on."""
        count, usual_length = len(self.log), np.quantile(self.log.positions, 0.9) + 1
        longest = int(np.clip(min(count / ROWS_PER_WEIGHT, usual_length), 1, LONGEST_LAG))
        lengths = np.unique(np.minimum(2 ** np.arange(LONGEST_LAG.bit_length()), longest))[:, None]
        signals = signals - signals.mean(0)
        # Each column of Q adds what one more lag explains.
        sums = np.square(np.linalg.qr(self.delayed(innovations, longest))[0].T @ signals).cumsum(0)[lengths[:, 0] - 1]
        freedom = np.maximum(1, count - 1 - lengths)
        variances = np.maximum(np.square(signals).sum(0) - sums, 1e-12 * sums + 1e-300) / freedom
        p = special.fdtrc(lengths, freedom, sums / lengths / variances)
        return Explained(np.maximum(0, sums - lengths * variances).max(0), np.minimum(1, len(lengths) * p.min(0)))

    def delayed(self, values: Array, lags: int) -> Array:
        """[rows] -> [rows, lags]: by 0, 1 and more steps, with zeros before a segment begins."""
        return self._past(values[:, None], 0, lags - 1) * (np.arange(lags) <= self.log.positions[:, None])

    def _past(self, values: Array, first: int, last: int) -> Array:
        """At those lags, side by side. Before a segment begins they are taken to have been as they are there."""
        rows = np.arange(len(self.log))
        parts = [values[rows - np.minimum(lag, self.log.positions)] for lag in range(first, last + 1)]
        return np.hstack([values[:, :0], *parts])

    @property
    def _columns(self) -> Array:
        """The log's column that each of `_readings`, and then each input, is made of."""
        return self.regressors.with_history((0, 0)).table[:, 1]

    @functools.cached_property
    def _readings(self) -> Array:
        """Without the set-points, whose changes excite the plant."""
        return self.regressors.with_history((0, 0)).inputs(self.log.inputs)[:, : -self.log.actions.shape[1]]


def _unexplained(values: Array, regressors: Array) -> Array:
    """The least-squares residuals, scaled up for the degrees of freedom that the fit has used."""
    features = with_ones((regressors - regressors.mean(0)) / spread(regressors, np.inf))
    weights, _, rank, _ = np.linalg.lstsq(features, values, rcond=1e-9)
    return np.asarray((values - features @ weights) * np.sqrt(len(values) / max(1, len(values) - int(rank))))
