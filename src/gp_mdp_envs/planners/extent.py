"""Where states lie, if no prior tells: where good play goes, as plans on ever larger grids show."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np
import torch

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.scales import Scales, scales_of, scales_within
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.grid.layout import Layout, grid_supports, planning_resolution
from gp_mdp_envs.planners.grid.policy import GridPolicy
from gp_mdp_envs.seeding import Stream, generator

LUCK = 3.0  # standard deviations of noise that each step is allowed in its favour
GROWTH, MOST_GRIDS = 2.5, 8
EPISODES, LONGEST_PLAN = 24, 1000
ROOM = 0.1  # on each side of where play went, as a share of that width
PRIOR_DRAWS, WAVES = 3, 32


def is_sized_by_prior(task: Task) -> bool:
    return task.prior is not None and not callable(task.prior.mean)


def sized(mdp: MDP) -> MDP:
    """With scales that have a box. It uses the dynamics, so a learner calls `prior_scales` instead."""
    return mdp if is_sized_by_prior(mdp.task) else MDP(mdp.task, mdp.dynamics, _scales(mdp.task, _played_box(mdp)))


@functools.lru_cache(maxsize=8)
def prior_scales(task: Task) -> Scales:
    """`scales_of`, with a box that holds good play on a few draws from the prior if that has none."""
    if is_sized_by_prior(task) or task.reward is None:
        return scales_of(task)
    rng, sizes = generator(0, Stream.EXTENT), {"input_dim": task.input_dim, "output_dim": task.output_dim}
    draws = [task.known_prior.draw(rng, shared_frequencies=WAVES, **sizes) for _ in range(PRIOR_DRAWS)]
    boxes = np.array([_played_box(MDP(task, draw)) for draw in draws])
    return _scales(task, (boxes[:, 0].min(0), boxes[:, 1].max(0)))


def reach_by_step(mdp: MDP, farthest: float, rng: np.random.Generator) -> Iterator[Array]:
    """Generously, the corners of all that an episode can have visited at its start and after each step.

    Each box holds what f makes of the box before it.
    """
    task, (mean, std) = mdp.task, mdp.task.start
    corners, luck = task.bounded(np.array([mean - LUCK * std, mean + LUCK * std])), LUCK * task.noise_std
    while True:
        yield corners
        states, actions = (torch.from_numpy(with_faces(box, 64, rng)).float() for box in (corners, mdp.control_box))
        try:
            means = mdp.dynamics.tabulate(states, actions).flatten(1).numpy()
        except ValueError:  # a user's function may be undefined that far out. A grid that gets there will say so
            continue
        low, high = np.fmin.reduce(means, 1) - luck, np.fmax.reduce(means, 1) + luck
        corners = task.bounded(np.array([np.fmin(corners[0], low), np.fmax(corners[1], high)])).clip(
            -farthest, farthest
        )


def with_faces(box: Box | Array, count: int, rng: np.random.Generator) -> Array:
    """Random points of a box, many of them on its faces and corners, where extremes tend to lie."""
    return box[0] + (box[1] - box[0]) * rng.uniform(-0.25, 1.25, (count, len(box[0]))).clip(0, 1)


def _scales(task: Task, box: Box) -> Scales:
    told = scales_of(task) if task.prior else scales_within(task, box)
    return dataclasses.replace(
        told, box=box, lengthscales=np.minimum(told.lengthscales, scales_within(task, box).lengthscales)
    )


def _played_box(mdp: MDP) -> Box:
    """Of the best play on any grid. A small grid misses a far reward, and a large one is too coarse to play well."""
    if not grid_supports(mdp):
        *_, corners = itertools.islice(reach_by_step(mdp, 1e30, generator(0, Stream.EXTENT)), 4)
        return _around(mdp.task, corners)
    plays, errors = [], []
    for box in _growing_boxes(mdp):
        try:
            with np.errstate(all="ignore"):
                plays.append(_play(mdp, box))
        except ValueError as error:  # poor play on unstable dynamics overflows
            errors.append(error)
    if not plays:
        raise errors[0]
    best = max(plays, key=lambda play: play[0])
    return max(best, _play(mdp, best[1]), key=lambda play: play[0])[1]


def _growing_boxes(mdp: MDP) -> Iterator[Box]:
    steps = itertools.islice(reach_by_step(mdp, 1e30, generator(0, Stream.EXTENT)), 1, max(2, mdp.task.horizon))
    widths, count = np.zeros(()), 0
    for corners in steps:
        if (np.ptp(corners, axis=0) >= GROWTH * widths + 1e-300).any() or not count:
            widths, count = np.ptp(corners, axis=0), count + 1
            yield _around(mdp.task, corners)
        if count == MOST_GRIDS:
            return
    if (np.ptp(corners, axis=0) > 1.2 * widths).any():
        yield _around(mdp.task, corners)


def _play(mdp: MDP, box: Box) -> tuple[float, Box]:
    """The mean return of a plan on that box, always under the same noise, and the box of its episodes."""
    task, within = mdp.task, MDP(mdp.task, mdp.dynamics, _scales(mdp.task, box))
    sizes = dataclasses.replace(planning_resolution(within, box, state_points=None, action_points=None), settled=0.0)
    layout = Layout(within, box, sizes, steps=min(task.horizon, LONGEST_PLAN), device=torch.device("cpu"))
    x = rollout.episodes(within, GridPolicy(within, layout), EPISODES, generator(0, Stream.EXTENT))
    (mean, std), states = task.start, x[..., : task.state_dim].reshape(-1, task.state_dim)
    paid = mdp.reward(x[..., : task.state_dim], x[..., task.state_dim :])
    return float(paid.sum(1).mean()), _around(task, np.vstack([states, task.bounded(mean + [[-4], [4]] * std)]))


def _around(task: Task, states: Array) -> Box:
    low, high = states.min(0), states.max(0)
    room = np.maximum(ROOM * (high - low) + 4 * task.noise_std, 1e-3 * np.maximum(1, np.abs(high)) * (low == high))
    return task.bounded(low - room), task.bounded(high + room)
