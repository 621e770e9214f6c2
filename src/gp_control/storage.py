"""The schemas of a fit and a data set in files. Their names are fixed, whatever those in the code become."""

import functools
import itertools
from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np

from gp_control.checks import Array
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.rows import chained
from gp_control.model.fit import Fit, TimeScales
from gp_control.model.kernel import Kernel
from gp_control.model.modes import Boundary

Vector = list[float]
Matrix = list[Vector]
# The names of arrays, in the order of the fields that they fill.
TRANSITIONS = "states", "actions", "next_states", "rewards", "terminated", "follows"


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
