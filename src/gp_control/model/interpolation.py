"""The values of slow signals between their readings, so that a model can be learned at the controller's step."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import signal

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.data.rates import FEWEST_READINGS, are_between_readings, usual_wait
from gp_control.data.rows import thinned
from gp_control.model.regressors import Regressors

TIME_CONSTANTS = np.geomspace(1, 256, 13)  # in steps, of the lags through which other signals may act
DEAD_TIMES = np.arange(33)
MOST_TERMS, MOST_FITTED = 8, 1000  # of those responses; and of the waits that they are fitted to


def interpolated(log: Log, regressors: Regressors) -> Log:
    """Other missing values stay NaN. An exogenous signal holds its last value, as it does in a run."""
    if regressors.is_reward or log.is_whole:
        return log
    begins = log.positions == 0
    at = np.arange(len(log)) + begins.cumsum() - 1  # a segment has one reading more than it has rows
    readings, actions = np.zeros((at[-1] + 2, log.targets.shape[1])), np.zeros((at[-1] + 2, log.actions.shape[1]))
    readings[at + 1], actions[at + 1] = log.targets, log.actions  # each reading, and the action that led to it
    readings[at[begins]], actions[at[begins]] = log.observations[begins], log.actions[begins]
    segments = np.split(np.arange(len(readings)), at[begins][1:])

    held = pd.DataFrame(readings).ffill().bfill().fillna(0).to_numpy()
    waits = np.array([_waits(np.isfinite(column), segments) for column in readings.T])
    unread = regressors.setpoints + regressors.angles
    fast = [i for i, each in enumerate(waits) if each.max() == 1 and i not in unread]
    drivers = np.c_[actions, held[:, sorted({*fast, *regressors.disturbances})]]
    for i, values in enumerate(readings.T):
        pairs = zip(segments, waits[i], strict=True)
        is_skipped = np.concatenate([are_between_readings(np.isfinite(values[rows]), wait) for rows, wait in pairs])
        if not is_skipped.any():
            continue
        if i not in regressors.modelled:
            values[is_skipped] = held[is_skipped, i]
        elif i in regressors.angles:
            values[is_skipped] = _short_way_round(values)[is_skipped]
        else:
            values[is_skipped] = _kriged(values, drivers, segments)[is_skipped]
    return replace(log, inputs=np.c_[readings[at], log.actions], targets=readings[at + 1])


def _waits(is_read: Array, segments: list[Array]) -> list[int]:
    """For each segment, since logs can differ in their rates. One with few readings gets that of them all."""
    overall = usual_wait(is_read)
    return [usual_wait(is_read[rows]) if is_read[rows].sum() >= FEWEST_READINGS else overall for rows in segments]


def _kriged(values: Array, drivers: Array, segments: list[Array]) -> Array:
    """A sum of first-order responses with dead time, plus a random walk: a straight line between two readings."""
    poles = np.exp(-1 / TIME_CONSTANTS)
    lagged = np.hstack([np.concatenate([_lag(drivers[rows], pole) for rows in segments]) for pole in poles])
    firsts = np.concatenate([np.full(len(rows), rows[0]) for rows in segments])

    def delayed(rows: Array, dead_times: Array) -> Array:
        return np.asarray(np.maximum(rows[:, None] - dead_times, firsts[rows, None]))

    read = [rows[np.isfinite(values[rows])] for rows in segments]
    begins, ends = thinned(np.concatenate([np.c_[rows[:-1], rows[1:]] for rows in read]), MOST_FITTED).T
    changes = lagged[delayed(ends, DEAD_TIMES)] - lagged[delayed(begins, DEAD_TIMES)]
    terms, weights = _stepwise(changes.reshape(len(ends), -1), values[ends] - values[begins])
    dead_times, columns = np.divmod(terms, lagged.shape[1])
    explained = lagged[delayed(np.arange(len(values)), DEAD_TIMES[dead_times]), columns] @ weights
    return np.asarray(explained + _between(values - explained))


def _lag(inputs: Array, pole: float) -> Array:
    """From rest at the first of them."""
    return np.asarray(inputs[0] + signal.lfilter([1 - pole], [1, -pole], inputs - inputs[0], 0))


def _stepwise(features: Array, targets: Array) -> tuple[Array, Array]:
    """The columns and weights of a forward selection. After each addition, the earlier ones are chosen again.

    It stops by the extended BIC, which charges for the number of columns to choose from.
    """
    count, sizes = len(targets), np.square(features).sum(0)

    def unexplained(terms: list[int]) -> tuple[Array, Array]:
        """Of the targets, and of each column's sum of squares."""
        basis = np.linalg.qr(features[:, terms])[0]
        return targets - basis @ (basis.T @ targets), sizes - np.square(basis.T @ features).sum(0)

    def best_beside(terms: list[int]) -> int:
        residuals, rest = unexplained(terms)
        return int((np.square(residuals @ features) / np.where(rest > 1e-3 * sizes, rest, np.inf)).argmax())

    terms, cost = list[int](), (math.log(count) + 2 * math.log(len(sizes))) / count
    while len(terms) < min(MOST_TERMS, count // 5):
        tried = [*terms, best_beside(terms)]
        for _ in range(2 * len(tried)):
            tried = [*tried[1:], best_beside(tried[1:])]
        if np.square(unexplained(tried)[0]).sum() >= math.exp(-cost) * np.square(unexplained(terms)[0]).sum():
            break
        terms = tried
    return np.array(terms, dtype=int), np.linalg.lstsq(features[:, terms], targets)[0]


def _short_way_round(angles: Array) -> Array:
    """Each is within half a turn of the last reading, and within the readings' range if they wrap."""
    is_read, unwrapped, lowest = np.isfinite(angles), angles.copy(), np.nanmin(angles)
    if np.nanmax(angles) - lowest > math.tau:
        return _between(angles)
    unwrapped[is_read] = np.unwrap(angles[is_read])
    return np.asarray((_between(unwrapped) - lowest) % math.tau + lowest)


def _between(values: Array) -> Array:
    rows = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), rows, values[rows])
