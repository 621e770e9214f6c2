"""Transitions as a regression takes them."""

import functools
from dataclasses import dataclass

import numpy as np

from gp_control.checks import Array
from gp_control.data.dataset import Transitions
from gp_control.data.rates import usual_wait
from gp_control.data.rows import following, segment_positions

LATEST = 100  # rows


@dataclass(frozen=True, eq=False)
class Log:
    """Rows (oₜ, aₜ) -> oₜ₊₁, in their order. The target may be a reward instead."""

    inputs: Array
    targets: Array
    follows: Array
    """Whether a row is the step after the one above it. Otherwise it begins a segment."""
    measured: Array
    """Like `targets`. False where one is missing, or has been interpolated."""

    @classmethod
    def of(cls, rows: Transitions) -> "Log":
        return cls(rows.inputs, rows.next_states, rows.follows, np.isfinite(rows.next_states))

    @classmethod
    def unordered(cls, inputs: Array, targets: Array) -> "Log":
        """With no history."""
        return cls(inputs, targets, np.zeros(len(inputs), dtype=bool), np.isfinite(targets))

    def __len__(self) -> int:
        return len(self.inputs)

    def __add__(self, other: "Log") -> "Log":
        return Log(*(np.concatenate(pair) for pair in zip(self._columns, other._columns, strict=True)))

    def __getitem__(self, rows: slice) -> "Log":
        return Log(*(column[rows] for column in self._columns))

    @property
    def observations(self) -> Array:
        return self.inputs[:, : self.targets.shape[1]]

    @property
    def actions(self) -> Array:
        return self.inputs[:, self.targets.shape[1] :]

    @functools.cached_property
    def positions(self) -> Array:
        return segment_positions(self.follows)

    @functools.cached_property
    def waits(self) -> Array:
        """For each target, the usual steps from one reading to the next; or those of late, if they are more."""
        return np.array([max(usual_wait(each), usual_wait(each[-LATEST:])) for each in self.measured.T], dtype=int)

    @functools.cached_property
    def squared_moves(self) -> Array:
        """[rows, actions]: of each from the row above."""
        return np.asarray(np.square(np.diff(self.actions, axis=0, prepend=self.actions[:1])))

    def where(self, rows: Array) -> "Log":
        """By a mask or by numbers. A row that is left out ends its segment."""
        rows = np.arange(len(self))[rows]
        return Log(self.inputs[rows], self.targets[rows], following(self.follows, rows), self.measured[rows])

    @property
    def is_whole(self) -> bool:
        return bool(np.isfinite(self.inputs).all() and np.isfinite(self.targets).all())

    @property
    def are_whole(self) -> Array:
        """For each row, whether it has no missing value."""
        return np.asarray(np.isfinite(np.c_[self.inputs, self.targets]).all(1))

    def whole(self) -> "Log":
        return self if self.is_whole else self.where(self.are_whole)

    def bounds(self, ranges: float) -> Array:
        """The observations' range, with that many times its width on either side."""
        both = np.r_[self.observations, self.targets]
        return np.array([both.min(0), both.max(0)]) + ranges * np.outer([-1, 1], np.ptp(both, axis=0))

    def sampled(self, most: int) -> "Log":
        """No more rows than that, in evenly spaced segments of a fiftieth each."""
        if len(self) <= most:
            return self
        firsts = np.linspace(0, len(self) - most // 50, 50).astype(int)
        return self.where(np.add.outer(firsts, np.arange(most // 50)).ravel())

    def segments_from(self, starts: Array, steps: int) -> tuple[Array, Array]:
        """Rows [steps, ...] from each start on, and whether they follow from it."""
        rows = np.add.outer(np.arange(steps), starts)
        kept = np.minimum(rows, len(self) - 1)
        return kept, self.positions[kept] - self.positions[starts] == rows - starts

    @property
    def _columns(self) -> tuple[Array, Array, Array, Array]:
        return self.inputs, self.targets, self.follows, self.measured
