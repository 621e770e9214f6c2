"""A controller in a trial or in service, by name."""

import collections
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gp_control import tuning
from gp_control.archive import File
from gp_control.checks import Array
from gp_control.costs import NamedFunctions, plant_of
from gp_control.loop import ClosedLoop, Source
from gp_control.run_file import write_run
from gp_control.signals import Reading, Signals
from gp_control.strategy import MPCStrategy
from gp_control.timekeeping import Beat, Instant, Time, instant_of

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
        self._signals = self._untuned_signals = functions.signals
        self._untuned_plant = loop.first.model.plant
        self._rows: collections.deque[Array] = collections.deque(maxlen=LOGGED)
        self._times: collections.deque[Instant | None] = collections.deque(maxlen=LOGGED)
        self._beat: Beat | None = None

    def step(
        self,
        reading: Reading,
        time: Time | None = None,
        applied: Reading | None = None,
        preview: Preview | None = None,
        manual: Iterable[str] = (),
    ) -> Status:
        """The inputs for the present step. After an error the run is as it was.

        Args:
            reading: The outputs, set-points, parameters and disturbances by name. Other names are ignored. A value that
                is NaN, blank or not valid is replaced by the model's prediction, or with no model by the last value.
                At the first step it is refused.
            time: When it was taken: a date-time, a duration, or a number in the step's unit or in seconds. Give it at
                every step or at none. Steps that were missed are then bridged, and a wrong rate raises the alarm.
            applied: The inputs that the last step really had, if an interlock or an operator changed any. One that is
                left out was as advised. At the first step it is where all the actuators stand.
            preview: Set-points, parameters and disturbances from the next step on, as a frame or a dict of lists, with
                a row for each step. The last value holds, and so does a signal that has none. Given `time`, a frame
                whose index has date-times or durations is read by them.
            manual: The inputs that an operator holds, at their values in `applied`. The others are planned around them.
        """
        start, loop, signals = perf_counter(), self._loop, self._signals
        values, beat = signals.values(reading), self._beat_at(time)
        if loop.reading is None:
            signals.require_whole(values, "a run's first reading")
        observation, played = values / signals.units, None
        if applied is not None:
            played = signals.action(applied, "applied", otherwise=loop.action)
            signals.warn_of_units("applied", played[None], stacklevel=2)
            loop = loop.applying(played)
        held = signals.held_by_hand(manual, loop.action)
        if beat and preview is not None:
            preview = signals.preview_at(preview, beat.time, self._with_last(observation))
        rows = None if preview is None else signals.preview(preview, self._with_last(observation))
        if loop.reading is None:
            self._try_functions(observation)
        for _ in range(beat.passed - 1 if beat else 0):
            loop = loop.skipping()
        alarm = beat.alarm(signals.step) if beat else None
        self._loop, report = loop.advance(observation, preview=rows, manual=held, alarm=alarm)

        if played is not None and self._rows:
            self._rows[-1][len(values) :] = played
        self._rows.append(np.concatenate([values, report.action]))
        self._times.append(beat.time if beat else None)
        self._beat = beat
        return Status(
            inputs=signals.inputs_of(report.action),
            source=report.source,
            risk=report.risk,
            alarm=report.alarm,
            reading_used=report.reading_used,
            seconds=perf_counter() - start,
            _predict=lambda: self._outputs_of(report.predict()),
        )

    def tune(self, **changes: Any) -> None:
        """Change settings of this run from its next step on. Its estimate, its plan and its inputs carry on.

        Args:
            **changes: `limits`, `weights` and `move_costs` are dicts by name, as in `limits={"T": (None, 55)}`.
                `outputs` and `inputs` are dicts that replace whole signals, as for a rate. `risk` is a number.
        """
        self._retune(tuning.tuned(self._signals, changes), changes.get("risk", self._loop.first.model.plant.risk))

    @property
    def log(self) -> pd.DataFrame:
        """Its last 100,000 readings, each with the inputs that followed. The index is `time`, or the time so far."""
        names, steps = self._signals.all, np.arange(self._loop.step - len(self._rows), self._loop.step)
        index = pd.Index(list(self._times), name="time") if self._beat else self._signals.step.times(steps)
        return pd.DataFrame(np.reshape(self._rows, (-1, len(names))), index, list(names))

    def save(self, path: File) -> None:
        """Write a run in service, for `Controller.resume`. The controller is saved by itself.

        Args:
            path: Written atomically; or a binary file object.
        """
        if not self._loop.in_service or self._loop.estimate is None:
            raise ValueError("save is for a run in service, after its first step")
        first, plant = self._loop.first, self._untuned_plant
        assert isinstance(first, MPCStrategy)
        changes = tuning.changes_between((self._untuned_signals, plant.risk), (self._signals, first.model.plant.risk))
        write_run(path, self._loop, self._index, plant, self._untuned_signals, changes, first.batch_steps)

    def _retune(self, signals: Signals, risk: float) -> None:
        loop, functions = self._loop, replace(self._functions, signals=signals)
        if not tuning.changes_between((self._signals, loop.first.model.plant.risk), (signals, risk)):
            return
        assert isinstance(loop.first, MPCStrategy) and isinstance(loop.strategy, MPCStrategy)
        plant = plant_of(functions, risk, self._untuned_plant.history)
        first, strategy = (each.retuned(plant, functions.aims) for each in (loop.first, loop.strategy))
        _ = strategy.policy  # now, so that no step has to wait for it
        self._loop = replace(loop, first=first, strategy=strategy)
        self._signals, self._functions = signals, functions

    def _beat_at(self, time: Time | None) -> Beat | None:
        if self._rows and (time is None) != (self._beat is None):
            raise ValueError(f"time must be given at every step of a run or at none; got {time!r} at this one")
        if time is None:
            return None
        instant = instant_of(time, self._signals.step)
        return self._beat.following(instant, self._signals.step) if self._beat else Beat(instant)

    def _with_last(self, observation: Array) -> Array:
        last = self._loop.reading
        return observation if last is None else np.where(np.isnan(observation), last, observation)

    def _try_functions(self, observation: Array) -> None:
        plant = self._loop.strategy.model.plant
        rows = np.tile(np.r_[observation, plant.resting_action], (plant.input_dim + 1, 1))
        observations, actions = np.split(rows, [plant.observation_dim], axis=1)
        plant.try_functions(observations, actions)
        for reward in filter(None, (self._functions.reward, self._functions.aims.final_reward)):
            reward(observations, actions)

    def _outputs_of(self, observations: Array) -> pd.DataFrame:
        names = list(self._signals.outputs)
        ahead = pd.RangeIndex(1, len(observations) + 1, name="steps ahead")
        return pd.DataFrame((observations * self._signals.units)[:, : len(names)], ahead, names)
