"""Where a frame has its times, and what they are as numbers."""

import contextlib
import datetime as dt
import re
import warnings
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from gp_control import checks
from gp_control.checks import Array
from gp_control.data.columns import NUMBER_LIKE, bad_row, column, names_of, numbers_in, spelling

HOUR, DAY = 3600.0, 86400.0
TIME_LIKE = re.compile(r"(?i:time|date)|^t$")  # of a name
DURATION = r"(\d+ days? )?\d+:\d\d:\d\d(\.\d+)?$"  # or a time of day. It is how `run.log.to_csv` writes its times
NUMERIC_DATE = r"^(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)\b"
SPELLED_OUT = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|\d ?[ap]m$)|^\d{4}[./-]\d"
CONVERT = "Convert it with pd.to_datetime and its format="


class Clock(NamedTuple):
    times: Array
    """NaN where one is missing."""
    name: str
    has_unit: bool
    """If so, they are seconds. Plain numbers have none."""
    is_guessed: bool = False
    """Whether it is a column that the user did not name."""


def clock_of(frame: pd.DataFrame, time: str | None, signals: Collection[object] = ()) -> Clock | None:
    """The column `time`, or else the index, unless that only numbers the rows."""
    if time is not None and not isinstance(time, str | int):
        raise TypeError(f"time must be the name of a column, got {type(time).__name__}")
    if time is not None:
        return _clock(column(frame, time, "time", signals))
    levels = [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    timed = [each for each in levels if each.dtype.kind in "mM" or TIME_LIKE.search(str(each.name))]
    level = max(timed, key=pd.Index.nunique, default=levels[-1])
    numbers_rows = level.dtype.kind in "iu" and level.name is None
    if numbers_rows or (len(levels) > 1 and not timed and not _has_dates(level) and level.dtype.kind != "f"):
        return None
    return _clock(pd.Series(level, name=level.name or "index"))


def guessed_clock(frame: pd.DataFrame, signals: Collection[object]) -> Clock | None:
    """The finest column that has the look of a clock. To ignore it would join rows across its gaps, or backwards."""
    names, clocks = names_of(frame), []
    taken = {spelling(name, names, signals) for name in signals}
    for name, (_, values) in zip(names, frame.items(), strict=False):
        if name in taken or not (TIME_LIKE.search(name) or _has_dates(values)):
            continue
        with contextlib.suppress(ValueError):
            clock = _clock(values.rename(name), is_guessed=True)
            if np.isfinite(clock.times).mean() > 0.5 and (_has_dates(values) or _counts_evenly(clock.times)):
                clocks.append(clock)
    return max(clocks, key=lambda each: len(np.unique(each.times)), default=None)


def duration(step: object) -> float:
    """In the times' own unit, or in seconds."""
    if is_duration(step):
        with contextlib.suppress(ValueError):
            step = pd.Timedelta(step).total_seconds()
    elif isinstance(step, str):
        with contextlib.suppress(ValueError):
            step = float(step)
    return checks.positive("step", step)


def is_duration(step: object) -> bool:
    return isinstance(step, dt.timedelta | np.timedelta64) or (
        isinstance(step, str) and bool(step.strip("0123456789. "))
    )


def _clock(values: pd.Series, *, is_guessed: bool = False) -> Clock:
    name = str(values.name)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if values.dtype.kind not in "iufmM" and _has_dates(values):
        values = _parsed(values, may_guess=is_guessed)
    if values.dtype.kind == "M":
        values = pd.to_datetime(values, utc=True)
        values = values - values.min() if values.notna().any() else pd.Series(pd.NaT, values.index, "m8[ns]")
    if values.dtype.kind == "m":
        return Clock(values.dt.total_seconds().to_numpy(float, na_value=np.nan), name, True, is_guessed)
    if (
        values.dtype.kind == "O"
        and values.notna().any()
        and not any(re.match(NUMBER_LIKE, str(each)) for each in values)
    ):
        raise bad_row(values, int(values.notna().argmax()), "a number or a date", "Name the log's times as time=")
    times = numbers_in(values)
    return Clock(times - times[np.isfinite(times)][:1].sum(), name, False, is_guessed)


def _has_dates(values: pd.Series | pd.Index) -> bool:
    """Or durations, also as text."""
    if values.dtype.kind != "O":
        return values.dtype.kind in "mM"
    sample = pd.Series(values).dropna().head(9)
    return any(
        re.search(r"\d:\d|\d[./-]\d+[./-]\d|\d{4}-\d|\dT\d|[A-Za-z]{3}\W+\d{2,4}\b", str(each)) for each in sample
    )


def _parsed(values: pd.Series, *, may_guess: bool) -> pd.Series:
    """Date-times or durations from text. Text with no digit, such as a header that is repeated, is a missing time."""
    text = values.astype(object).map(str).astype(object).str.strip()
    is_given = text.str.contains(r"\d").to_numpy(bool)
    text = text.where(is_given)
    given = text[is_given]
    if given.str.match(DURATION).all():
        return _past_midnight(pd.to_timedelta(text, errors="coerce"))
    if re.match(NUMERIC_DATE, given.iloc[0]):
        readings = [_dates(text, dayfirst=each) for each in _day_orders(given, may_guess=may_guess)]
        if len(readings) > 1 and not may_guess:
            raise bad_row(values, int(is_given.argmax()), "a date with only one reading", CONVERT)
        instants = min(readings, key=lambda each: each.max() - each.min())
    else:
        instants = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        if instants[is_given].isna().any() and re.search(SPELLED_OUT, given.iloc[0]):
            instants = _dates(text, dayfirst=False)
    for row in np.flatnonzero(instants.isna().to_numpy() & is_given):
        raise bad_row(values, int(row), "a number or a date", CONVERT)
    return instants


def _day_orders(text: pd.Series, *, may_guess: bool) -> list[bool]:
    """The values of `dayfirst` that dates such as 13/03/2025 leave open."""
    first, second, year = text.str.extract(NUMERIC_DATE).astype(float).to_numpy().T
    if (second > 12).any() and not (first > 12).any():
        return [False]
    may_begin_with_year = (year <= 31).all() and not may_guess
    is_sure = (first == second).all() or ((first > 12).any() and not (second > 12).any())
    return [True] if is_sure and not may_begin_with_year else [True, False]


def _dates(text: pd.Series, *, dayfirst: bool) -> pd.Series:
    """By the first row's format if that fits all, which is many times faster."""
    with warnings.catch_warnings(action="ignore"):  # pandas' advice on formats
        form = guess_datetime_format(text.dropna().iloc[0], dayfirst=dayfirst) or "mixed"
        instants = pd.to_datetime(text, format=form, dayfirst=dayfirst, utc=True, errors="coerce")
        if form != "mixed" and instants.count() < text.count():
            return pd.to_datetime(text, format="mixed", dayfirst=dayfirst, utc=True, errors="coerce")
    return instants


def _past_midnight(times: pd.Series) -> pd.Series:
    """Times of day start again each day."""
    jumps = times.dt.total_seconds().ffill().diff().fillna(0).to_numpy()
    days = -np.sign(jumps) * ((np.abs(jumps) > DAY - HOUR) & (times.max().total_seconds() < DAY))
    return times + pd.to_timedelta(days.cumsum(), unit="D").to_numpy()


def _counts_evenly(times: Array) -> bool:
    """As a residence time or a temperature named t does not. Gaps are whole multiples of the shortest interval."""
    intervals = np.diff(times[np.isfinite(times)])
    if not len(intervals := intervals[intervals != 0]):
        return False
    intervals = intervals * np.sign(np.quantile(intervals, 0.5, method="lower"))
    is_even = np.abs(intervals / np.median(np.abs(intervals)) - 1) < 0.3
    multiples = intervals / np.abs(intervals).min()
    return bool(is_even.mean() > 0.7 or ((intervals > 0).mean() > 0.9 and np.allclose(multiples, multiples.round())))
