"""End stops that nobody stated, such as the ends of a rail. A few bounces off one ruin a smooth model everywhere."""

from typing import NamedTuple

import numpy as np

from gp_mdp_envs.checks import Array

BAND = 0.08  # of a coordinate's range, at either end
SUSPICIOUS = 3.0  # times smaller, a linear fit's error must be without the rows in the band


class Stop(NamedTuple):
    """x starts with the coordinates, and y has their changes."""

    coordinate: int
    low: float
    high: float

    def is_clear(self, x: Array, y: Array) -> Array:
        ends = x[:, self.coordinate] + np.array([[0], [1]]) * y[:, self.coordinate]
        return np.asarray(((self.low < ends) & (ends < self.high)).all(0))


def suspected_stop(x: Array, y: Array, coordinates: Array) -> Stop | None:
    """The one without whose rows a linear fit gains most. A steep but smooth curve can look the same."""
    if len(x) < (fewest := 4 * (x.shape[1] + 1)):
        return None
    gains, overall = {}, _linear_errors(x, y)
    for i in coordinates.tolist():
        band = BAND * np.ptp(x[:, i])
        low, high = x[:, i].min() + band, x[:, i].max() - band
        for stop in (Stop(i, low, np.inf), Stop(i, -np.inf, high), Stop(i, low, high)):
            if (clear := stop.is_clear(x, y)).sum() >= max(fewest, len(x) / 3):
                gains[stop] = overall[i] / _linear_errors(x[clear], y[clear])[i]
    return max((stop for stop in gains if gains[stop] > SUSPICIOUS), key=gains.__getitem__, default=None)


def _linear_errors(x: Array, y: Array) -> Array:
    x, y = x - x.mean(0), y - y.mean(0)
    return np.asarray((y - x @ np.linalg.lstsq(x, y)[0]).std(0) + 1e-6 * y.std(0) + 1e-300)
