"""Batches of simulated episodes."""

from collections.abc import Iterator

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.sampling import act_with_memory
from gp_mdp_envs.task import MDP, Policy


def start_states(mdp: MDP, count: int, rng: np.random.Generator) -> Array:
    shape = count, mdp.task.state_dim
    return mdp.task.add_noise(np.zeros(shape), rng.standard_normal(shape))


def move(mdp: MDP, states: Array, actions: Array, rng: np.random.Generator) -> Array:
    means = mdp.dynamics(np.concatenate([states, actions], -1))
    return mdp.task.add_noise(means, rng.standard_normal(means.shape))


def play(
    mdp: MDP, policy: Policy, states: Array, rng: np.random.Generator, *, first_step: int = 0
) -> Iterator[tuple[int, Array, Array]]:
    """The step, states and actions of one episode per row of `states`."""
    memory = None
    for step in range(first_step, mdp.task.horizon):
        actions, memory = act_with_memory(policy, step, states, memory)
        yield step, states, actions
        states = move(mdp, states, actions, rng)


def returns(mdp: MDP, policy: Policy, states: Array, rng: np.random.Generator, *, first_step: int = 0) -> Array:
    total = np.zeros(len(states))
    for _, visited, actions in play(mdp, policy, states, rng, first_step=first_step):
        total += mdp.reward(visited, actions)
    return total
