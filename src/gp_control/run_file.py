"""The schema of a saved run or episode. docs/formats.md describes the file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np

from gp_control import tuning
from gp_control.archive import File, Format, damaged, read_archive, write_archive
from gp_control.checks import Array
from gp_control.data.dataset import Dataset
from gp_control.estimation import Sample, StateEstimate
from gp_control.faults import SensorRecord
from gp_control.loop import ClosedLoop
from gp_control.mpc.problem import Trajectories, WarmStart
from gp_control.observer import Observer
from gp_control.plant import LONGEST_HORIZON, PlantSpec
from gp_control.signals import Signals
from gp_control.tuning import Change

RUN = Format("psrl-episode", 2, "a saved episode")
# The names of arrays, in the order of the fields that they fill.
SENSORS = "sensors/last", "sensors/repeats", "sensors/ages", "sensors/is_stuck", "extremes"
OBSERVER = "filter/covariance", "filter/sensor_variances", "filter/recent_variances", "filter/sums", "filter/last"
PLAN = "plan/x", "plan/gains", "plan/margins"


class StoredLoop(msgspec.Struct):
    """What tells one controller's runs from those of another with as many signals."""

    readings: list[str]
    periods: list[float | None]
    """Of the outputs."""
    inputs: list[tuple[str, float, float]]
    """Each with its range."""
    step: float

    @classmethod
    def of(cls, signals: Signals) -> "StoredLoop":
        periods = [each.period for each in signals.outputs.values()]
        inputs = [(name, each.low, each.high) for name, each in signals.inputs.items()]
        return cls(list(signals.observed), periods, inputs, signals.step.value)


class RunHeader(msgspec.Struct, omit_defaults=True):
    index: int
    """Among its controller's runs, which decides its random numbers."""
    step: int
    transitions: int
    """That the model had when the run began."""
    trusted: int
    """The readings in a row of which all was used. In version 1, below 0, those of which some was not."""
    disagreement: float
    signals: StoredLoop | None = None
    """An agent's episode has none."""
    origin: list[float] | None = None
    """The actions' bounds and the first logged transition, which tell one loop from others of its size."""
    changes: list[Change] = []
    batch_steps: Annotated[int, msgspec.Meta(gt=0, le=LONGEST_HORIZON)] | None = None
    is_guess: bool = False


def _origin(plant: PlantSpec, dataset: Dataset) -> list[float]:
    first = [part[0] for part in dataset.batches[0][:3]] if dataset.size else []
    return np.nan_to_num(np.concatenate([plant.action_low, plant.action_high, *first])).tolist()


def write_run(
    file: File,
    loop: ClosedLoop,
    index: int,
    plant: PlantSpec,
    signals: Signals | None = None,
    changes: Sequence[Change] = (),
    batch_steps: int | None = None,
) -> None:
    """Of one in service, after its first step. `plant` and `signals` are as they were before any `changes`."""
    estimate, plan, moves = loop.estimate, loop.warm_start.plan, loop.learned + loop.unlearned
    assert estimate is not None and loop.action is not None
    arrays = {
        "action": loop.action,
        "observations": estimate.observations,
        "actions": estimate.actions,
        "disturbance": estimate.disturbance,
    }
    arrays.update(zip(SENSORS, estimate.sensors, strict=True))
    if observer := estimate.observer:
        arrays.update(zip(OBSERVER, observer[:5], strict=True))
    if loop.held is not None:
        arrays["held"] = loop.held
    if moves:
        arrays["inputs"], arrays["targets"] = map(np.array, zip(*moves, strict=True))
    if plan:
        arrays.update(zip(PLAN, plan, strict=True))
    header = RunHeader(
        index=index,
        step=loop.step,
        transitions=loop.first.model.data.dataset.size,
        trusted=estimate.whole,
        disagreement=estimate.disagreement,
        signals=StoredLoop.of(signals) if signals else None,
        origin=_origin(plant, loop.first.model.data.dataset),
        changes=list(changes),
        batch_steps=batch_steps,
        is_guess=estimate.is_guess,
    )
    write_archive(file, RUN, msgspec.to_builtins(header), arrays)


