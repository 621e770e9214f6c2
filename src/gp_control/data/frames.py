"""A frame with a row for each reading, as transitions. A row's action is the one that was played after its reading.

A transition joins two rows that are surely one step apart. Anything else is a break.
"""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gp_control.checks import Array
from gp_control.data.columns import column, numbers_in
from gp_control.data.rates import are_between_readings, usual_wait
from gp_control.data.resampling import Steps, as_logged, resampled
from gp_control.data.segments import Timeline, UnclearTimes, coarsely_timed, numbered, timeline_of
from gp_control.data.times import Clock, clock_of, duration, guessed_clock, is_duration

SAME_STEP = 0.1  # the share by which two steps may differ
IN_SECONDS = re.compile(r"(?<![a-z])(s|secs?|seconds?)$|[(\[](s|secs?|seconds?)[)\]]", re.IGNORECASE)  # of a name
IN_OTHER_UNITS = re.compile(r"(?<![a-z])(ms|mins?|minutes?|h|hrs?|hours?|days?)(?![a-z])", re.IGNORECASE)


class Timing(NamedTuple):
    """How a log was read."""

    time: str | None = None
    """The column of its times."""
    step: float | None = None
    """That it was resampled to."""
    period: float | None = None
    """Of its transitions."""


class FrameLog(NamedTuple):
    states: pd.DataFrame
    actions: pd.DataFrame
    next_states: pd.DataFrame
    follows: Array
    timing: Timing
    warnings: list[str]
    """Of what could not be used, or had to be assumed."""


class Layout(NamedTuple):
    """What a log's signals are."""

    observations: Sequence[str]
    actions: Sequence[str]
    stepwise: Collection[int] = ()
    """The observed coordinates that cannot be interpolated, such as angles and set-points."""
    is_discrete: bool = False
    may_be_slow: bool = False
    """Whether an observed signal may be read only now and then, with NaN between."""

    @property
    def names(self) -> list[str]:
        return [*self.observations, *self.actions]


def read_frame(frame: pd.DataFrame, layout: Layout, time: str | None, step: object) -> FrameLog:
    """With no `step`, it is the log's own."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"frame must be a pandas DataFrame, such as pd.read_csv gives; got {type(frame).__name__}")
    roles = {"observations": _names("observations", layout.observations), "actions": _names("actions", layout.actions)}
    layout = layout._replace(observations=roles["observations"], actions=roles["actions"])
    others = [*layout.names, time]
    columns = [numbers_in(column(frame, name, role, others)) for role, names in roles.items() for name in names]
    log = read_values(frame, np.column_stack(columns), layout, time, step)
    if step is not None and log.timing.period is None:
        raise ValueError("step needs the rows' times: name their column as time=, or make them the index")
    return log


def read_values(frame: pd.DataFrame, values: Array, layout: Layout, time: str | None, step: object) -> FrameLog:
    """`values` are those of the frame's signals. If it has no times, its rows are taken to be one `step` apart."""
    clock = clock_of(frame, time, layout.names) or guessed_clock(frame, layout.names)
    labels, length = _run_labels(frame, clock, layout), None if step is None else duration(step)
    is_timed = clock is not None and (clock.has_unit or not clock.is_guessed)
    try:
        if clock is None:
            timeline = numbered(frame.index, values, labels)
        else:
            timeline = timeline_of(clock, values, labels, keeps_beat=length is None or not is_timed)
        doubts = _doubts_of_step(clock, timeline.usual, step) if clock and length and len(timeline.rows) > 1 else []
        steps = _steps(timeline, values, layout, length if is_timed else None)
    except UnclearTimes:
        # The user has not named these times, so the rows are said to be one step apart.
        coarse = coarsely_timed(clock, labels) if clock and clock.is_guessed else None
        if coarse is None or (is_timed and length and not math.isclose(coarse.usual, length, rel_tol=2 * SAME_STEP)):
            raise
        timeline, doubts, is_timed = coarse, [], is_timed and length is not None
        steps = _steps(timeline, values, layout, None)

    is_missing = _missing(steps, layout)
    is_kept = steps.are_joined & ~is_missing.any(1)
    if not is_kept.any():
        why = _why_none(values, layout, clock, length or timeline.usual)
        raise ValueError(f"the frame's {len(frame):,} rows give no transition: {'; '.join([why, *doubts])}")
    if causes := _losses(steps, is_missing, timeline, layout):
        doubts.append(f"{is_kept.sum():,} transitions of the log were used, from {len(frame):,} rows. {causes}")
    observations, actions = [*map(str, layout.observations)], [*map(str, layout.actions)]
    may_continue = np.isfinite(steps.readings[is_kept.argmax()]).all()  # an earlier log, which only a reading can show
    return FrameLog(
        states=pd.DataFrame(steps.readings[:-1][is_kept], columns=observations),
        actions=pd.DataFrame(steps.inputs[is_kept], columns=actions),
        next_states=pd.DataFrame(steps.readings[1:][is_kept], columns=observations),
        follows=np.append(may_continue, np.diff(np.flatnonzero(is_kept)) == 1),
        timing=Timing(None if time is None else str(time), length, (length or timeline.usual) if is_timed else None),
        warnings=doubts,
    )


