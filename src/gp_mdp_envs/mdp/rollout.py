"""Batches of simulated episodes."""

from collections.abc import Iterator

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import Policy, act_with_memory
from gp_mdp_envs.mdp.process import MDP


def start_states(mdp: MDP, count: int, rng: np.random.Generator) -> Array:
    return mdp.task.first_states(rng.standard_normal((count, mdp.task.state_dim)))


def move(mdp: MDP, states: Array, actions: Array, rng: np.random.Generator) -> Array:
    rows = (torch.tensor(part, dtype=torch.float64) for part in (states, actions, rng.standard_normal(states.shape)))
    return mdp.step(*rows)[0].numpy()


def play(
    mdp: MDP, policy: Policy, states: Array, rng: np.random.Generator, *, first_step: int = 0
) -> Iterator[tuple[int, Array, Array]]:
    """The step, states and actions of one episode per row of `states`. Rows go on past any ending."""
    memory = None
    for step in range(first_step, mdp.task.horizon):
        actions, memory = act_with_memory(policy, step, states, memory)
        yield step, states, actions
        states = move(mdp, states, actions, rng)


def episodes(mdp: MDP, policy: Policy, count: int, rng: np.random.Generator) -> Array:
    """[count, horizon, states + actions], from the task's own start."""
    steps = play(mdp, policy, start_states(mdp, count, rng), rng)
    return np.stack([np.hstack([states, actions]) for _, states, actions in steps], 1)


def returns(mdp: MDP, policy: Policy, states: Array, rng: np.random.Generator, *, first_step: int = 0) -> Array:
    if first_step == mdp.task.horizon:
        return np.zeros(len(states))
    _, visited, actions = map(np.array, zip(*play(mdp, policy, states, rng, first_step=first_step), strict=True))
    continuations = mdp.continuation(torch.from_numpy(visited))[1:]
    return mdp.total(torch.from_numpy(mdp.reward(visited, actions)), continuations.unbind()).numpy()
