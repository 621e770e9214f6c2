"""A frame with a row for each reading, as transitions. A row's action is the one that was played after its reading."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gp_control.checks import Array
from gp_control.data.columns import column, numbers_in
from gp_control.data.dataset import Transitions
from gp_control.data.times import clock_of, duration, numbered, segments, transitions_in, usual_interval

OVERLAP = 8  # transitions in a row, nearly all different. Fewer repeat by chance on a coarse sensor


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
    timing: Timing
    loss: str | None
    """A warning's text, if some of the log could not be used."""


def read_frame(
    frame: pd.DataFrame,
    observations: Iterable[str],
    actions: Iterable[str],
    time: str | None,
    step: object,
    *,
    stepwise: Collection[int],
    is_discrete: bool,
) -> FrameLog:
    """`stepwise` are the observed coordinates that cannot be interpolated, such as angles and set-points."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"frame must be a pandas DataFrame, such as pd.read_csv gives; got {type(frame).__name__}")
    observations, actions = _names("observations", observations), _names("actions", actions)
    roles = (("observations", observations), ("actions", actions))
    values = np.column_stack([numbers_in(column(frame, name, role)) for role, names in roles for name in names])
    clock, size = clock_of(frame, time), len(observations)
    step = None if step is None else duration(step)
    if clock is None and step is not None:
        raise ValueError("step needs the rows' times: name their column as time=, or make them the index")
    parts = segments(clock, values, keeps_beat=step is None) if clock else [numbered(frame.index)]
    usual = usual_interval(np.concatenate([times for times, _ in parts]))
    if step is not None and step < 0.9 * usual:
        raise ValueError(f"step is {step:g}, but the log has a row only every {usual:.3g}; date-times count in seconds")
    found = [
        transitions_in(times, values[rows], size, usual, step, stepwise=stepwise, is_discrete=is_discrete)
        for times, rows in parts
        if len(times) > 1
    ]
    kept = np.concatenate([np.zeros((0, values.shape[1] + size)), *(each for each, _ in found)])
    possible = sum(count for _, count in found)
    if not len(kept):
        blanks = dict(zip((*observations, *actions), np.isnan(values).sum(0), strict=True))
        name = max(blanks, key=blanks.__getitem__)
        why = f"{name!r} is blank in {blanks[name]:,}; if it is logged only on change, use ffill()"
        why = why if blanks[name] else f"they span less than a step of {step or usual:g}"
        raise ValueError(f"the frame's {len(frame):,} rows give no transition: {why}")
    loss = (
        f"{len(kept):,} transitions of the log were used, from {len(frame):,} rows. Gaps, uneven times or missing "
        f"values cost {possible - len(kept):,}"
    )
    tables = zip(np.split(kept, [size, values.shape[1]], 1), (observations, actions, observations), strict=True)
    before, played, after = (pd.DataFrame(table, columns=[*map(str, names)]) for table, names in tables)
    timing = Timing(None if time is None else str(time), step, None if clock is None else step or usual)
    return FrameLog(before, played, after, timing, loss if len(kept) < possible else None)


def continuing(log: FrameLog, timing: Timing, known: Transitions | None) -> FrameLog:
    """Without the segments that are among the `known` transitions, as when exports overlap. A model would take their
    noise for the plant's own. `timing` is that of the last log.
    """
    old, new = timing.period, log.timing.period
    if old and new and abs(new / old - 1) > 0.1:
        raise ValueError(f"this log has a step of {new:.3g}, and the earlier ones of {old:.3g}; resample it with step=")
    log = log._replace(timing=log.timing._replace(period=new or old))
    if known is None or min(known.size, len(log.actions)) < OVERLAP:
        return log
    ours, theirs = (_windows(each[:3]) for each in (log, known))
    weights = np.arange(1, 2 * OVERLAP, 2, dtype=np.uint64)
    is_varied = (np.diff(np.sort(ours, axis=1), axis=1) != 0).sum(1) >= OVERLAP - 2
    is_known = np.convolve(np.isin(ours @ weights, theirs @ weights) & is_varied, np.ones(OVERLAP)) > 0
    if not is_known.any():
        return log
    said = f"{is_known.sum():,} transitions of the log are left out, as the model has them already"
    states, actions, reached = (table[~is_known] for table in (log.states, log.actions, log.next_states))
    return FrameLog(states, actions, reached, log.timing, f"{log.loss}. {said}" if log.loss else said)


def _windows(tables: Sequence[pd.DataFrame | Array]) -> Array:
    """Hashes of OVERLAP transitions in a row, from each on. The order of the columns does not matter."""
    rows = pd.DataFrame(np.hstack([np.sort(each, axis=1) for each in tables]))
    return np.lib.stride_tricks.sliding_window_view(pd.util.hash_pandas_object(rows, index=False).to_numpy(), OVERLAP)


def _names(role: str, given: Iterable[str]) -> list[str]:
    names = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not names or given is None or isinstance(given, set) or len(set(map(str, names))) < len(names):
        raise ValueError(f"{role} must be a list of different columns' names, got {given!r}")
    return names
