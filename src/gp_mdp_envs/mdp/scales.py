"""All that a planner is told of a prior."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import product
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.task import Task

GOAL_SEARCH_POINTS = {1: 2001, 2: 301, 3: 51}  # per axis, by the number of states; no grid fits beyond


@dataclass(frozen=True, eq=False)
class Scales:
    """Where states lie, and over what distance the dynamics change."""

    box: Box | None
    """It holds the states that matter, and limits none. None where there is no telling."""
    lengthscales: Array
    """One per input; infinite where nothing is known to bend."""
    smoothness: float = math.inf
    """The dynamics have the derivatives of lower order."""
    steps_add_up: bool = True
    """True where a step changes the state by a little, and False where one step can lead anywhere."""
    visited: Array | None = None
    """States that were seen, where the task does not say that episodes start at the origin."""


@functools.lru_cache(maxsize=8)
def scales_of(task: Task, *, deviations: float = 3.5) -> Scales:
    """From the task's prior, with a box that spans that many standard deviations; or else from its bounds.

    Where the prior's mean is a function, only planning can tell the box: see `planners.extent`.
    """
    if (prior := task.prior) is None:
        finite = task.state_bounds is not None and np.isfinite(task.state_bounds).all()
        return scales_within(task, task.state_bounds if finite else None)
    if prior.nuisance:
        return _with_nuisance(task, prior, deviations)
    if prior.blocks > 1:
        block = scales_of(task.of_block, deviations=deviations)
        parts = [np.tile(each, prior.blocks) for each in np.split(block.lengthscales, [task.of_block.state_dim])]
        box = block.box and (np.tile(block.box[0], prior.blocks), np.tile(block.box[1], prior.blocks))
        return Scales(box, np.concatenate(parts), block.smoothness, block.steps_add_up)
    stationary = [term.lengthscales(task.input_dim) for term in prior.terms(task.input_dim) if term.stationary]
    finest = np.min([np.full(task.input_dim, np.inf), *stationary], axis=0)
    box = None if callable(prior.mean) else _box(task, prior, deviations)
    return Scales(box, finest, prior.smoothness(task.input_dim), prior.mean != "zero")


def _with_nuisance(task: Task, prior: Prior, deviations: float) -> Scales:
    """From the prior alone. Every coordinate gets the widest side of the others' box."""
    others = Task(
        state_dim=task.state_dim - len(prior.nuisance),
        horizon=task.horizon,
        action_low=task.action_low,
        action_high=task.action_high,
        prior=replace(prior, nuisance=()),
        noise_std=np.max(task.noise_std),
    )
    scales, lengthscales = scales_of(others, deviations=deviations), np.full(task.input_dim, np.inf)
    lengthscales[np.delete(np.arange(task.input_dim), prior.nuisance)] = scales.lengthscales
    box = scales.box and (np.full(task.state_dim, scales.box[0].min()), np.full(task.state_dim, scales.box[1].max()))
    return replace(scales, box=box, lengthscales=lengthscales)


def _box(task: Task, prior: Prior, deviations: float) -> Box:
    corner = np.full(task.state_dim, _radius(task, prior, deviations))
    if task.start_mean is None and task.start_std is None:
        return -corner, corner
    mean, std = task.start
    room = deviations * std + (corner if prior.mean == "state" else 4 * np.max(task.noise_std))
    return np.minimum(-corner, mean - room), np.maximum(corner, mean + room)


def scales_within(task: Task, box: Box | None) -> Scales:
    """With nothing else to go by, dynamics are taken to change over a tenth of the box."""
    widths = np.full(task.state_dim, np.inf) if box is None else box[1] - box[0]
    return Scales(box, np.concatenate([widths / 10, np.full(task.action_dim, np.inf)]))


def _radius(task: Task, prior: Prior, deviations: float) -> float:
    largest_push = torch.tensor([[0.0] * task.state_dim + [task.action_bound] * task.action_dim], dtype=torch.float64)
    radius = deviations * math.hypot(math.sqrt(prior.variance(largest_push).item()), np.max(task.noise_std))
    if prior.mean == "zero" and all(term.stationary for term in prior.terms(task.input_dim)):
        return radius
    # Cover where chance leads, and where the reward would lead a controller. With mean="state" steps add up.
    # A linear draw that is unstable outruns any grid, so one that tried to keep up would only be coarse.
    wander = radius * (0.75 * math.sqrt(task.horizon) if prior.mean == "state" else 1.5)
    return max(wander, radius + _distance_to_best_reward(task, reach=0.5 * radius * task.horizon))


def _distance_to_best_reward(task: Task, *, reach: float) -> float:
    """The half-width of the smallest cube in which the reward gets within 10% of its best in reach."""
    if task.reward is None or task.state_dim not in GOAL_SEARCH_POINTS:
        return 0.0
    states = product(
        [torch.linspace(-reach, reach, GOAL_SEARCH_POINTS[task.state_dim], dtype=torch.float64)] * task.state_dim
    )
    actions = torch.from_numpy(np.linspace(task.action_low, task.action_high, 5))
    rewards = task.reward.tabulate(states, actions).amax(1)
    good = rewards >= rewards.max() - 0.1 * (rewards.max() - rewards.median())
    return float(states[good].abs().amax(-1).min())
