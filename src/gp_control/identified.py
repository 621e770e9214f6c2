"""A learned model by name."""

import functools
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.signal import StateSpace

from gp_control import checks
from gp_control.analysis.causes import Cause
from gp_control.analysis.check import Check, check
from gp_control.analysis.linear import LONGEST_RESPONSE, OperatingPoint, StepResponse
from gp_control.analysis.simulation import simulate
from gp_control.checks import Array, UnknownName, suggestion
from gp_control.data.columns import spelling
from gp_control.data.log import Log
from gp_control.data.times import clock_of
from gp_control.logs import read_log
from gp_control.model.verdict import Verdict
from gp_control.signals import Reading, Signals, names_in
from gp_control.strategy import Identification


class Model:
    """What `identify` returns: a GP-NARX model of the plant. It never changes."""

    def __init__(self, identification: Identification, signals: Signals, time: str | None) -> None:
        self._identification, self._signals, self._time = identification, signals, time
        self._model = identification.model

    def __repr__(self) -> str:
        fit, size = self._model.fit, len(self._model.data.log)
        if fit is None:
            return f"<Model with {size:,} transitions, too few for a fit>"
        kind = "nonlinear" if fit.kernel.is_nonlinear else "linear"
        outputs, inputs = fit.history
        return f"<Model from {size:,} transitions: {kind}, on {outputs} earlier outputs and {inputs} inputs>"

    @property
    def verdict(self) -> Verdict:
        """Whether it is fit for control: `ok`, and otherwise the `reasons`."""
        return self._identification.verdict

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
        return check(
            self._model,
            steps=checks.integer("steps", steps),
            second=None if second is None else Log.of(second),
            posterior_on=functools.partial(narx.learner.model, narx.fit),
            verdict=self.verdict,
            names=self._signals.names,
            units=self._signals.units,
            remedy=self._remedy,
        )

    def gains(self, at: Reading | None = None) -> pd.DataFrame:
        """The steady-state gains, outputs by inputs. That of an output which integrates its input is infinite.

        Args:
            at: The operating point, as for `linearize`.
        """
        gains = self._operating_point(at).gains() * self._output_units[:, None]
        return pd.DataFrame(gains, list(self._signals.outputs), list(self._signals.inputs))

    def step_response(self, at: Reading | None = None, *, steps: int | None = None) -> StepResponse:
        """Of the linearised model, per unit of each input, with 95% bands, `dead_times` and a `figure()`.

        Args:
            at: The operating point, as for `linearize`.
            steps: Its length; by default until it has settled.
        """
        signals = self._signals
        steps = None if steps is None else checks.integer("steps", steps, least=3, most=LONGEST_RESPONSE)
        responses = self._operating_point(at).step_responses(steps) * self._output_units[:, None, None]
        labels = [list(signals.outputs), list(signals.inputs), ["mean", "low", "high"]]
        # Codes that rise keep the signals' order, and let pandas look up a pair of them without a warning.
        codes = np.indices(responses.shape[1:]).reshape(3, -1).tolist()
        columns = pd.MultiIndex(labels, codes, names=["output", "input", None])
        times = signals.step.times(np.arange(len(responses)))
        return StepResponse(responses.reshape(len(times), -1), times, columns)

    def linearize(self, at: Reading | None = None) -> StateSpace:
        """A discrete `scipy.signal.StateSpace` from the inputs to the outputs, in deviations from an operating point.

        Its state is the outputs, their earlier values and the earlier inputs. Its `dt` is the step, in seconds if that
        is a duration.

        Args:
            at: Values of any signals. By default each is the data's mean. If it has outputs, the other outputs and
                inputs are those of a steady state, within the data's range; otherwise the outputs are.
        """
        a, b, c = self._operating_point(at).linearized()
        direct = np.zeros((len(c), b.shape[1]))
        return StateSpace(a, b, c * self._output_units[:, None], direct, dt=float(self._signals.step.value))

    def simulate(self, past: pd.DataFrame, inputs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A free run, as in `simulate(log[:10], log[10:])`. Rows must be one step apart, as in `run.log`.

        Args:
            past: Rows of all the signals. Before them the plant is taken to have been at rest. With a slow output, they
                should end at one of its readings.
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

    def _operating_point(self, at: Reading | None) -> OperatingPoint:
        signals = self._signals
        given: Reading = {} if at is None else at
        if not self._model.exists:
            raise ValueError(f"there is no model yet. {self.verdict.reasons[0]}")
        if not isinstance(given, Mapping | pd.Series):
            raise TypeError(f"at must be a dict of signals' values, such as {{{signals.all[0]!r}: 1.0}}; got {at!r}")
        row = np.full(len(signals.all), np.nan)
        for name, value in given.items():
            if name in signals.all:
                row[signals.all.index(name)] = checks.number(f"at[{name!r}]", value)
            elif isinstance(given, Mapping):  # a log's row has other columns too
                raise UnknownName(f"at has {name!r}, which is no signal{suggestion(str(name), signals.all)}")
        row[: len(signals.units)] /= signals.units
        return OperatingPoint.near(self._model, row)

    @property
    def _output_units(self) -> Array:
        return self._signals.units[: len(self._signals.outputs)]

    def _whole(self, frame: pd.DataFrame, role: str, names: tuple[str, ...]) -> Array:
        """A slow signal is drawn straight between its readings, and holds outside them."""
        values, signals = np.array(self._signals.table(frame, role, names)), self._signals
        slow = [signals.observed[i] for i in np.flatnonzero(self._model.data.log.waits > 1)]
        columns = [i for i, name in enumerate(names) if name in slow]
        values[:, columns] = pd.DataFrame(values[:, columns]).interpolate(limit_direction="both").to_numpy()
        for row, i in np.argwhere(np.isnan(values)):
            raise ValueError(f"{role} must be whole, and {names[i]!r} is missing or not valid in its row {row}")
        time = self._time_in(frame, role)
        if clock := clock_of(frame, time, self._signals.all):
            self._signals.step.require_fit(role, clock.times)
        return values

    def _time_in(self, frame: pd.DataFrame, role: str) -> str | None:
        """The column that `identify` was given, if the frame has it."""
        return self._time if self._time and spelling(self._time, names_in(frame, role), self._signals.all) else None

    def _remedy(self, cause: Cause) -> str:
        name = self._signals.observed[cause.coordinate]
        return {
            "setpoint": f"try {name!r} among the parameters, or as what an output tracks",
            "disturbance": f"try {name!r} among the disturbances",
            "angle": f"try Output(period={math.tau:.5f}) for it",
            "history": 'try history="auto"',
        }[cause.kind]
