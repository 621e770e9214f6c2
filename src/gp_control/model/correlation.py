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

    def input_innovations(self, j: int, order: int) -> Array:
        """What neither the other signals nor the last `order` steps explain of input j. Feedback leaves none."""
        actions = self.log.actions
        known = self._past(self._readings, 0, order), self._past(actions, 1, order), np.delete(actions, j, 1)
        return _unexplained(actions[:, j], np.hstack(known))

    def own_innovations(self, j: int, order: int, given: int | None = None) -> Array:
        """What its own past does not explain, even with the column `given` of the log's inputs."""
        other = self.log.inputs[:, [] if given is None else [given]]
        known = self._past(self.log.actions[:, [j]], 1, order), self._past(other, 0, order)
        return _unexplained(self.log.actions[:, j], np.hstack(known))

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

    @functools.cached_property
    def _readings(self) -> Array:
        """Without the set-points, whose changes excite the plant."""
        return self.regressors.with_history((0, 0)).inputs(self.log.inputs)[:, : -self.log.actions.shape[1]]


def _unexplained(values: Array, regressors: Array) -> Array:
    """The least-squares residuals, scaled up for the degrees of freedom that the fit has used."""
    features = with_ones((regressors - regressors.mean(0)) / spread(regressors, np.inf))
    weights, _, rank, _ = np.linalg.lstsq(features, values, rcond=1e-9)
    return np.asarray((values - features @ weights) * np.sqrt(len(values) / max(1, len(values) - int(rank))))
