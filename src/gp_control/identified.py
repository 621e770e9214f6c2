"""A learned model by name, and the reading of logs for it."""

import contextlib
import math
import re
import warnings

import numpy as np
import pandas as pd

from gp_control import checks
from gp_control.analysis.causes import Cause
from gp_control.analysis.check import Check, check
from gp_control.analysis.simulation import simulate
from gp_control.checks import Array
from gp_control.data.columns import column
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.frames import Timing, continuing, read_frame
from gp_control.data.times import clock_of, usual_interval
from gp_control.model.runs import Log
from gp_control.signals import Signals, names_in
from gp_control.strategy import Identification

DURATION = re.compile(r"\s*(\d+ days? )?\d+:\d\d:\d\d")  # as text, which is how `run.log.to_csv` writes its times
TIME_LIKE = re.compile(r"time|date|^t$", re.IGNORECASE)  # of a column's name


def read_log(signals: Signals, frame: pd.DataFrame, time: str | None, known: Dataset) -> Transitions:
    """At the controller's step, and without the transitions that are known already. A warning tells of any loss."""
    table = pd.DataFrame(signals.table(frame, "a log", signals.all), _times(frame, time), signals.all)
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


def _times(frame: pd.DataFrame, time: str | None) -> pd.Index:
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
            clock = clock_of(pd.DataFrame(index=_times(frame, name)), None)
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


class Model:
    """What `identify` returns: a GP-NARX model of the plant. It never changes."""

    def __init__(self, identification: Identification, signals: Signals, time: str | None) -> None:
        self._identification, self._signals, self._time = identification, signals, time
        self._model = identification.model

    def __repr__(self) -> str:
        fit, size = self._model.fit, self._model.data.transitions.size
        if fit is None:
            return f"<Model with {size:,} transitions, too few for a fit>"
        kind = "nonlinear" if fit.kernel.is_nonlinear else "linear"
        outputs, inputs = fit.history
        return f"<Model from {size:,} transitions: {kind}, on {outputs} earlier outputs and {inputs} inputs>"

    @property
    def history(self) -> tuple[int, int]:
        """The NARX orders: how many earlier readings and earlier inputs it reads."""
        return self._model.lags.observations, self._model.lags.actions

    @property
    def outliers(self) -> list[int]:
        """The transitions that it leaves out as gross errors, counted from 0 over all its logs."""
        return list(self._identification.dataset.outliers)

    def check(self, log: pd.DataFrame | None = None, *, steps: int = 10, time: str | None = None) -> Check:
        """How well it predicts data that it has not seen. Print the result.

        Args:
            log: A second log to judge on, which is not learned from. By default, blocks of its own data are held out
                in turn.
            steps: How far ahead to judge it, besides one step.
            time: The log's column of times; by default the one that `identify` was given, if the log has it.
        """
        second, narx = None, self._identification.narx
        if log is not None:
            time = self._time_in(log, "log") if time is None else time
            second = read_log(self._signals, log, time, self._identification.dataset)
            if not second.size:
                raise ValueError("log has no transitions that are new to the model; give check another, or none")
        found = check(
            self._model,
            steps=checks.integer("steps", steps),
            second=second,
            posterior_on=lambda rows: narx.learner.model(narx.fit, Log(rows.inputs, rows.next_states)),
            names=self._signals.names,
            remedy=self._remedy,
        )
        return found.in_units(self._signals.units)

    def simulate(self, past: pd.DataFrame, inputs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A free run, as in `simulate(log[:10], log[10:])`. Rows must be one step apart, as in `run.log`.

        Args:
            past: Rows of all the signals. Before them the plant is taken to have been at rest.
            inputs: The rows that follow, with the inputs. Set-points, parameters and disturbances that it lacks hold.

        Returns:
            The outputs' means and standard deviations, with the index of `inputs`. The latter have the noise in them.
        """
        signals, count = self._signals, len(self._signals.outputs)
        before = self._whole(past, "past", signals.all)
        observations, earlier = np.split(before, [len(signals.observed)], axis=1)
        actions = np.r_[earlier, self._whole(inputs, "inputs", tuple(signals.inputs))]
        held = signals.held_in(inputs, "inputs")
        given = [name for name in signals.exogenous if name not in held]
        future = np.tile(observations[-1], (len(inputs), 1))
        future[:, signals.positions(given)] = self._whole(inputs, "inputs", tuple(given))
        preview = future[:, count:]
        mean, std = (
            pd.DataFrame((each * signals.units)[:, :count], inputs.index, list(signals.outputs))
            for each in simulate(self._model, observations, actions[:-1], preview)
        )
        return mean, std

    def _whole(self, frame: pd.DataFrame, role: str, names: tuple[str, ...]) -> Array:
        values = self._signals.table(frame, role, names)
        for row, i in np.argwhere(np.isnan(values)):
            raise ValueError(f"{role} must be whole, and {names[i]!r} is missing or not valid in its row {row}")
        time = self._time_in(frame, role)
        if clock := clock_of(pd.DataFrame(index=_times(frame, time)), None):
            self._signals.step.require_fit(role, clock.times)
        return values

    def _time_in(self, frame: pd.DataFrame, role: str) -> str | None:
        """The column that `identify` was given, if the frame has it."""
        return self._time if self._time in names_in(frame, role) else None

    def _remedy(self, cause: Cause) -> str:
        name = self._signals.observed[cause.coordinate]
        return {
            "setpoint": f"try {name!r} among the parameters, or as what an output tracks",
            "disturbance": f"try {name!r} among the disturbances",
            "angle": f"try Output(period={math.tau:.5f}) for it",
            "history": 'try history="auto"',
        }[cause.kind]
