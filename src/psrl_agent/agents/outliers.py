"""The gate for gross errors, such as a sensor's error code. No model sees those rows, ours or a user's.

A reward is never one: a rare bonus or penalty looks just the same, and is the task itself.
"""

import dataclasses
import warnings

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.blocks import block_columns
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.experience import Experience, Transitions
from psrl_agent.agents.plant import Plant

FEWEST_VALUES = 10
GAP = 2.0  # in ranges of the other values
PRIOR_DEVIATIONS = 7
MOST_NAMED = 20


def screened(experience: Experience, task: Task, plant: Plant | None, *, is_log: bool) -> Experience:
    """With any outliers that its last batch has shown, and a warning that names them."""
    start = experience.starts[-2]
    if not (is_log or task.outlasts_horizon):  # what our own environments show is right by construction
        return experience
    # Later rows can show that a value was real after all, unless the prior rules it out.
    rows = set(np.flatnonzero(_gross(experience.data, task, plant or Plant())).tolist())
    if task.prior and not task.is_bandit:
        rows |= {*experience.outliers, *(start + np.flatnonzero(_against_prior(experience.batches[-1], task))).tolist()}
    new, experience = (
        sorted(rows - set(experience.outliers)),
        dataclasses.replace(experience, outliers=tuple(sorted(rows))),
    )
    if not new:
        return experience
    in_batch = f" (this batch starts at row {start})" * bool(start)
    named = ", ".join(map(str, new[:MOST_NAMED])) + f" and {len(new) - MOST_NAMED} more" * (len(new) > MOST_NAMED)
    warnings.warn(
        f"gross outliers are kept from the model: row{'s' * (len(new) > 1)} {named} of the agent's transitions"
        f"{in_batch}. agent.outliers lists them; if they are real, make the agent with screen_outliers=False",
        stacklevel=4,
    )
    return experience


def _gross(data: Transitions, task: Task, plant: Plant) -> Array:
    """Rows with a value that stands apart from all the others, and that nothing accounts for."""
    found = np.zeros(data.size, dtype=bool)
    for actions, low, high in zip(data.actions.T, task.action_low, task.action_high, strict=True):
        found |= _apart(actions) & ((actions < 2 * low - high) | (actions > 2 * high - low))
    for i in np.delete(np.arange(task.state_dim), plant.outside):
        values = np.array([data.states[:, i], data.next_states[:, i]])
        far = _apart(values.ravel()).reshape(values.shape)
        if not (rows := far.any(0)).any() or rows.all():
            continue
        # The plant is really there if unusual actions or an ending took it there, or if it moves on and stays.
        usual = data.actions[~rows]
        is_driven = (np.abs(data.actions[rows] - usual.mean(0)) > 1.5 * np.ptp(usual, axis=0) + 1e-300).any()
        is_alive = (far.all(0) & (values[0] != values[1])).any()
        stays = is_alive and not (far[0] & ~far[1]).any()
        if not (is_driven or stays or data.terminated[rows].all()):
            found |= rows
    return found


def _apart(values: Array) -> Array:
    """Beyond an empty stretch that is GAP times the range of the values before it. A frozen reading counts once."""
    distinct = np.unique(values)
    if len(distinct) < FEWEST_VALUES:
        return np.zeros(len(values), dtype=bool)
    lowest, middle = np.quantile(distinct, [0.25, 0.5])
    distances = np.sort(np.abs(distinct - middle))
    outer = distances[int(0.75 * len(distances)) :]
    # Values that span many orders of magnitude have gaps by chance.
    is_compact = (outer[:-1] < 30 * np.median(distances)) & (middle - lowest > outer[0] / 1000)
    is_gap = is_compact & (np.diff(outer) > 2 * GAP * outer[:-1])
    return np.asarray(np.abs(values - middle) > outer[:-1][is_gap].min(initial=np.inf))


def _against_prior(log: Transitions, task: Task) -> Array:
    x, targets = log.inputs, log.next_states
    mean = task.known_prior.mean_function(input_dim=task.input_dim, output_dim=task.output_dim)
    columns = block_columns(task.known_prior.blocks, state_dim=task.state_dim, input_dim=task.input_dim)
    variance = np.max([task.known_prior.of_block.variance(torch.from_numpy(x[:, each])).numpy() for each in columns], 0)
    return np.asarray(
        np.abs(targets - mean(x)).max(1) > PRIOR_DEVIATIONS * np.sqrt(variance + np.max(task.noise_std) ** 2)
    )
