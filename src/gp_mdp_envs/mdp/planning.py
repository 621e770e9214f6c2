"""What is asked of a planner, and of the policy that it makes."""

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


def act_with_memory(policy: Policy, step: int, states: Array, memory: Array | None) -> tuple[Array, Array | None]:
    """Any policy's actions, and what it would like back at the next step of the same episodes.

    A policy with a memory has this as a method. The memory has a row per state, and None or zeros are a fresh start.
    """
    if hasattr(policy, "act_with_memory"):
        return policy.act_with_memory(step, states, memory)
    return policy.act(step, states), None
