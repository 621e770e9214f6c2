"""A controller in a trial or in service, by name."""

import collections
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gp_control.archive import File
from gp_control.checks import Array
from gp_control.costs import NamedFunctions
from gp_control.loop import ClosedLoop, Source
from gp_control.signals import Reading
from gp_control.storage import write_run

LOGGED = 100_000  # steps
Preview: TypeAlias = Mapping[str, ArrayLike] | pd.DataFrame


@dataclass(frozen=True, kw_only=True, eq=False)
class Status:
    """What `Run.step` returns.

    Attributes:
        inputs: What to apply now, by name.
        source: "fallback" if that chose them, with any dither; "recovery" if nothing was safe, and these get back
            inside the limits soonest; otherwise "plan".
        risk: The chance, from 0 to 1, that the plan which they begin crosses a limit. It is 0 where there are none,
            and NaN while there is no model to judge by.
        alarm: Why the controller no longer trusts its plans, or None. In service the fallback then comes first.
        reading_used: False if the model's prediction stood in for some of the reading.
        seconds: How long the step took.
    """

    inputs: dict[str, float]
    source: Source
    risk: float
    alarm: str | None
    reading_used: bool
    seconds: float
    _predict: Callable[[], pd.DataFrame] = field(repr=False)

    @property
    def predicted(self) -> pd.DataFrame:
        """The outputs under that plan, by the steps ahead from 1. It has no rows while there is no model."""
        return self._predict()


class Run:
    """What `Controller.start` returns. Call `step` with each reading, and apply the inputs that it gives."""

    def __init__(self, loop: ClosedLoop, index: int, functions: NamedFunctions) -> None:
        self._loop, self._index, self._functions = loop, index, functions
        self._signals = functions.signals
        self._rows: collections.deque[Array] = collections.deque(maxlen=LOGGED)

    def step(self, reading: Reading, *, applied: Reading | None = None, preview: Preview | None = None) -> Status:
        """The inputs for the present step. After an error the run is as it was.

        Args:
            reading: The outputs, set-points, parameters and disturbances by name. Other names are ignored. A value that
                is NaN, blank or not valid is replaced by the model's prediction, or with no model by the last value.
                At the first step it is refused.
            applied: The inputs that the last step really had, if an interlock or an operator changed any. One that is
                left out was as advised. At the first step it is where all the actuators stand.
            preview: Set-points, parameters and disturbances from the next step on, as a frame or a dict of lists, with
                a row for each step. The last value holds, and so does a signal that has none.
        """
        start, loop, signals = time.perf_counter(), self._loop, self._signals
        values = signals.values(reading)
        if loop.reading is None:
            signals.require_whole(values, "a run's first reading")
        observation, played = values / signals.units, None
        if applied is not None:
            played = signals.action(applied, "applied", otherwise=loop.action)
            signals.warn_of_units("applied", played[None], stacklevel=2)
        rows = None if preview is None else signals.preview(preview, self._with_last(observation))
        if loop.reading is None:
            self._try_functions(observation)
        self._loop, report = (loop if played is None else loop.applying(played)).advance(observation, preview=rows)
        if played is not None and self._rows:
            self._rows[-1][len(values) :] = played
        self._rows.append(np.r_[values, report.action])
        return Status(
            inputs=signals.inputs_of(report.action),
            source=report.source,
            risk=report.risk,
            alarm=report.alarm,
            reading_used=report.reading_used,
            seconds=time.perf_counter() - start,
            _predict=lambda: self._outputs_of(report.predict()),
        )

    @property
    def log(self) -> pd.DataFrame:
        """Its last 100,000 readings, each with the inputs that followed. The index is the time since it began."""
        names = self._signals.all
        steps = np.arange(self._loop.step - len(self._rows), self._loop.step)
        return pd.DataFrame(np.reshape(self._rows, (-1, len(names))), self._signals.step.times(steps), list(names))

    def save(self, path: File) -> None:
        """Write a run in service, for `Controller.resume`. The controller is saved by itself.

        Args:
            path: Written atomically; or a binary file object.
        """
        if not self._loop.in_service or self._loop.estimate is None:
            raise ValueError("save is for a run in service, after its first step")
        write_run(path, self._loop, self._index, self._signals)

    def _with_last(self, observation: Array) -> Array:
        last = self._loop.reading
        return observation if last is None else np.where(np.isnan(observation), last, observation)

    def _try_functions(self, observation: Array) -> None:
        plant = self._loop.strategy.model.plant
        rows = np.tile(np.r_[observation, plant.resting_action], (plant.input_dim + 1, 1))
        observations, actions = np.split(rows, [plant.observation_dim], axis=1)
        plant.try_functions(observations, actions)
        self._functions.reward(observations, actions)

    def _outputs_of(self, observations: Array) -> pd.DataFrame:
        names = list(self._signals.outputs)
        ahead = pd.RangeIndex(1, len(observations) + 1, name="steps ahead")
        return pd.DataFrame((observations * self._signals.units)[:, : len(names)], ahead, names)
