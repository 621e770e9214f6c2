"""The values of slow signals between their readings, so that a model can be learned at the controller's step."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import signal

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.data.rates import FEWEST_READINGS, are_between_readings, usual_wait
from gp_control.data.rows import spread
from gp_control.model.kernel import linear_kernel
from gp_control.model.regression import Regression
from gp_control.model.regressors import Regressors

TIME_CONSTANTS = 1 / 8, 1 / 2, 2  # of the lags through which other signals may act, in waits between readings
LEAST_NOISE = 0.05  # of a change between readings, in its standard deviations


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
            values[is_skipped] = _kriged(values, _lagged(drivers, segments, waits[i].max()), segments)[is_skipped]
    return replace(log, inputs=np.c_[readings[at], log.actions], targets=readings[at + 1])


def _waits(is_read: Array, segments: list[Array]) -> list[int]:
    """For each segment, since logs can differ in their rates. One with few readings gets that of them all."""
    overall = usual_wait(is_read)
    return [usual_wait(is_read[rows]) if is_read[rows].sum() >= FEWEST_READINGS else overall for rows in segments]


def _lagged(drivers: Array, segments: list[Array], wait: int) -> Array:
    """Each through each first-order lag, which is at rest when a segment begins."""
    features = []
    for pole in np.exp(-1 / (wait * np.array(TIME_CONSTANTS))):
        parts = (drivers[rows] for rows in segments)
        features.append(np.concatenate([x[0] + signal.lfilter([1 - pole], [1, -pole], x - x[0], 0) for x in parts]))
    return np.hstack(features)


def _kriged(values: Array, features: Array, segments: list[Array]) -> Array:
    """A linear function of the features plus a random walk, which is a straight line between two readings."""
    read = [rows[np.isfinite(values[rows])] for rows in segments]
    u, y = (np.concatenate([np.diff(each[rows], axis=0) for rows in read]) for each in (features, values[:, None]))
    scales, size = spread(u, 1.0), spread(y, 1.0)
    u, y = u / scales, y / size
    weights = Regression.of(linear_kernel(u, y, least_noise=LEAST_NOISE), u, y, is_robust=True).means[0, :-1]
    explained = features @ (weights * size / scales)
    return np.asarray(explained + _between(values - explained))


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
