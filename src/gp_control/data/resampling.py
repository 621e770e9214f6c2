"""Transitions from readings in time, at their own step or a longer one."""

from collections.abc import Collection

import numpy as np

from gp_control.checks import Array
from gp_control.data.times import ticks_of

BRIDGED = 0.2  # of a step. A hole that is shorter costs nothing
MOST_STEPS = 10**7


def transitions_in(
    times: Array,
    values: Array,
    size: int,
    usual: float,
    step: float | None,
    *,
    stepwise: Collection[int],
    is_discrete: bool,
) -> tuple[Array, int]:
    """Rows of state, action and next state; and how many there would be with nothing missing."""
    ticks = ticks_of(times, usual)
    if step is None:
        follows = np.abs(np.diff(times) / usual - 1) < 0.4 if ticks is None else np.diff(ticks) == 1
        rows, possible = np.c_[values[:-1], values[1:, :size]][follows], round((times[-1] - times[0]) / usual)
        return rows[np.isfinite(rows).all(1)], possible if ticks is None else int(max(ticks[-1], len(times) - 1))
    times, step, reach = (times - times[0]) / usual, step / usual, max(1.0, step / usual)
    if ticks is not None:  # so that jitter changes nothing. A logger that is late now and then loses no row either
        is_last, reach = np.append(np.diff(ticks) > 0, True), 1.0
        times, values, step = (
            ticks[is_last],
            values[is_last],
            round(step) if abs(step - round(step)) < 0.02 * step else step,
        )
    if times[-1] / step > MOST_STEPS:
        raise ValueError(f"the log's times span over {MOST_STEPS:,} steps; is one of them wrong?")
    grid, reach = step * np.arange(int(times[-1] / step + 1e-9) + 1), max(reach, BRIDGED * step)
    readings = np.column_stack([_read(times, values[:, i], grid, reach, holds=i in stepwise) for i in range(size)])
    played = np.column_stack(
        [_played(times, each, grid, reach, is_discrete=is_discrete) for each in values[:, size:].T]
    )
    rows = np.c_[readings[:-1], played, readings[1:]]
    return rows[np.isfinite(rows).all(1)], len(rows)


def _read(times: Array, values: Array, grid: Array, reach: float, *, holds: bool) -> Array:
    """At the grid's instants, as a controller would read it. NaN between values that are further apart than `reach`."""
    times, values = times[np.isfinite(values)], values[np.isfinite(values)]
    if not len(times):
        return grid * np.nan
    before = np.searchsorted(times, grid + 1e-9) - 1
    is_known = (before >= 0) & ((np.diff(times, append=np.inf)[before] <= reach) | (grid - times[before] < 1e-9))
    return np.where(is_known, values[before] if holds else np.interp(grid, times, values), np.nan)


def _played(times: Array, values: Array, grid: Array, reach: float, *, is_discrete: bool) -> Array:
    """The mean over each step, where a value holds until the next but for no longer than `reach`."""
    times, values = times[np.isfinite(values)], values[np.isfinite(values)]
    if not len(times) or len(grid) < 2:
        return grid[1:] * np.nan
    edges = np.union1d(grid, times[times < grid[-1]])
    last, firsts = np.searchsorted(times, edges[:-1], "right") - 1, np.searchsorted(edges, grid[:-1])
    held = np.where((last >= 0) & (edges[1:] - times[last] <= reach + 1e-9), values[last], np.nan)
    lowest, highest = (each.reduceat(held, firsts) for each in (np.minimum, np.maximum))
    means = np.add.reduceat(held * np.diff(edges), firsts) / np.diff(grid)
    return np.where(lowest == highest, lowest, np.nan if is_discrete else means)