class StoredRun:
    def __init__(self, file: File, plant: PlantSpec, dataset: Dataset, signals: Signals | None = None) -> None:
        self._file = file
        fields, arrays = read_archive(file, RUN)
        try:
            self.header = msgspec.convert(fields, RunHeader)
            self._decode(_of_version_1(self.header, arrays) if fields["version"] == 1 else arrays)
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise damaged(file, RUN, error) from error
        if signals and self.header.signals:
            theirs, ours = map(msgspec.structs.asdict, (self.header.signals, StoredLoop.of(signals)))
            for name in ours:
                if theirs[name] != ours[name]:
                    raise ValueError(f"{file} is of a controller with the {name} {theirs[name]}, not {ours[name]}")
        if (len(self._estimate.disturbance), len(self._action)) != (plant.observation_dim, plant.action_dim):
            raise ValueError(
                f"{file} is of another plant than this one, with {plant.observation_dim} readings and "
                f"{plant.action_dim} actions"
            )
        origin = self.header.origin or []  # a run that began with no data has only the bounds
        if origin != _origin(plant, dataset)[: len(origin)]:
            raise ValueError(f"{file} is of another loop: its inputs' ranges or its first log are not this one's")

    def resumed(self, fresh: ClosedLoop) -> ClosedLoop:
        """What the model had learned in the run is taken over, unless it has had more data since."""
        step, model = self.header.step, fresh.strategy.model
        loop = replace(
            fresh,
            step=step,
            is_tracking_due=True,
            estimate=self._estimate,
            reading=self._estimate.observations[0],
            action=self._action,
            held=self._held,
            warm_start=WarmStart(self._plan),
        )
        is_same_model = self.header.transitions == model.data.dataset.size and fresh.strategy.policy
        if is_same_model and {len(move.x) for move in self._moves} == {model.regressors.input_dim}:
            return replace(loop, strategy=fresh.strategy.updated(self._moves, (), step, None), learned=self._moves)
        return loop

    def tuned(self, signals: Signals, risk: float) -> tuple[Signals, float]:
        """With the changes that were made in the run."""
        try:
            return tuning.with_changes(signals, risk, self.header.changes)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged(self._file, RUN, error) from error

    def _decode(self, arrays: dict[str, Array]) -> None:
        header = self.header
        if min(header.index, header.step) < 0 or not all(np.isfinite(each).all() for each in arrays.values()):
            raise ValueError("its numbers are out of range")
        size = len(arrays["observations"][0])
        self._action = arrays["action"].ravel()
        self._held = arrays["held"].reshape(self._action.shape) if "held" in arrays else None
        last, repeats, ages, is_stuck = (arrays[name].reshape(size) for name in SENSORS[:-1])
        self._estimate = StateEstimate(
            observations=arrays["observations"].reshape(-1, size),
            actions=arrays["actions"].reshape(-1, len(self._action)),
            disturbance=arrays["disturbance"].reshape(size),
            sensors=SensorRecord(last, repeats, ages, is_stuck > 0, arrays["extremes"].reshape(2, size)),
            observer=_observer_from(arrays) if OBSERVER[0] in arrays else None,
            whole=max(0, header.trusted),
            disagreement=header.disagreement,
            is_guess=header.is_guess,
        )
        self._plan = Trajectories(*(arrays[name] for name in PLAN)) if PLAN[0] in arrays else None
        self._moves = tuple(map(Sample._make, zip(arrays.get("inputs", ()), arrays.get("targets", ()), strict=True)))


def _observer_from(arrays: dict[str, Array]) -> Observer:
    size, count = len(arrays[OBSERVER[0]]), len(arrays[OBSERVER[1]])
    shapes = (size, size), count, count, (2, count), count
    covariance, sensor, recent, sums, last = (
        arrays[name].reshape(shape) for name, shape in zip(OBSERVER, shapes, strict=True)
    )
    return Observer(covariance, sensor, recent, sums, last, {})


def _of_version_1(header: RunHeader, arrays: dict[str, Array]) -> dict[str, Array]:
    """Its disturbance was that of a slow filter, and as much of a fast one's as stood out from the noise."""
    slow, fast, variance = (arrays[f"load/{name}"] for name in ("slow", "fast", "variance"))
    disturbance = slow + fast * np.maximum(0, 1 - 3 / 7 * variance / (np.square(fast) + 1e-100))
    zeros = np.zeros(len(slow), dtype=np.int64)
    sensors = arrays["repeats/reading"], zeros, zeros + max(0, -header.trusted), zeros
    return arrays | {"disturbance": disturbance} | dict(zip(SENSORS[:-1], sensors, strict=True))
