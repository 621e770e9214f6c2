"""What is asked of a planner, and of the policy that it makes."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.process import MDP


class Policy(Protocol):
    """Anything that can act. It need not subclass this."""

    def act(self, step: int, states: Array) -> Array:
        """The actions, [n, da].

        Args:
            step: Of the episode, from 0.
            states: [n, ds].
        """


class Planner(Protocol):
    """Anything that can plan. It need not subclass this."""

    def plan(self, mdp: MDP, rng: np.random.Generator) -> Policy:
        """A policy for a whole episode.

        Args:
            mdp: What to plan for.
            rng: The source of all random numbers.
        """


class Remembering(ABC):
    """A policy that starts each step's search from the last one's result."""

    def act(self, step: int, states: Array) -> Array:
        """The actions, [n, da].

        Args:
            step: Of the episode, from 0.
            states: [n, ds].
        """
        return self.act_with_memory(step, states, None)[0]

    @abstractmethod
    def act_with_memory(self, step: int, states: Array, memory: Array | None, /) -> tuple[Array, Array | None]:
        """The memory has a row per state. None or zeros are a fresh start."""


class Solved(ABC):
    """A policy that is greedy for a value function."""

    @abstractmethod
    def act(self, step: int, states: Array) -> Array: ...

    @abstractmethod
    def expected_returns(self, step: int, states: Array) -> Array: ...

    @abstractmethod
    def revised(self, mdp: MDP) -> "Solved":
        """For a similar MDP, with the same values."""


def act_with_memory(policy: Policy, step: int, states: Array, memory: Array | None) -> tuple[Array, Array | None]:
    """Any policy's actions, and what it would like back at the next step of the same episodes."""
    if isinstance(policy, Remembering):
        return policy.act_with_memory(step, states, memory)
    return policy.act(step, states), None
