"""Finding glitches: rows so far from all others that one would decide a whole fit. docs/agents.md has the rules."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.blocks import block_columns
from gp_mdp_envs.mdp.scales import scales_of
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.experience import Experience, Transitions
from psrl_agent.agents.plants.plant import Plant
from psrl_agent.models.learned import bounds
from psrl_agent.models.plant.coordinates import SLACK, TURN

FEWEST_ROWS = 10
LARGEST_SHARE = 0.2  # of the rows; more than that are a part of the system
MOVE_GAP, LEVEL_GAP = 5, 100  # times the next largest
PLAYED_REWARD_GAP = 10_000  # a smaller one may be a rare bonus
REMOTE = 10  # times the range of the other states
PRIOR_DEVIATIONS = 7
MOST_NAMED = 20


def screened(experience: Experience, task: Task, plant: Plant | None, *, is_log: bool) -> Experience:
    """With any outliers that its last batch has shown, and a warning that names them."""
    start = experience.starts[-2]
    if not (is_log or task.outlasts_horizon):  # what our own environments show is right by construction
        return experience
    if task.prior is None:
        data, doubted = _without_known_jumps(experience.data, plant), is_log & (np.arange(experience.size) >= start)
        rows = np.flatnonzero(_wild_moves(data, task, doubted) | _wild_values(data, task, doubted))
    else:
        rows = start + np.flatnonzero(_against_prior(experience.batches[-1], task))
    if not (new := sorted(set(rows.tolist()) - set(experience.outliers))):
        return experience
    in_batch = f" (this batch starts at row {start})" * bool(start)
    named = ", ".join(map(str, new[:MOST_NAMED])) + f" and {len(new) - MOST_NAMED} more" * (len(new) > MOST_NAMED)
    warnings.warn(
        f"gross outliers are kept from the model: row{'s' * (len(new) > 1)} {named} of the agent's transitions"
        f"{in_batch}. agent.outliers lists them; if they are real, make the agent with screen_outliers=False",
        stacklevel=4,
    )
    return dataclasses.replace(experience, outliers=tuple(sorted([*experience.outliers, *new])))


def _without_known_jumps(data: Transitions, plant: Plant | None) -> Transitions:
    if plant is None:
        return data
    both = np.array([data.states, data.next_states])
    both[..., list(plant.setpoints)] = 0
    wrapped = [i for i in plant.angles if np.ptp(both[..., i]) <= TURN + SLACK]
    both[..., wrapped] = np.sin(both[..., wrapped])
    return data._replace(states=both[0], next_states=both[1])


def _against_prior(log: Transitions, task: Task) -> Array:
    x, targets = log.inputs, log.rewards[:, None] if task.is_bandit else log.next_states
    mean = task.known_prior.mean_function(input_dim=task.input_dim, output_dim=task.output_dim)
    misses = np.abs(targets - mean(x)).max(1)
    columns = block_columns(task.known_prior.blocks, state_dim=task.state_dim, input_dim=task.input_dim)
    variance = np.max([task.known_prior.of_block.variance(torch.from_numpy(x[:, each])).numpy() for each in columns], 0)
    std = np.sqrt(variance + np.max(task.noise_std) ** 2)
    # A linear kernel allows anything at a huge state, so there the other rows must judge.
    far: Any = (np.abs(log.states) > 10 * np.abs(bounds.or_infinite(scales_of(task).box, task.state_dim)).max(0)).any(1)
    return np.asarray((misses > PRIOR_DEVIATIONS * std) | (far & _wild_moves(log, task, far)))


def _wild_moves(data: Transitions, task: Task, doubted: Array) -> Array:
    """Changes of state far above all others, which nothing accounts for."""
    moves = data.next_states - data.states
    suspect = _above_a_gap(np.abs(moves), MOVE_GAP) | _leaps_from_the_crowd(data)
    rows: Any = suspect.any(1)
    if not rows.any() or rows.mean() > 0.5:
        return np.zeros(data.size, dtype=bool)
    usual = data.where(~rows)

    spread = np.ptp(usual.inputs, axis=0)
    x = np.c_[(data.inputs - usual.inputs.mean(0)) / np.where(spread > 0, spread, np.inf), np.ones(data.size)]
    unexplained = np.abs(moves - x @ np.linalg.lstsq(x[~rows], moves[~rows])[0]) > 0.5 * np.abs(moves)

    # A real jump, as at a bounce or a wrapped angle, is not undone: the trajectory goes on from it.
    joins = (data.next_states[:-1] == data.states[1:]).all(1)
    lasts = np.r_[False, joins & ~rows[:-1]] & np.r_[joins & ~rows[1:], False]
    at_a_limit = bounds.on_edge(data.next_states, bounds.or_infinite(task.state_bounds, task.state_dim)).any(1)
    has_cause = at_a_limit | data.terminated | _beyond(data.actions, usual.actions, 1).any(1)
    suspect &= unexplained & ~has_cause[:, None]

    seen = np.concatenate([usual.states, usual.next_states])
    remote, unusual = (_beyond(data.states, seen, n) | _beyond(data.next_states, seen, n) for n in (REMOTE, 1))
    # The last row cannot show that its jump lasts, and a set-point does nothing but hold and jump.
    is_last, moves_often = np.arange(data.size) == data.size - 1, np.median(np.abs(moves), 0) > 0
    is_enough = remote | (doubted[:, None] & moves_often & (unusual | ~is_last[:, None]))
    found = (suspect & is_enough).any(1) & ~lasts
    for i in np.flatnonzero(suspect.any(0)):
        found |= _spell_away(data.states[:, i], data.next_states[:, i], jumps=suspect[:, i])
    return np.asarray(found)


def _leaps_from_the_crowd(data: Transitions) -> Array:
    """Between where most states lie and far beyond. Spikes of many sizes leave no gap, but do that."""
    if data.size < FEWEST_ROWS:
        return np.zeros(data.states.shape, dtype=bool)
    both = np.array([data.states, data.next_states])
    crowd = np.quantile(both, [LARGEST_SHARE / 2, 1 - LARGEST_SHARE / 2], axis=(0, 1))
    return np.asarray(_beyond(both, crowd, REMOTE).any(0) & ~_beyond(both, crowd, 1).all(0) & (crowd[0] < crowd[1]))


def _spell_away(before: Array, after: Array, *, jumps: Array) -> Array:
    """The rows in which one coordinate is far off for several readings, if it sticks there or soon jumps back."""
    none, moving = np.zeros(len(before), dtype=bool), (before != after) & ~jumps
    if moving.sum() < FEWEST_ROWS / 2:
        return none
    middle = np.quantile(before[moving], 0.5, method="lower")
    home = np.r_[before, after][np.abs(np.r_[before, after] - middle) < np.abs(after - before)[jumps].min() / 2]
    left, reached = (_beyond(values, home, REMOTE) for values in (before, after))
    away, stays = left | reached, left & reached
    if moving[~away].mean() < 0.5 or not jumps[left != reached].all():
        return none
    sticks = stays.any() and not moving[stays].any()
    return away if sticks or ((left & ~reached).any() and away.mean() <= LARGEST_SHARE) else none


def _wild_values(data: Transitions, task: Task, doubted: Array) -> Array:
    """Readings far from all others, as from a sensor that sticks at an error code."""
    found = _far_from_the_rest(data.states) | _far_from_the_rest(data.next_states)
    found |= _far_from_the_rest(data.actions) & _beyond(
        data.actions, np.array([task.action_low, task.action_high]), 1
    ).any(1)
    paid = np.flatnonzero(np.isfinite(data.rewards) & ~data.terminated)
    far, absurd = (_far_from_the_rest(data.rewards[paid, None], gap) for gap in (LEVEL_GAP, PLAYED_REWARD_GAP))
    found[paid] |= absurd | (far & doubted[paid])
    return np.asarray(found)


def _far_from_the_rest(values: Array, gap: float = LEVEL_GAP) -> Array:
    if len(values) < FEWEST_ROWS:
        return np.zeros(len(values), dtype=bool)
    middle = np.median(values, 0)
    distances = np.abs(values - middle)
    distances = np.where(np.median(distances, 0) > 0, distances, np.maximum(distances, np.abs(middle)))
    far = _above_a_gap(distances, gap)
    # Values that span many orders of magnitude, such as a peaked reward, have gaps by chance.
    return np.asarray((far & ((distances * ~far).max(0) <= 30 * np.median(distances, 0))).any(1))


def _above_a_gap(sizes: Array, ratio: float) -> Array:
    """In each column, the few that are all `ratio` times the largest of the rest, if that is above zero."""
    if len(sizes) < FEWEST_ROWS:
        return np.zeros(sizes.shape, dtype=bool)
    largest = -np.sort(-sizes, axis=0)[: int(LARGEST_SHARE * len(sizes)) + 1]
    gaps = (largest[:-1] > ratio * largest[1:]) & (largest[1:] > 0)
    return np.asarray(sizes >= np.where(gaps, largest[:-1], np.inf).min(0))


def _beyond(values: Array, others: Array, widths: float) -> Array:
    """Outside the range of `others`, by that many times its width."""
    room = widths * np.ptp(others, axis=0)
    return np.asarray((values < others.min(0) - room) | (values > others.max(0) + room))
