"""A frame with a row for each reading, as transitions. A row's action is the one that was played after its reading."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gp_mdp_envs.checks import Array
from psrl_agent.agents.experience import Transitions
from psrl_agent.agents.logs.columns import column, numbers_in
from psrl_agent.agents.logs.times import clock_of, duration, stretches, ticks_of, usual_interval

BRIDGED = 0.2  # of a step. A hole that is shorter costs nothing
OVERLAP = 8  # transitions in a row, nearly all different. Fewer repeat by chance on a coarse sensor
MOST_STEPS = 10**7


class FrameLog(NamedTuple):
    states: pd.DataFrame
    actions: pd.DataFrame
    next_states: pd.DataFrame
    timing: dict[str, Any]
    """As `Labels` keeps it."""
    loss: str | None
    """A warning's text, if some of the log could not be used."""


def read_frame(
    frame: Any, observations: Any, actions: Any, time: Any, step: Any, *, stepwise: Collection[int], is_discrete: bool
) -> FrameLog:
    """`stepwise` are the observed coordinates that cannot be interpolated, such as angles and set-points."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"frame must be a pandas DataFrame, such as pd.read_csv gives; got {type(frame).__name__}")
    observations, actions = _names("observations", observations), _names("actions", actions)
    roles = (("observations", observations), ("actions", actions))
    values = np.column_stack([numbers_in(column(frame, name, role)) for role, names in roles for name in names])
    clock, size, step = clock_of(frame, time), len(observations), None if step is None else duration(step)
    if clock is None and step is not None:
        raise ValueError("step needs the rows' times: name their column as time=, or make them the index")
    numbered = frame.index if frame.index.dtype.kind in "iu" and frame.index.is_monotonic_increasing else None
    rows = np.arange(len(frame))
    parts = (
        stretches(clock, values)
        if clock
        else [(np.asarray(rows if numbered is None or not numbered.is_unique else numbered, float), rows)]
    )
    usual = usual_interval(np.concatenate([times for times, _ in parts]))
    if step is not None and step < 0.9 * usual:
        raise ValueError(f"step is {step:g}, but the log has a row only every {usual:.3g}; date-times count in seconds")
    found = [
        _transitions(times, values[rows], size, usual, step, stepwise=stepwise, is_discrete=is_discrete)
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
    if (
        clock
        and step is None
        and sum(len(times) for times, _ in parts)
        < 0.6 * len(pd.DataFrame(np.c_[clock.times, values]).drop_duplicates())
    ):
        raise ValueError(
            "most rows share their time with others, as if it had been rounded; leave out time=, or give step="
        )
    loss = (
        f"{len(kept):,} transitions of the log were used, from {len(frame):,} rows. Gaps, uneven times or missing "
        f"values cost {possible - len(kept):,}"
    )
    tables = zip(np.split(kept, [size, values.shape[1]], 1), (observations, actions, observations), strict=True)
    before, played, after = (pd.DataFrame(table, columns=[*map(str, names)]) for table, names in tables)
    timing = {"time": None if time is None else str(time), "step": step, "period": clock and (step or usual)}
    return FrameLog(before, played, after, timing, loss if len(kept) < possible else None)


def fitted_to(log: FrameLog, timing: Mapping[str, Any], known: Transitions | None) -> FrameLog:
    """Without the stretches that are among the `known` transitions, as when exports overlap. A model would take their
    noise for the plant's own. `timing` is that of the last log.
    """
    if (old := timing.get("period")) and (new := log.timing["period"]) and abs(new / old - 1) > 0.1:
        raise ValueError(
            f"this log has a step of {new:.3g}, and the agent's earlier ones of {old:.3g}; resample it with step="
        )
    log = log._replace(timing=log.timing | {"period": log.timing["period"] or old})
    if known is None or min(known.size, len(log.actions)) < OVERLAP:
        return log
    ours, theirs = (_windows(each[:3]) for each in (log, known))
    weights = np.arange(1, 2 * OVERLAP, 2, dtype=np.uint64)
    is_varied = (np.diff(np.sort(ours, axis=1), axis=1) != 0).sum(1) >= OVERLAP - 2
    is_known = np.convolve(np.isin(ours @ weights, theirs @ weights) & is_varied, np.ones(OVERLAP)) > 0
    said = f"{is_known.sum():,} transitions of the log are left out, as the agent has them already"
    return (
        FrameLog(
            log.states[~is_known],
            log.actions[~is_known],
            log.next_states[~is_known],
            log.timing,
            ". ".join(filter(None, [log.loss, said])),
        )
        if is_known.any()
        else log
    )


def _windows(tables: Sequence[Any]) -> Array:
    """Hashes of OVERLAP transitions in a row, from each on. The order of the columns does not matter."""
    rows = pd.DataFrame(np.hstack([np.sort(each, axis=1) for each in tables]))
    return np.lib.stride_tricks.sliding_window_view(pd.util.hash_pandas_object(rows, index=False).to_numpy(), OVERLAP)


def _names(role: str, given: Any) -> list[Any]:
    names = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not names or given is None or isinstance(given, set) or len(set(map(str, names))) < len(names):
        raise ValueError(f"{role} must be a list of different columns' names, got {given!r}")
    return names


def _transitions(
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
