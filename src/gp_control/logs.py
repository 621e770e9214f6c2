"""Logs by name, as a controller reads them."""

import contextlib
import math
import re
import warnings

import numpy as np
import pandas as pd

from gp_control.checks import Array
from gp_control.data.columns import column
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.frames import Timing, continuing, read_frame
from gp_control.data.times import clock_of, usual_interval
from gp_control.signals import Signals

DURATION = re.compile(r"\s*(\d+ days? )?\d+:\d\d:\d\d")  # as text, which is how `run.log.to_csv` writes its times
TIME_LIKE = re.compile(r"time|date|^t$", re.IGNORECASE)  # of a column's name


def read_log(signals: Signals, frame: pd.DataFrame, time: str | None, known: Dataset) -> Transitions:
    """At the controller's step, and without the transitions that are known already. A warning tells of any loss."""
    table = pd.DataFrame(signals.table(frame, "a log", signals.all), times_in(frame, time), signals.all)
    clock = clock_of(table, None)
    doubt = _unused_times(signals, frame) if clock is None else _unstated_unit(signals, table.index, clock.times)
    if doubt:
        warnings.warn(doubt, stacklevel=3)
    step = None if clock is None else signals.step.value
    angles = [name for name, output in signals.outputs.items() if output.period]
    stepwise = signals.positions([*angles, *signals.exogenous])
    log = read_frame(table, signals.observed, signals.inputs, None, step, stepwise=stepwise, is_discrete=False)
    log = continuing(log, Timing(), known.data if known.size else None)
    if log.loss:
        warnings.warn(log.loss, stacklevel=3)
    return Transitions.of(*(np.array(part, dtype=float, order="C") for part in log[:3]))


def times_in(frame: pd.DataFrame, time: str | None) -> pd.Index:
    """The column `time`, or else the index. `pd.concat` of a dict of logs has their times in its last level."""
    if time is not None and not isinstance(time, str | int):
        raise TypeError(f"time must be the name of a column, got {type(time).__name__}")
    last = frame.index.get_level_values(-1)
    if time is not None:
        times = pd.Index(column(frame, time, "time"), name=time)
    elif last.dtype.kind in "mM" or TIME_LIKE.search(str(last.name)):
        times = last
    else:
        times = frame.index
    if times.nlevels == 1 and times.dtype.kind == "O" and all(DURATION.match(str(each)) for each in times.dropna()):
        with contextlib.suppress(ValueError):  # the reader of times will name the row
            return pd.to_timedelta(times)
    return times


def _unused_times(signals: Signals, frame: pd.DataFrame) -> str | None:
    """A warning's text, if a column looks like a clock by which the rows are not one step apart."""
    for label, dtype in frame.dtypes.items():
        name = str(label).strip()
        if name in signals.all or not (dtype.kind in "mM" or TIME_LIKE.search(name)):
            continue
        with contextlib.suppress(ValueError):
            clock = clock_of(pd.DataFrame(index=times_in(frame, name)), None)
            if clock and (np.diff(clock.times) > 0).mean() > 0.9 and not signals.step.fits(clock.times):
                return (
                    f"the log's rows are taken to be one step of {signals.step} apart, which by its column {name!r} "
                    f"they are not; if that has their times, pass time={name!r}"
                )
    return None


def _unstated_unit(signals: Signals, index: pd.Index, times: Array) -> str | None:
    """A warning's text, if plain numbers are resampled to a duration. They might be minutes."""
    usual = usual_interval(np.unique(times[np.isfinite(times)]))
    if not signals.step.is_duration or index.dtype.kind not in "iuf" or len(times) < 2:
        return None
    if math.isclose(usual, signals.step.value, rel_tol=0.1):
        return None
    return (
        f"the log's times are plain numbers, and are taken as seconds: a row every {usual:.3g} s, for a step of "
        f"{signals.step}. To state their unit, convert them with pd.to_timedelta(..., unit=), or give step as a number"
    )
