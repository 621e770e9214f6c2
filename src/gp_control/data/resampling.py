"""A log's readings at the instants of a step, and its inputs between them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from gp_control.checks import Array
from gp_control.data.rates import usual_wait
from gp_control.data.segments import JITTER, Timeline, UnclearTimes, spans_of

BRIDGED = 0.2  # of a step. A hole that is shorter costs nothing
LONG_GAP = 100  # steps, after which the instants begin anew. So a gap takes no memory
PAUSE = 1000  # steps
SLOW = 1.5  # steps between a signal's readings, from which on it is not interpolated
ROUNDING = 1e-6  # of the usual interval


class Steps(NamedTuple):
    readings: Array
    """[n + 1, size]."""
    inputs: Array
    """[n, inputs], each between two readings."""
    are_joined: Array
    """[n], whether those two are surely one step apart."""
    skipped: int
    """The steps that gaps and uneven times have cost."""


def as_logged(timeline: Timeline, values: Array, size: int) -> Steps:
    """Each row is a step."""
    spans, intervals = spans_of(timeline), timeline.intervals / timeline.usual
    are_joined = np.abs(intervals - 1) < JITTER if spans is None else spans == 1
    is_inside = np.isfinite(intervals)
    if spans is None and are_joined.sum() < 0.5 * is_inside.sum():
        raise UnclearTimes("the log's times are too uneven to show which rows are one step apart; give step=")
    skipped = _cost(intervals[is_inside & ~are_joined])
    return Steps(values[:, :size], values[:-1, size:], are_joined, skipped)


def resampled(
    timeline: Timeline, values: Array, size: int, step: float, *, stepwise: Collection[int], is_discrete: bool
) -> Steps:
    """`stepwise` are the readings that cannot be interpolated."""
    spans, step = spans_of(timeline), step / timeline.usual
    intervals, reach = timeline.intervals / timeline.usual, max(1 + JITTER, step)
    if spans is not None:  # so that jitter changes nothing. A logger that is late now and then loses no row either
        if (spans == 1).any():  # rows off the beat shorten the usual interval
            step /= intervals[spans <= 1].sum() / (spans == 1).sum()
        if (spans == 0).any():  # a row off the beat, as a laboratory's is, adds its values to the nearest
            values = pd.DataFrame(values).groupby(np.append(0, np.cumsum(spans > 0))).last().to_numpy()
        intervals, reach = spans[spans > 0], max(1.0, BRIDGED * step)
        step = round(step) if abs(step - round(step)) < 0.02 * step else step
    times, possible = _end_to_end(intervals, step)
    grid = step * np.arange(int((times[-1] + ROUNDING) / step) + 1)

    readings = [_reading(times, values[:, i], grid, step, reach, holds=i in stepwise) for i in range(size)]
    inputs = [_played(times, each, grid, reach, is_discrete=is_discrete) for each in values[:, size:].T]
    always = np.zeros(len(times))  # a signal that no row lacks
    is_read = np.isfinite(_interpolated(times, always, grid, reach, holds=True))
    are_joined = is_read[:-1] & is_read[1:] & np.isfinite(_played(times, always, grid, reach, is_discrete=False))
    return Steps(np.column_stack(readings), np.column_stack(inputs), are_joined, possible - int(are_joined.sum()))


def _cost(gaps: Array) -> int:
    """In transitions. A pause between two experiments is no loss of all its steps."""
    return int(np.where(gaps > PAUSE, 1, gaps.round().clip(1)).sum())


def _end_to_end(intervals: Array, step: float) -> tuple[Array, int]:
    """Times at which each run begins on a multiple of `step`, well after the last; and the steps that they span."""
    is_seam = intervals > LONG_GAP * step
    elapsed = np.append(0, np.where(is_seam, 0, intervals).cumsum())
    firsts, runs = np.append(0, np.flatnonzero(is_seam) + 1), np.append(0, is_seam.cumsum())
    lengths = np.floor((np.diff(elapsed[firsts], append=elapsed[-1]) + ROUNDING) / step)
    starts = step * np.append(0, (lengths + 4).cumsum())
    in_gaps = _cost(intervals[is_seam & np.isfinite(intervals)] / step)
    return elapsed - elapsed[firsts][runs] + starts[runs], int(lengths.sum() + in_gaps)


def _reading(times: Array, values: Array, grid: Array, step: float, reach: float, *, holds: bool) -> Array:
    """At the grid's instants, as a controller would read it. A slow signal is put on the nearest ones."""
    is_read = np.isfinite(values)
    times, values = times[is_read], values[is_read]
    if not len(times):
        return grid * np.nan
    wait = float(np.median(np.diff(times))) if usual_wait(is_read) > 1 else 0.0
    if wait < SLOW * step:
        return _interpolated(times, values, grid, max(reach, (1 + JITTER) * wait), holds=holds)
    found = grid * np.nan
    found[(times / step).round().astype(int).clip(0, len(grid) - 1)] = values
    return found


def _interpolated(times: Array, values: Array, grid: Array, reach: float, *, holds: bool) -> Array:
    """NaN between values that are further apart than `reach`."""
    before = np.searchsorted(times, grid + ROUNDING) - 1
    is_on_a_row = grid - times[before] < ROUNDING
    is_known = (before >= 0) & (is_on_a_row | (np.diff(times, append=np.inf)[before] <= reach + ROUNDING))
    return np.where(is_known, np.where(is_on_a_row | holds, values[before], np.interp(grid, times, values)), np.nan)


def _played(times: Array, values: Array, grid: Array, reach: float, *, is_discrete: bool) -> Array:
    """The mean over each step, where a value holds until the next but for no longer than `reach`."""
    times, values = times[np.isfinite(values)], values[np.isfinite(values)]
    if not len(times) or len(grid) < 2:
        return grid[1:] * np.nan
    nearest = grid[(np.searchsorted(grid, times + ROUNDING) - 1)]
    times = np.where(times - nearest < ROUNDING, nearest, times)
    edges = np.union1d(grid, times[times < grid[-1]])
    last, firsts = np.searchsorted(times, edges[:-1], "right") - 1, np.searchsorted(edges, grid[:-1])
    held = np.where((last >= 0) & (edges[1:] - times[last] <= reach + ROUNDING), values[last], np.nan)
    lowest, highest = (each.reduceat(held, firsts) for each in (np.minimum, np.maximum))
    means = np.add.reduceat(held * np.diff(edges), firsts) / np.diff(grid)
    return np.where(lowest == highest, lowest, np.nan if is_discrete else means)
