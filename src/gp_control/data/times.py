"""A log's clock: its rows in order and once each, where they do not follow on, and their transitions at a step."""

import contextlib
import datetime as dt
import itertools
import zoneinfo
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from gp_control import checks
from gp_control.checks import Array
from gp_control.data.columns import bad_row, column, numbers_in

HOUR = 3600.0
REGULAR = 0.8  # the share of intervals that are the usual one, in a log that was sampled by a clock
BRIDGED = 0.2  # of a step. A hole that is shorter costs nothing
MOST_STEPS = 10**7


class Clock(NamedTuple):
    times: Array
    """In seconds if they were date-times. NaN where one is missing."""
    local_start: dt.datetime | None = None
    """What 0 stands for, if they had no time zone."""


def clock_of(frame: pd.DataFrame, time: str | None) -> Clock | None:
    """Without `time` it is the index, unless that only numbers the rows."""
    numbers_rows = frame.index.dtype.kind in "iu" and frame.index.name is None
    if time is None and (numbers_rows or frame.index.nlevels > 1):
        return None
    values = pd.Series(frame.index, name=frame.index.name or "index") if time is None else column(frame, time, "time")
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if values.dtype.kind == "m":
        return Clock(values.dt.total_seconds().to_numpy(float, na_value=np.nan))
    first = next(iter(values.dropna()), 0)
    if values.dtype.kind != "M" and pd.notna(pd.to_numeric(str(first).replace(",", "."), errors="coerce")):
        times = numbers_in(values)
        return Clock(times - times[np.isfinite(times)][:1].sum())
    instants = pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce")
    if len(rows := np.flatnonzero(instants.isna() & values.notna())):
        raise bad_row(values, rows[0], "a number or an ISO 8601 time", "Convert it with pd.to_datetime and its format=")
    start = instants.min()
    is_local = pd.notna(start) and pd.Timestamp(first).tzinfo is None
    times = (instants - start).dt.total_seconds().to_numpy(float, na_value=np.nan)
    return Clock(times, start.tz_localize(None).to_pydatetime(warn=False) if is_local else None)


def duration(step: object) -> float:
    """In the times' own unit, or in seconds."""
    if isinstance(step, str | dt.timedelta | np.timedelta64):
        with contextlib.suppress(ValueError):
            step = pd.Timedelta(step).total_seconds() if str(step).strip("0123456789. ") else float(str(step))
    return checks.positive("step", step)


def numbered(index: pd.Index) -> tuple[Array, Array]:
    """Times and rows for a frame with no clock. Row numbers that rise and skip show where rows were dropped."""
    rows, counts = np.arange(len(index)), index.dtype.kind in "iu" and index.is_monotonic_increasing and index.is_unique
    return np.asarray(index if counts else rows, dtype=float), rows


def segments(clock: Clock, values: Array, *, keeps_beat: bool) -> list[tuple[Array, Array]]:
    """Rising times, and their rows. There are several if the clock starts again, as when two runs are in one file.

    If it `keeps_beat`, each row is to be a step, so most must have a time of their own.
    """
    rows = np.flatnonzero(np.isfinite(clock.times))
    back, forth = ((sign * np.diff(clock.times[rows]) > 0).sum() for sign in (-1, 1))
    if min(back, forth) > 0.1 * len(rows):  # in no order at all
        rows = rows[np.argsort(clock.times[rows], kind="stable")]
    elif back > forth:
        rows = rows[::-1]
    times = _without_clock_changes(clock.times[rows], clock.local_start)
    is_new = ~pd.DataFrame(np.c_[times, values[rows]]).duplicated().to_numpy()
    times, rows = times[is_new], rows[is_new]
    usual, parts = usual_interval(times), [np.arange(len(times))]
    restarts = np.flatnonzero(np.diff(times) < -2.5 * usual) + 1
    crowded = [(np.abs(np.diff(each)) < usual / 2).sum() for each in (times, np.sort(times))]
    if crowded[1] > crowded[0] + 2 * len(restarts):  # so they overlap
        parts = np.split(parts[0], restarts)
    ordered = [part[np.argsort(times[part], kind="stable")] for part in parts]
    latest = [part[np.append(np.diff(times[part]) > 0, True)[: len(part)]] for part in ordered]
    if keeps_beat and sum(map(len, latest)) < 0.6 * len(times):
        raise ValueError("most rows share their time, as if it had been rounded; leave out time=, or give step=")
    return [(times[part], rows[part]) for part in latest]


def usual_interval(times: Array) -> float:
    intervals = np.diff(times)
    if not len(intervals := intervals[intervals > 0]):
        return 1.0
    middle = np.median(intervals)
    near = intervals[np.abs(intervals - middle) < 0.6 * middle]
    return float(near.mean() if len(near) else middle)


def ticks_of(times: Array, usual: float) -> Array | None:
    """The number of usual intervals since the first row, whatever the jitter. None for a log that keeps no beat."""
    counts = np.arange(len(times))
    # A gap shifts all later rows, and jitter only its own.
    late = ndimage.median_filter(times / usual - counts, 5, mode="mirror" if len(times) > 2 else "nearest")
    intervals = np.diff(times) / usual
    is_usual = (np.abs(intervals - 1) < 0.4) | ((np.abs(np.diff(late)) < 0.5) & (np.abs(intervals - 1) < 0.8))
    spans = np.where(is_usual, 1, intervals.round())
    return np.append(0, spans.cumsum()) if is_usual.sum() >= REGULAR * len(intervals) - 2 else None


def _without_clock_changes(times: Array, local_start: dt.datetime | None) -> Array:
    """Local times jump by an hour, at instants at which some time zone changes its offset."""
    if local_start is None or (usual := usual_interval(times)) > HOUR / 2:
        return times
    jumps, shifts = np.diff(times) - usual, np.zeros(len(times))
    for row in itertools.islice(np.flatnonzero(np.abs(np.abs(jumps) - HOUR) < usual / 2), 100):
        middle = local_start + dt.timedelta(seconds=(times[row] + times[row + 1]) / 2)
        zones = map(zoneinfo.ZoneInfo, zoneinfo.available_timezones())
        if any(zone.utcoffset(middle) != zone.utcoffset(middle.replace(fold=1)) for zone in zones):
            shifts[row + 1] = np.sign(jumps[row]) * HOUR
    return times - shifts.cumsum()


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