def continuing(log: FrameLog, last: Timing) -> FrameLog:
    """Refuses a log with another step than the `last`."""
    old, new = last.period, log.timing.period
    if old and new and abs(new / old - 1) > SAME_STEP:
        raise ValueError(f"this log has a step of {new:.3g}, and the earlier ones of {old:.3g}; resample it with step=")
    return log._replace(timing=log.timing._replace(period=new or old))


def _steps(timeline: Timeline, values: Array, layout: Layout, step: float | None) -> Steps:
    values, size = values[timeline.rows], len(layout.observations)
    if not np.isfinite(timeline.intervals).any():
        return Steps(values[:, :size], values[:-1, size:], np.zeros(len(timeline.intervals), dtype=bool), 0)
    if step is None:
        return as_logged(timeline, values, size)
    if step < (1 - SAME_STEP) * timeline.usual:
        raise ValueError(
            f"step is {step:g}, but the log has a row only every {timeline.usual:.3g}; date-times count in seconds"
        )
    return resampled(timeline, values, size, step, stepwise=layout.stepwise, is_discrete=layout.is_discrete)


def _run_labels(frame: pd.DataFrame, clock: Clock | None, layout: Layout) -> Array:
    """A number for each row, from the index's outer levels. `pd.concat` of a dict of logs has its keys there."""
    index, taken = frame.index, {*map(str, layout.names), clock.name if clock else "index"}
    levels = [i for i in range(index.nlevels - 1) if str(index.names[i]) not in taken]
    levels = [i for i in levels if index.get_level_values(i).nunique() <= len(index) / 2]
    if not levels:
        return np.zeros(len(frame), dtype=int)
    return np.asarray(frame.groupby(level=levels, sort=False, dropna=False, observed=True).ngroup())


def _doubts_of_step(clock: Clock, usual: float, step: object) -> list[str]:
    """Plain numbers have no unit, so only rows that are one step apart bear out that they are seconds."""
    length = duration(step)
    if clock.has_unit or math.isclose(usual, length, rel_tol=SAME_STEP):
        return []
    if clock.is_guessed:
        return [
            f"the log's rows are taken to be one step of {length:g} apart, which by its column {clock.name!r} they are "
            f"not; if that has their times, pass time={clock.name!r}"
        ]
    if not is_duration(step) or IN_SECONDS.search(clock.name):
        return []
    remedy = "To state their unit, convert them with pd.to_timedelta(..., unit=), or give step as a number"
    if IN_OTHER_UNITS.search(clock.name):
        raise ValueError(f"step is a duration, and the times in {clock.name!r} are plain numbers. {remedy}")
    return [
        f"the log's times are plain numbers, and are taken as seconds: a row every {usual:.3g} s, for a step of "
        f"{length:g} s. {remedy}"
    ]


def _missing(steps: Steps, layout: Layout) -> Array:
    """[steps, signals]: the values that a transition lacks. A slow signal lacks none between its readings."""
    is_missing = np.isnan(steps.readings)
    rows = np.flatnonzero(np.append(steps.are_joined, False) | np.append(False, steps.are_joined))
    for i in np.flatnonzero(is_missing.any(0) & layout.may_be_slow):
        is_read = ~is_missing[rows, i]
        is_missing[rows, i] &= ~are_between_readings(np.r_[True, is_read, True], usual_wait(is_read))[1:-1]
    return np.c_[is_missing[:-1] | is_missing[1:], np.isnan(steps.inputs)] & steps.are_joined[:, None]


def _losses(steps: Steps, is_missing: Array, timeline: Timeline, layout: Layout) -> str:
    causes = []
    ends = np.r_[True, np.isinf(timeline.intervals), True]
    if skipped := steps.skipped + (ends[:-1] & ends[1:]).sum():  # with the rows that are a run by themselves
        causes.append(f"Gaps or uneven times cost {skipped:,}")
    if is_missing.any():
        names = ", ".join(repr(layout.names[i]) for i in np.flatnonzero(is_missing.any(0)))
        causes.append(f"Missing values of {names} cost {is_missing.any(1).sum():,}")
    if timeline.ambiguous:
        causes.append(
            f"{timeline.ambiguous:,} rows share their times with others and are left out, as their order is unknown. "
            "A sort by local time does that when the clocks go back; export the times with their zone"
        )
    if timeline.untimed:
        causes.append(f"{timeline.untimed:,} rows have no time")
    return ". ".join(causes)


def _why_none(values: Array, layout: Layout, clock: Clock | None, step: float) -> str:
    blanks = np.isnan(values).sum(0)
    if len(values) < 2:
        return "that takes two"
    if clock and np.isnan(clock.times).sum() > blanks.max():
        return f"{clock.name!r} is blank in {np.isnan(clock.times).sum():,}"
    if blanks.any():
        name = layout.names[blanks.argmax()]
        advice = "if it is logged only on change, use ffill()"
        if name in layout.observations and not layout.may_be_slow:
            advice = f"if it is read only now and then, give the agent a plant=Plant(); {advice}"
        return f"{name!r} is blank in {blanks.max():,}; {advice}"
    return f"no run of them spans a step of {step:g} without a gap"


def _names(role: str, given: Iterable[str]) -> list[str]:
    names = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not names or given is None or isinstance(given, set) or len(set(map(str, names))) < len(names):
        raise ValueError(f"{role} must be a list of different columns' names, got {given!r}")
    return names
