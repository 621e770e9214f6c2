"""How much of the unbounded state space a grid must cover. The states themselves are never clipped."""

import math

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import product
from gp_mdp_envs.task import MDP, Task


def state_box(mdp: MDP, *, deviations: float) -> tuple[Array, Array]:
    """The task's own bounds, or else a cube that spans `deviations` prior standard deviations."""
    task = mdp.task
    if task.state_box is not None:
        return task.state_box
    step, noise = _step_size(task), float(np.max(task.noise_std))
    bounded = task.prior.mean == "zero" and all(term.stationary for term in task.prior.terms(task.input_dim))
    radius = deviations * math.hypot(step, noise)
    if not bounded:
        # Cover where chance leads, and where the reward would lead a controller. With mean="state" steps add up.
        # A linear draw that is unstable outruns any grid, so one that tried to keep up would only be coarse.
        wander = radius * (0.75 * math.sqrt(task.horizon) if task.prior.mean == "state" else 1.5)
        goal = _distance_to_best_reward(mdp, reach=0.5 * radius * task.horizon)
        radius = max(radius, wander, goal + radius)
    return np.full(task.state_dim, -radius), np.full(task.state_dim, radius)


def _step_size(task: Task) -> float:
    """The prior's standard deviation at the zero state and the largest action."""
    corner = [0.0] * task.state_dim + [task.action_bound] * task.action_dim
    return math.sqrt(task.prior.variance(torch.tensor([corner], dtype=torch.float64)).item())


def _distance_to_best_reward(mdp: MDP, *, reach: float) -> float:
    """The half-width of the smallest cube in which the reward gets within 10% of its best in reach."""
    task = mdp.task
    points = {1: 2001, 2: 301}.get(task.state_dim, 51)
    states = product([torch.linspace(-reach, reach, points, dtype=torch.float64)] * task.state_dim)
    rewards = mdp.reward.tabulate(states, torch.from_numpy(task.action_low + task.action_high)[None] / 2)[:, 0]
    good = rewards >= rewards.max() - 0.1 * (rewards.max() - rewards.median())
    return float(states[good].abs().amax(-1).min())
