"""The schemas of a fit, a data set and a run in files. Their names are fixed, whatever those in the code become."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np

from gp_control.archive import File, Format, damaged, read_archive, write_archive
from gp_control.checks import Array
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.rows import chained
from gp_control.estimation import DisturbanceFilter, FlatLineTest, Sample, StateEstimate
from gp_control.loop import ClosedLoop
from gp_control.model.fit import Fit, TimeScales
from gp_control.model.kernel import Kernel
from gp_control.model.modes import Boundary
from gp_control.mpc.problem import Trajectories, WarmStart
from gp_control.plant import PlantSpec
from gp_control.signals import Signals

Vector = list[float]
Matrix = list[Vector]
RUN = Format("psrl-episode", 1, "a saved episode")
# The names of arrays, in the order of the fields that they fill.
TRANSITIONS = "states", "actions", "next_states", "rewards", "terminated", "follows"
DISTURBANCE = "load/slow", "load/fast", "load/variance", "load/last_miss", "load/surprise", "load/pending"
FLAT_LINE = "repeats/reading", "repeats/misses", "repeats/load"
PLAN = "plan/x", "plan/gains", "plan/margins"


class StoredTimeScales(msgspec.Struct, array_like=True):
    lookahead: int
    stopping: int
    predictable: int
    settles: bool = True


class StoredFit(msgspec.Struct, kw_only=True):
    rows: int
    kept_until: int = 0
    kind: str = ""
    history: tuple[int, int]
    units: tuple[Vector, Vector, Vector, Vector]
    kernel: tuple[Vector, Vector, Matrix, Vector, Vector]
    """Lengthscales, gains, slopes, signals and noises."""
    is_mirrored: bool = False
    switches: list[tuple[bool, int, int, float]] = []
    """Each mode's boundary: whether it is on a next value, its column, its sign and its threshold."""
    errors: Matrix | None = None
    time_scales: StoredTimeScales | None = None

    @classmethod
    def of(cls, fit: Fit) -> "StoredFit":
        kernel, times = fit.kernel, fit.time_scales
        centres, scales, offsets, sizes = (each.tolist() for each in fit.units)
        return cls(
            rows=fit.rows,
            kept_until=fit.kept_until,
            kind=fit.kind,
            history=fit.history,
            units=(centres, scales, offsets, sizes),
            kernel=(
                kernel.lengthscales.tolist(),
                kernel.gains.tolist(),
                kernel.slopes.tolist(),
                kernel.signals.tolist(),
                kernel.noises.tolist(),
            ),
            is_mirrored=fit.is_mirrored,
            switches=[(each.is_ahead, each.column, each.sign, each.threshold) for each in fit.boundaries],
            errors=None if fit.errors is None else fit.errors.tolist(),
            time_scales=StoredTimeScales(*times) if times else None,
        )

    def restored(self) -> Fit:
        centres, scales, offsets, sizes = map(np.array, self.units)
        lengthscales, gains, slopes, signals, noises = map(np.array, self.kernel)
        times = self.time_scales
        return Fit(
            rows=self.rows,
            kept_until=self.kept_until,
            kind=self.kind,
            history=self.history,
            units=(centres, scales, offsets, sizes),
            kernel=Kernel(lengthscales=lengthscales, gains=gains, slopes=slopes, signals=signals, noises=noises),
            is_mirrored=self.is_mirrored,
            boundaries=tuple(Boundary(*each) for each in self.switches),
            errors=None if self.errors is None else np.array(self.errors),
            time_scales=TimeScales(times.lookahead, times.stopping, times.predictable, times.settles)
            if times
            else None,
        )


class StoredService(msgspec.Struct):
    """The model that is in service, which may be of fewer data than the file has."""

    batches: Annotated[int, msgspec.Meta(gt=0)]
    outliers: tuple[int, ...]
    fits: dict[str, StoredFit]

    @classmethod
    def of(cls, dataset: Dataset, fits: Mapping[str, Fit]) -> "StoredService":
        return cls(len(dataset.batches), dataset.outliers, {name: StoredFit.of(fit) for name, fit in fits.items()})

    def restored(self, whole: Dataset) -> tuple[Dataset, dict[str, Fit]]:
        fits = {name: fit.restored() for name, fit in self.fits.items()}
        dataset = functools.reduce(Dataset.extended, whole.batches[: self.batches], Dataset())
        rows = [*self.outliers, *(fit.rows - 1 for fit in fits.values())]
        if self.batches > len(whole.batches) or "posterior" not in fits or not all(0 <= n < dataset.size for n in rows):
            raise ValueError("its model in service is not of its data")
        return whole if self.batches == len(whole.batches) else dataset.with_outliers(set(self.outliers)), fits


def arrays_of(dataset: Dataset) -> dict[str, Array]:
    arrays = dict(zip(TRANSITIONS, dataset.data, strict=True)) if dataset.size else {}
    return arrays | {"batch_sizes": np.diff(dataset.starts).astype(np.int64)}


