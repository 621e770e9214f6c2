"""Transitions, their segments, and the batches in which they arrived."""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.growing import appended
from gp_control.data.repeats import LOOK_BACK, Fingerprints, is_fine_grained
from gp_control.data.rows import chained, following, segment_positions


class Transitions(NamedTuple):
    """A reading that is missing is NaN."""

    states: Array
    actions: Array
    next_states: Array
    rewards: Array
    """NaN where none was logged."""
    terminated: Array
    follows: Array
    """Whether a row is the step after the one above it. Otherwise it begins a segment."""

    @classmethod
    def of(cls, states: Array, actions: Array, next_states: Array, follows: Array | None = None) -> "Transitions":
        """With no rewards and no endings. By default a row follows if it begins at the reading that ends the last."""
        follows = chained(states, next_states) if follows is None else follows
        count = len(actions)
        return cls(states, actions, next_states, np.full(count, np.nan), np.zeros(count, dtype=bool), follows)

    @property
    def size(self) -> int:
        return len(self.actions)

    @property
    def inputs(self) -> Array:
        return np.concatenate([self.states, self.actions], axis=1)

    def where(self, rows: Array) -> "Transitions":
        """By a mask or by numbers. A row that is left out ends its segment."""
        rows = np.arange(self.size)[rows]
        return Transitions(*(column[rows] for column in self))._replace(follows=following(self.follows, rows))

    def whole(self) -> "Transitions":
        """The rows that have no missing reading."""
        is_whole = np.asarray(np.isfinite(self.states + self.next_states).all(1))
        return self if is_whole.all() else self.where(is_whole)


class ScreeningState(NamedTuple):
    """What new rows are compared with, until all are screened again."""

    rows: int
    """That it has seen."""
    due: float
    """The number of rows at which that is."""
    doubts: int
    """The rows since then that were far from the others, or stale."""
    low: Array
    high: Array
    """Of each observation and action, without the outliers."""
    flat: Array
    """For how many steps each reading has now stayed the same."""
    longest: Array
    """And the most for which it has rightly done so."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """It is what is kept safe. Every model follows from it, so an interrupted update loses nothing."""

    batches: Sequence[Transitions] = ()
    """When models are fitted, and their rounding, depend on how the rows arrived."""
    starts: Sequence[int] = (0,)
    """The first row of each batch, and of the next."""
    outliers: tuple[int, ...] = ()
    """The rows that no model sees."""
    screening: ScreeningState | None = None
    fingerprints: Fingerprints = field(default_factory=Fingerprints)
    """Of its first batches. Those of the others are taken when they are needed."""

    @property
    def size(self) -> int:
        return self.starts[-1]

    @functools.cached_property
    def data(self) -> Transitions:
        return _concatenated(self.batches)

    def extended(self, batch: Transitions) -> "Dataset":
        """Its first row can follow only if it begins at the last reading, since copies of a plant may take turns."""
        batch = self._joined(batch)
        return replace(
            self,
            batches=appended(self.batches, batch),
            starts=appended(self.starts, self.size + batch.size),
            fingerprints=vars(self).get("_all_fingerprints", self.fingerprints),
        )

    def without_repeats(self, batch: Transitions) -> tuple[Transitions, str | None]:
        """The batch without the rows that these data or its own earlier rows have already, and a warning's text."""
        if not batch.size:
            return batch, None
        fingerprints = _with_rows(self._all_fingerprints, self._joined(batch))
        is_repeat = fingerprints.repeats(self.size, lambda: is_fine_grained(self._some_readings(batch)))
        if not is_repeat.any():
            return batch, None
        said = f"{is_repeat.sum():,} transitions of the log are left out, as the model has them already"
        rest = batch.where(~is_repeat)
        rest.follows[:1] = batch.follows[~is_repeat][:1]  # a log that has grown continues its earlier copy
        return rest, said

    def with_outliers(self, rows: set[int]) -> "Dataset":
        return replace(self, outliers=tuple(sorted(rows)))

    def continues(self, earlier: "Dataset") -> bool:
        """Whether a model of that start of these data is still valid, as it is unless its outliers have changed."""
        if earlier.outliers is self.outliers:
            return True
        return earlier.outliers == self.outliers[: bisect.bisect_left(self.outliers, earlier.size)]

    def batches_since(self, earlier: "Dataset") -> list[Transitions]:
        """Without the outliers."""
        return [self.kept(batch) for batch in range(len(earlier.batches), len(self.batches))]

    def last_segment(self, most: int) -> Transitions:
        """The latest rows that follow from one another."""
        columns = zip(*self.batches[-most:], strict=True)
        rows = Transitions(*(np.concatenate(parts)[-most:] for parts in columns))
        length = 1 + segment_positions(rows.follows)[-1]
        return rows.where(np.arange(rows.size) >= rows.size - length)

    def kept(self, batch: int | None = None) -> Transitions:
        """One batch or all, without the outliers."""
        rows = self.data if batch is None else self.batches[batch]
        if not self.outliers:
            return rows
        start = 0 if batch is None else self.starts[batch % len(self.batches)]
        low, high = (bisect.bisect_left(self.outliers, row) for row in (start - 1, start + rows.size))
        is_outlier = np.isin(start + np.arange(-1, rows.size), self.outliers[low:high])
        return rows._replace(follows=rows.follows & ~is_outlier[:-1]).where(~is_outlier[1:])

    @functools.cached_property
    def _all_fingerprints(self) -> Fingerprints:
        lacking = self.batches[bisect.bisect_left(self.starts, self.fingerprints.size) :]
        return _with_rows(self.fingerprints, _concatenated(lacking)) if lacking else self.fingerprints

    def _some_readings(self, batch: Transitions) -> Array:
        """The latest ones, or with no data the batch's first."""
        latest = [each.next_states[-LOOK_BACK:] for each in self.batches[-LOOK_BACK:]]
        return np.concatenate(latest)[-LOOK_BACK:] if latest else batch.next_states[:LOOK_BACK]

    def _joined(self, batch: Transitions) -> Transitions:
        if batch.follows[:1].any() and not self._ends_at(batch.states[0]):
            return batch._replace(follows=np.r_[False, batch.follows[1:]])
        return batch

    def _ends_at(self, reading: Array) -> bool:
        if not self.size:
            return False
        last = self.batches[-1].next_states[-1]
        return bool(chained(np.array([last, reading]), np.array([last, last]))[1])


def _concatenated(batches: Sequence[Transitions]) -> Transitions:
    return Transitions(*map(np.concatenate, zip(*batches, strict=True)))


def _with_rows(fingerprints: Fingerprints, rows: Transitions) -> Fingerprints:
    return fingerprints.extended(np.hstack([rows.inputs, rows.next_states]), rows.rewards, rows.follows)
