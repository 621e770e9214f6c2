"""A log's clock: its rows in order, once each, and where they do not follow from one another."""

import contextlib
import datetime as dt
import itertools
import zoneinfo
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from gp_control import checks
from gp_control.checks import Array
from gp_control.data.columns import bad_row, column, numbers_in

HOUR = 3600.0
REGULAR = 0.8  # the share of intervals that are the usual one, in a log that was sampled by a clock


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
