"""Transitions, their segments, and the batches in which they arrived."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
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


@dataclass(frozen=True)
class Dataset:
    """It is what is kept safe. Every model follows from it, so an interrupted update loses nothing."""

    batches: tuple[Transitions, ...] = ()
    """When models are fitted, and their rounding, depend on how the rows arrived."""
    starts: tuple[int, ...] = (0,)
    """The first row of each batch, and of the next."""
    outliers: tuple[int, ...] = ()
    """The rows that no model sees."""

    @property
    def size(self) -> int:
        return self.starts[-1]

    @functools.cached_property
    def data(self) -> Transitions:
        return Transitions(*map(np.concatenate, zip(*self.batches, strict=True)))

    def extended(self, batch: Transitions) -> "Dataset":
        """Its first row can follow only if it begins at the last reading, since copies of a plant may take turns."""
        if batch.follows[:1].any() and not self._ends_at(batch.states[0]):
            batch = batch._replace(follows=np.r_[False, batch.follows[1:]])
        return Dataset((*self.batches, batch), (*self.starts, self.size + batch.size), self.outliers)

    def with_outliers(self, rows: set[int]) -> "Dataset":
        return replace(self, outliers=tuple(sorted(rows)))

    def continues(self, earlier: "Dataset") -> bool:
        """Whether a model of that start of these data is still valid, as it is unless its outliers have changed."""
        return earlier.outliers == tuple(row for row in self.outliers if row < earlier.size)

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
        start = 0 if batch is None else self.starts[:-1][batch]
        is_outlier = np.isin(start + np.arange(-1, rows.size), self.outliers)
        return rows._replace(follows=rows.follows & ~is_outlier[:-1]).where(~is_outlier[1:])

    def _ends_at(self, reading: Array) -> bool:
        if not self.size:
            return False
        last = self.batches[-1].next_states[-1]
        return bool(chained(np.array([last, reading]), np.array([last, last]))[1])
