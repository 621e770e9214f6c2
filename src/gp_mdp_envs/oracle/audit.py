"""Checks of a grid solve that rest on the true f, reward and noise, and so can fail whatever the solve believes."""

import math
from typing import NamedTuple

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.planners.grid.policy import GridPolicy

OTHER_ACTIONS = 1024


class Play(NamedTuple):
    mean_return: float
    standard_error: float
    states: Array
    """[steps, episodes, ds]."""
    actions: Array


def play(policy: GridPolicy, episodes: int, rng: np.random.Generator) -> Play:
    """What a policy really earns, which V* cannot be below.

    Each step's luck, V(s′) − E V(s′), is taken off the return. That has mean zero whatever V is, since the mean of
    V's interpolant is known exactly, and with a good V it leaves hardly any noise.
    """
    mdp, grid = policy.mdp, policy.layout.grid
    (means, std), totals, visited = mdp.task.start, np.zeros(episodes), []
    means = np.tile(means, (episodes, 1))
    for step, states, actions in rollout.play(mdp, policy, rollout.start_states(mdp, episodes, rng), rng):
        values = policy.values[min(mdp.task.horizon - step, len(policy.values) - 1)]
        luck = grid.mean_around(values, states, 0.0) - grid.mean_around(values, means, std)
        totals += mdp.reward(states, actions) - luck
        means, std = mdp.task.bounded(mdp.dynamics(np.concatenate([states, actions], 1))), mdp.task.noise_std
        visited.append((states, actions))
    return Play(
        float(totals.mean()),
        float(totals.std(ddof=1)) / math.sqrt(episodes),
        *map(np.array, zip(*visited, strict=True)),
    )


def gain_from_other_actions(policy: GridPolicy, own: Play, rng: np.random.Generator) -> float:
    """How much more random actions are worth than those that the policy played, summed along an episode."""
    mdp, (length, episodes, _) = policy.mdp, own.states.shape
    steps, inputs = (
        np.arange(length).repeat(episodes),
        np.dstack([own.states, own.actions]).reshape(length * episodes, -1),
    )
    actions = torch.from_numpy(rng.uniform(*mdp.control_box, (OTHER_ACTIONS, mdp.task.action_dim))).float()
    gain = 0.0
    for rows in np.array_split(np.arange(len(steps)), len(steps) // 512 + 1):
        best = policy.q_table(steps[rows], inputs[rows, : mdp.task.state_dim], actions).amax(1).numpy()
        gain += np.maximum(best - policy.q(steps[rows], inputs[rows]), 0).sum()
    return float(gain) / episodes


def missed_by_backups(policy: GridPolicy, states: Array) -> float:
    """How far a search on f itself is from the backups' interpolated one, summed along those episodes."""
    grid, total = policy.layout.grid, 0.0
    for step, rows in enumerate(states):
        nodes = grid.nearest_(torch.tensor(rows.T, dtype=torch.float32), fine=False)
        searched = policy.v(step, grid.states[nodes].numpy())
        total += abs(np.mean(searched - policy.values[len(states) - step, nodes].numpy()))
    return total
