"""Thresholds past which another law holds: end stops, overflows, relief valves, penalties.

A few such rows would ruin a smooth model everywhere, so they get a linear law of their own.
"""

from typing import NamedTuple

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.models.learned.coordinates import Coordinates
from psrl_agent.models.learned.rows import spread, thinned, with_ones

BANDS = 0.005, 0.02, 0.08  # of a coordinate's range, at either end, in which a stop is looked for
SUSPICIOUS = 3.0  # times smaller, a linear fit's error must be with the switch
FEWEST_ROWS = 3


class Switch(NamedTuple):
    """It acts where sign · (value − threshold) > 0."""

    is_ahead: bool
    """Whether the value is the next one of output `column`, as at a stop. Otherwise it is column `column` of x."""
    column: int
    sign: int
    threshold: float


def regimes(switches: tuple[Switch, ...], x: Array, reached: Array) -> Array:
    """For each row, the first switch that acts, or −1. `reached` has the next values of the modelled coordinates."""
    found = np.full(len(x), -1)
    for k, (is_ahead, column, sign, threshold) in reversed(list(enumerate(switches))):
        found[sign * ((reached if is_ahead else x)[:, column] - threshold) > 0] = k
    return found


def law(u: Array, y: Array, *, passes: int = 1) -> Array:
    """[outputs, inputs + 1]: ridge regression. Further passes weigh down the rows that it misses most."""
    features, weights, ridge = with_ones(u), np.ones(len(u)), np.diag([1e-3] * u.shape[1] + [0])
    for _ in range(passes):
        found = np.linalg.solve(features.T * weights @ features + ridge, features.T * weights @ y)
        misses = np.square(y - features @ found).sum(1)
        weights = 1 / (1 + misses / (4 * np.median(misses) + 1e-12))
    return found.T


def suspected(coordinates: Coordinates, x: Array, targets: Array) -> tuple[Switch, ...]:
    """Those with which a linear fit gains most, if it gains much. A steep but smooth curve can look the same."""
    x, targets = (thinned(each, 4000) for each in (x, targets))
    u, y, reached = coordinates.inputs(x), coordinates.outputs(x, targets), targets[:, coordinates.modelled]
    u, fewest = (u - u.mean(0)) / spread(u, 1.0), 3 * (u.shape[1] + 1)

    if len(x) < fewest + FEWEST_ROWS:
        return ()

    def misses(rows: Array) -> Array:
        return np.asarray(y[rows] - with_ones(u[rows]) @ law(u[rows], y[rows]).T)

    def gain(switches: tuple[Switch, ...], output: int) -> float:
        found = regimes(switches, x, reached)
        counts = np.bincount(found + 1, minlength=len(switches) + 1)
        if counts[0] < fewest or counts[1:].min() < FEWEST_ROWS:
            return 0.0
        # A stop only has to spare the other rows. A threshold could do that for a chance cluster of glitches.
        parts = [misses(found == k)[:, output] for k in range(-1, 0 if switches[0].is_ahead else 1)]
        return float(overall[:, output].std() / (np.concatenate(parts).std() + 0.01 * y[:, output].std() + 1e-300))

    overall, gains = misses(np.ones(len(x), dtype=bool)), dict[tuple[Switch, ...], float]()
    columns = np.delete(np.arange(coordinates.lags.observation_dim), coordinates.angles + coordinates.setpoints)
    for o, values in enumerate(reached.T):
        for band in () if coordinates.is_reward or coordinates.modelled[o] in coordinates.angles else BANDS:
            low = Switch(True, o, -1, float(values.min() + band * np.ptp(values)))
            high = Switch(True, o, 1, float(values.max() - band * np.ptp(values)))
            # A wider band has to gain more.
            gains |= {each: gain(each, o) * (1 - band) ** 4 for each in ((low,), (high,), (low, high))}
        for column in columns.tolist():
            if step := _step(x[:, column], overall[:, o], column):
                gains[step] = max(gains.get(step, 0.0), gain(step, o))
    return max((each for each in gains if gains[each] > SUSPICIOUS), key=gains.__getitem__, default=())


def _step(values: Array, misses: Array, column: int) -> tuple[Switch, ...]:
    """Where the misses' mean changes most, if they jump there. The rarer side takes the gap between the rows."""
    order, left = np.argsort(values), np.arange(1, len(values))
    cut = 1 + int((np.cumsum(misses[order])[:-1] ** 2 / (left * left[::-1])).argmax())
    below, above = (np.median(misses[rows]) for rows in (order[:cut][-FEWEST_ROWS:], order[cut:][:FEWEST_ROWS]))
    sign = 1 if cut > len(values) / 2 else -1
    switch = Switch(False, column, sign, float(values[order[cut - (sign > 0)]]))
    return (switch,) if abs(above - below) > 2 * misses.std() else ()
