"""Batches of observed transitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array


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

    def where(self, mask: Array) -> "Transitions":
        return Transitions(*(column[mask] for column in self))


def joined(batches: Sequence[Transitions]) -> Transitions:
    return Transitions(*(np.concatenate(column) for column in zip(*batches, strict=True)))


def logged(states: Array, actions: Array, next_states: Array, rewards: Any, terminated: Any) -> Transitions:
    """Rows of states and actions, and the optional columns, checked against each other."""
    count = len(actions)
    if states.shape != next_states.shape or len(states) != count:
        raise ValueError(
            "states, actions and next_states must have one row per transition, "
            f"got shapes {states.shape}, {actions.shape} and {next_states.shape}"
        )
    paid = np.full(count, np.nan) if rewards is None else checks.vectors("rewards", np.ravel(rewards), count)
    ended = np.zeros(count) if terminated is None else checks.vectors("terminated", np.ravel(terminated), count)
    return Transitions(states, actions, next_states, paid, ended.astype(bool))
