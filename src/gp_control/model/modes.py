"""Boundaries past which another mode holds: end stops, overflows, relief valves, penalties.

A few such rows would ruin a smooth model everywhere, so they get a linear model of their own.
"""

from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.rows import spread, thinned, with_ones
from gp_control.model.regressors import Regressors

BANDS = 0.005, 0.02, 0.08  # of a coordinate's range, at either end, in which a stop is looked for
SUSPICIOUS = 3.0  # times smaller, a linear fit's error must be with the boundary
FEWEST_ROWS = 3


class Boundary(NamedTuple):
    """It acts where sign · (value − threshold) > 0."""

    is_ahead: bool
    """Whether the value is the next one of output `column`, as at a stop. Otherwise it is column `column` of x."""
    column: int
    sign: int
    threshold: float


def active_modes(boundaries: tuple[Boundary, ...], x: Array, reached: Array) -> Array:
    """For each row, the first boundary that acts, or −1. `reached` has the next values of the modelled coordinates."""
    found = np.full(len(x), -1)
    for k, (is_ahead, column, sign, threshold) in reversed(list(enumerate(boundaries))):
        found[sign * ((reached if is_ahead else x)[:, column] - threshold) > 0] = k
    return found


def linear_mode(u: Array, y: Array, *, passes: int = 1) -> Array:
    """[outputs, inputs + 1]: ridge regression. Further passes weigh down the rows that it misses most."""
    features, weights, ridge = with_ones(u), np.ones(len(u)), np.diag([1e-3] * u.shape[1] + [0])
    for _ in range(passes):
        found = np.linalg.solve(features.T * weights @ features + ridge, features.T * weights @ y)
        residuals = np.square(y - features @ found).sum(1)
        weights = 1 / (1 + residuals / (4 * np.median(residuals) + 1e-12))
    return found.T


def suspected(regressors: Regressors, x: Array, targets: Array) -> tuple[Boundary, ...]:
    """Those with which a linear fit gains most, if it gains much. A steep but smooth curve can look the same."""
    x, targets = (thinned(each, 4000) for each in (x, targets))
    u, y, reached = regressors.inputs(x), regressors.outputs(x, targets), targets[:, regressors.modelled]
    u, fewest = (u - u.mean(0)) / spread(u, 1.0), 3 * (u.shape[1] + 1)

    if len(x) < fewest + FEWEST_ROWS:
        return ()

    def residuals(rows: Array) -> Array:
        return np.asarray(y[rows] - with_ones(u[rows]) @ linear_mode(u[rows], y[rows]).T)

    def gain(boundaries: tuple[Boundary, ...], output: int) -> float:
        found = active_modes(boundaries, x, reached)
        counts = np.bincount(found + 1, minlength=len(boundaries) + 1)
        if counts[0] < fewest or counts[1:].min() < FEWEST_ROWS:
            return 0.0
        # A stop only has to spare the other rows. A threshold could do that for a chance cluster of glitches.
        parts = [residuals(found == k)[:, output] for k in range(-1, 0 if boundaries[0].is_ahead else 1)]
        return float(overall[:, output].std() / (np.concatenate(parts).std() + 0.01 * y[:, output].std() + 1e-300))

    overall, gains = residuals(np.ones(len(x), dtype=bool)), dict[tuple[Boundary, ...], float]()
    columns = np.delete(np.arange(regressors.lags.observation_dim), regressors.angles + regressors.setpoints)
    for o, values in enumerate(reached.T):
        for band in () if regressors.is_reward or regressors.modelled[o] in regressors.angles else BANDS:
            low = Boundary(True, o, -1, float(values.min() + band * np.ptp(values)))
            high = Boundary(True, o, 1, float(values.max() - band * np.ptp(values)))
            # A wider band has to gain more.
            gains |= {each: gain(each, o) * (1 - band) ** 4 for each in ((low,), (high,), (low, high))}
        for column in columns.tolist():
            if step := _step(x[:, column], overall[:, o], column):
                gains[step] = max(gains.get(step, 0.0), gain(step, o))
    return max((each for each in gains if gains[each] > SUSPICIOUS), key=gains.__getitem__, default=())


def _step(values: Array, residuals: Array, column: int) -> tuple[Boundary, ...]:
    """Where the residuals' mean changes most, if they jump there. The rarer side takes the gap between the rows."""
    order, left = np.argsort(values), np.arange(1, len(values))
    cut = 1 + int((np.cumsum(residuals[order])[:-1] ** 2 / (left * left[::-1])).argmax())
    below, above = (np.median(residuals[rows]) for rows in (order[:cut][-FEWEST_ROWS:], order[cut:][:FEWEST_ROWS]))
    sign = 1 if cut > len(values) / 2 else -1
    boundary = Boundary(False, column, sign, float(values[order[cut - (sign > 0)]]))
    return (boundary,) if abs(above - below) > 2 * residuals.std() else ()
