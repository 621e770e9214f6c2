"""Checks of a grid solve that rest on the true f, reward and noise, and so can fail whatever the solve believes.

Some play its policy. The others look at the reward and the mean function between the points of its grid.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import product
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.planners.grid.layout import Lattice, StateGrid
from gp_mdp_envs.planners.grid.policy import GridPolicy

OTHER_ACTIONS = 1024

SCANNED_STATES, SCANNED_ACTIONS = 128, 2**13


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


class Needle(NamedTuple):
    height: float
    """The most by which an action pays more than all the lattice points around it."""
    share: float
    """Of the most that actions change the reward."""


def tallest_needle(mdp: MDP, box: Box, action_points: int, rng: np.random.Generator) -> Needle:
    """Among random actions, at random states of which half lie near the start."""
    if mdp.reward.ignores_actions:
        return Needle(0.0, 0.0)
    (low, high), task = mdp.control_box, mdp.task
    nearness = np.where(np.arange(SCANNED_STATES) % 2, 1, np.geomspace(0.01, 1, SCANNED_STATES))[:, None]
    start = task.start[0].clip(*box)
    states = torch.from_numpy(start + nearness * (rng.uniform(*box, (SCANNED_STATES, task.state_dim)) - start))
    lattice = Lattice(mdp, [action_points] * task.action_dim, torch.device("cpu"))
    corners = product([torch.arange(2)] * task.action_dim).numpy()
    height = span = 0.0
    for some in states.split(1):  # each with actions of its own, so that a million are tried
        unit = rng.random((SCANNED_ACTIONS, task.action_dim))
        tried = mdp.reward.tabulate(some, torch.from_numpy(low + (high - low) * unit))
        known = mdp.reward.tabulate(some, lattice.points.double()).expand(-1, len(lattice.points))
        cells = (unit * (action_points - 1)).astype(int) + corners[:, None]
        around = known[:, np.ravel_multi_index(tuple(np.moveaxis(cells, -1, 0)), lattice.counts)].amax(1)
        height = max(height, float((tried - around).max()))
        span = max(span, float((tried.amax(1) - tried.amin(1)).max()))
    return Needle(height, height / max(span, height, 1e-300))


def can_interpolate(mdp: MDP, box: Box, action_points: int, rng: np.random.Generator) -> bool:
    """Whether f is straight between lattice points, within the noise. Only a GP's draw is sure to have no jump."""
    (low, high), task = mdp.control_box, mdp.task
    if task.prior is None or not callable(task.prior.mean):
        return task.prior is not None
    mean = task.prior.mean_function(input_dim=task.input_dim, output_dim=task.output_dim)
    half = np.r_[np.zeros(task.state_dim), (high - low) / (action_points - 1) / 2]
    x = rng.uniform(np.r_[box[0], low] + half, np.r_[box[1], high] - half, (SCANNED_ACTIONS, task.input_dim))
    offsets = half * rng.choice([-1, 1], x.shape)
    return bool((np.abs(mean(x + offsets) + mean(x - offsets) - 2 * mean(x)) <= task.noise_std).all())


def reward_detail(mdp: MDP, grid: StateGrid, rewards: Tensor, actions: Tensor) -> Tensor:
    """The mean under noise of the reward on the fine grid, less that of the reward at the nodes alone.

    Added to the blurred values, it lets a solve see a step or a spike that is narrower than its cells.
    `rewards` is the table at the nodes; the reward is taken at the best of the few `actions` that win most in it.
    """
    winners = rewards.argmax(1).bincount()
    likely = actions[winners.topk(min(3, int(winners.count_nonzero()))).indices]
    axes = [
        torch.linspace(low, high, grid.fine_points, dtype=torch.float32) for low, high in zip(*grid.box, strict=True)
    ]
    fine, coarse = (mdp.reward.tabulate(states, likely).amax(1) for states in (product(axes), grid.states))
    cells = mdp.task.noise_std * (grid.fine_points - 1) / (grid.box[1] - grid.box[0])
    blurred = ndimage.gaussian_filter(fine.view([grid.fine_points] * grid.dim).numpy(), cells, mode="nearest")
    return torch.from_numpy(blurred) - grid.blur(coarse)
