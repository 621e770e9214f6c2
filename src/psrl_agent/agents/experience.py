"""The transitions that an agent has been given."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from psrl_agent.models.learned.rows import depths


class Transitions(NamedTuple):
    states: Array
    actions: Array
    next_states: Array
    rewards: Array
    """NaN where the user logged none."""
    terminated: Array

    @property
    def size(self) -> int:
        return len(self.actions)

    @property
    def inputs(self) -> Array:
        return np.concatenate([self.states, self.actions], axis=1)

    def where(self, rows: Array) -> "Transitions":
        return Transitions(*(column[rows] for column in self))


@dataclass(frozen=True)
class Experience:
    """It is what an agent keeps safe. Its belief follows from it, so an interrupted update loses nothing."""

    batches: tuple[Transitions, ...] = ()
    """Rounding depends on how the rows arrived, so they are kept that way."""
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

    def extended(self, batch: Transitions) -> "Experience":
        return Experience((*self.batches, batch), (*self.starts, self.size + batch.size), self.outliers)

    def last_stretch(self, most: int) -> Transitions:
        """The latest rows that follow from one another."""
        rows = Transitions(*(np.concatenate(parts)[-most:] for parts in zip(*self.batches[-most:], strict=True)))
        return rows.where(np.arange(rows.size) >= rows.size - 1 - depths(rows.states, rows.next_states)[-1])

    def kept(self, batch: int | None = None) -> Transitions:
        """One batch or all, without the outliers."""
        rows, start = (self.data, 0) if batch is None else (self.batches[batch], self.starts[:-1][batch])
        return rows.where(~np.isin(start + np.arange(rows.size), self.outliers)) if self.outliers else rows


def logged(states: Array, actions: Array, next_states: Array, rewards: Any, terminated: Any) -> Transitions:
    """Rows of states and actions, and the optional columns, checked against each other."""
    count = len(actions)
    if states.shape != next_states.shape or len(states) != count:
        raise ValueError(
            "states, actions and next_states must have one row per transition, "
            f"got shapes {states.shape}, {actions.shape} and {next_states.shape}"
        )
    paid = np.full(count, np.nan) if rewards is None else _column("rewards", rewards, count)
    ended = np.zeros(count) if terminated is None else _column("terminated", terminated, count)
    return Transitions(states, actions, next_states, paid, ended.astype(bool))


def _column(name: str, values: Any, count: int) -> Array:
    if np.size(values) != count:
        raise ValueError(f"{name} must have shape ({count},), an entry per transition; got shape {np.shape(values)}")
    return checks.vectors(name, np.reshape(values, (count, 1)), 1)[:, 0]