def dataset_from(arrays: dict[str, Array], outliers: tuple[int, ...], *, size: int, actions: int) -> Dataset:
    """`size` and `actions` are the numbers of observed coordinates and of actions that it must have."""
    sizes = arrays["batch_sizes"]
    if not len(sizes):
        return Dataset()
    if "follows" not in arrays:  # older files have no segments, which were found in this way
        arrays = arrays | {"follows": chained(arrays["states"], arrays["next_states"])}
    data, count = Transitions(*(arrays[name] for name in TRANSITIONS)), int(sizes.sum())
    shapes = [(count, size), (count, actions), (count, size), (count,), (count,), (count,)]
    if [column.shape for column in data] != shapes or sizes.min() < 1:
        raise ValueError("its arrays have the wrong shapes")
    if np.isinf([data.states, data.next_states]).any() or not np.isfinite(data.actions).all():
        raise ValueError("its transitions are not finite")
    data = data._replace(follows=data.follows.astype(bool))
    starts = tuple(itertools.accumulate(sizes.tolist(), initial=0))
    batches = map(Transitions, *(np.split(column, starts[1:-1]) for column in data))
    return Dataset(tuple(batches), starts, outliers)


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
    disagreement: float
    signals: StoredLoop | None = None
    """An agent's episode has none."""
    origin: Vector | None = None
    """The actions' bounds and the first logged transition, which tell one loop from others of its size."""


def _origin(plant: PlantSpec, dataset: Dataset) -> Vector:
    first = [part[0] for part in dataset.batches[0][:3]] if dataset.size else []
    return np.nan_to_num(np.concatenate([plant.action_low, plant.action_high, *first])).tolist()


def write_run(file: File, loop: ClosedLoop, index: int, signals: Signals | None = None) -> None:
    """Of one in service, after its first step. It is small enough to write at every step."""
    estimate, plan, moves = loop.estimate, loop.warm_start.plan, loop.learned + loop.unlearned
    assert estimate is not None and loop.action is not None
    arrays = {
        "action": loop.action,
        "observations": estimate.observations,
        "actions": estimate.actions,
        "extremes": estimate.extremes,
    }
    arrays.update(zip(DISTURBANCE, vars(estimate.disturbance).values(), strict=True))
    arrays.update(zip(FLAT_LINE, vars(estimate.flat_line).values(), strict=True))
    if moves:
        arrays["inputs"], arrays["targets"] = map(np.array, zip(*moves, strict=True))
    if plan:
        arrays.update(zip(PLAN, plan, strict=True))
    header = RunHeader(
        index=index,
        step=loop.step,
        transitions=loop.first.model.data.dataset.size,
        trusted=estimate.trusted,
        disagreement=estimate.disagreement,
        signals=StoredLoop.of(signals) if signals else None,
        origin=_origin(loop.first.model.plant, loop.first.model.data.dataset),
    )
    write_archive(file, RUN, msgspec.to_builtins(header), arrays)


class StoredRun:
    def __init__(self, file: File, plant: PlantSpec, dataset: Dataset, signals: Signals | None = None) -> None:
        fields, arrays = read_archive(file, RUN)
        try:
            self.header = msgspec.convert(fields, RunHeader)
            self._decode(arrays)
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise damaged(file, RUN, error) from error
        if signals and self.header.signals:
            theirs, ours = map(msgspec.structs.asdict, (self.header.signals, StoredLoop.of(signals)))
            for name in ours:
                if theirs[name] != ours[name]:
                    raise ValueError(f"{file} is of a controller with the {name} {theirs[name]}, not {ours[name]}")
        if (self._estimate.extremes.shape[1], len(self._action)) != (plant.observation_dim, plant.action_dim):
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
            warm_start=WarmStart(self._plan),
        )
        is_same_model = self.header.transitions == model.data.dataset.size and fresh.strategy.policy
        if is_same_model and {len(move.x) for move in self._moves} == {model.regressors.input_dim}:
            return replace(loop, strategy=fresh.strategy.updated(self._moves, (), step, None), learned=self._moves)
        return loop

    def _decode(self, arrays: dict[str, Array]) -> None:
        header = self.header
        if min(header.index, header.step) < 0 or not all(np.isfinite(each).all() for each in arrays.values()):
            raise ValueError("its numbers are out of range")
        size = len(arrays["observations"][0])
        self._action = arrays["action"].ravel()
        self._estimate = StateEstimate(
            observations=arrays["observations"].reshape(-1, size),
            actions=arrays["actions"].reshape(-1, len(self._action)),
            extremes=arrays["extremes"].reshape(2, size),
            trusted=header.trusted,
            disturbance=DisturbanceFilter(*(arrays[name].reshape(size) for name in DISTURBANCE)),
            flat_line=FlatLineTest(*(arrays[name].reshape(size) for name in FLAT_LINE)),
            disagreement=header.disagreement,
        )
        self._plan = Trajectories(*(arrays[name] for name in PLAN)) if PLAN[0] in arrays else None
        self._moves = tuple(map(Sample._make, zip(arrays.get("inputs", ()), arrays.get("targets", ()), strict=True)))
