"""A learned model by name, and the reading of logs for it."""

import math
import warnings
from dataclasses import dataclass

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
from gp_control.data.times import clock_of
from gp_control.model.runs import Log
from gp_control.signals import Signals
from gp_control.strategy import Identification


@dataclass(frozen=True)
class LogReader:
    signals: Signals
    step: float
    """In seconds, or in the unit of a log's times if those are numbers."""

    def transitions(self, frame: pd.DataFrame, time: str | None, known: Dataset) -> Transitions:
        """At the controller's step, and without those that are known already. A warning tells of any loss."""
        signals, names = self.signals, [*self.signals.observed, *self.signals.inputs]
        table = pd.DataFrame(signals.table(frame, "a log", names), frame.index, names)
        if time is not None:
            table[time] = column(frame, time, "time").array
        step = None if clock_of(table, time) is None else self.step
        angles = [name for name, output in signals.outputs.items() if output.period]
        stepwise = signals.positions([*angles, *signals.exogenous])
        log = read_frame(table, signals.observed, signals.inputs, time, step, stepwise=stepwise, is_discrete=False)
        log = continuing(log, Timing(), known.data if known.size else None)
        if log.loss:
            warnings.warn(log.loss, stacklevel=3)
        return Transitions.of(*(np.array(part, dtype=float, order="C") for part in log[:3]))


class Model:
    """What `identify` returns: a GP-NARX model of the plant. It never changes."""

    def __init__(self, identification: Identification, reader: LogReader, time: str | None) -> None:
        self._identification, self._reader, self._time = identification, reader, time
        self._signals, self._model = reader.signals, identification.model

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
            if time is None and isinstance(log, pd.DataFrame) and self._time in log.columns:
                time = self._time
            second = self._reader.transitions(log, time, self._identification.dataset)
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
        """A free run, as in `simulate(log[:10], log[10:])`. Rows are one step apart, as those of `run.log` are.

        Args:
            past: Rows of all the signals. Before them the plant is taken to have been at rest.
            inputs: The rows that follow, with the inputs. Set-points, parameters and disturbances that it lacks hold.

        Returns:
            The outputs' means and standard deviations, with the index of `inputs`. The latter have the noise in them.
        """
        signals, count = self._signals, len(self._signals.outputs)
        observations = self._whole(past, "past", signals.observed)
        actions = np.r_[
            self._whole(past, "past", tuple(signals.inputs)), self._whole(inputs, "inputs", tuple(signals.inputs))
        ]
        has_preview = any(name in inputs.columns for name in signals.exogenous)
        preview = signals.preview(inputs, observations[-1]) if has_preview else None
        mean, std = (
            pd.DataFrame((each * signals.units)[:, :count], inputs.index, list(signals.outputs))
            for each in simulate(self._model, observations, actions[:-1], preview)
        )
        return mean, std

    def _whole(self, frame: pd.DataFrame, role: str, names: tuple[str, ...]) -> Array:
        values = self._signals.table(frame, role, names)
        if not len(values):
            raise ValueError(f"{role} has no rows")
        for row, i in np.argwhere(np.isnan(values)):
            raise ValueError(f"{role} must be whole, and {names[i]!r} is missing in its row {row}")
        return values

    def _remedy(self, cause: Cause) -> str:
        name = self._signals.observed[cause.coordinate]
        return {
            "setpoint": f"try {name!r} among the parameters, or as what an output tracks",
            "disturbance": f"try {name!r} among the disturbances",
            "angle": f"try Output(period={math.tau:.5f}) for it",
            "history": 'try history="auto"',
        }[cause.kind]
