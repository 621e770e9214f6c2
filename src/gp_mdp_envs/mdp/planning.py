"""What is asked of a planner, and of the policy that it makes."""

from typing import Protocol

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.process import MDP


class Policy(Protocol):
    def act(self, step: int, states: Array) -> Array:
        """[n, state_dim] -> [n, action_dim]. Steps count from 0."""


class Planner(Protocol):
    def plan(self, mdp: MDP, rng: np.random.Generator) -> Policy:
        """A time-indexed policy for `mdp`."""


def act_with_memory(policy: Policy, step: int, states: Array, memory: Array | None) -> tuple[Array, Array | None]:
    """Any policy's actions, and what it would like back at the next step of the same episodes.

    A policy with a memory has this as a method. The memory has a row per state, and None or zeros are a fresh start.
    """
    if hasattr(policy, "act_with_memory"):
        return policy.act_with_memory(step, states, memory)
    return policy.act(step, states), None
