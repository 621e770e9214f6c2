"""The default cost of a move once the plant has settled, where answering each reading would only chase its noise."""

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.planning.mpc.search import Plans, Search

WEIGHT = 0.3  # of the error that a move would make by itself
SETTLED = 3.0  # the range of a plan's rewards, in what the noise changes them by
RECENT = 5  # steps whose rewards count too, or the move that ends a transient would be charged
NUDGE = 0.01  # of an action, in its scale


def settled_move_costs(search: Search, last: Plans, seen: Array) -> Array:
    """Per squared change of each action. They vanish as soon as more is at stake than the noise.

    A move is charged for the error that it would make in a plant at its goal: the mean square of its step response,
    in standard deviations of the noise, times the reward that one such deviation changes. Only the part that the
    other actions could not undo counts, or loops that interact would be slow where they must move together.
    """
    objective, task = search.objective, search.objective.mdp.task
    read = np.intersect1d(objective.conditions.read, objective.conditions.observed)
    noise = np.broadcast_to(task.noise_std, task.state_dim)[read]
    if not (len(read) and noise.all()) or objective.mdp.extra_controls:
        return np.zeros(task.action_dim)
    sizes = NUDGE * objective.scales[task.state_dim :]
    steps = np.diag(np.where(last.x[0, 0, task.state_dim :] > search.room[:, task.state_dim :].mean(0), -sizes, sizes))
    x = search.replayed(last, np.concatenate([0 * steps[:1], steps[: task.action_dim]]))
    around = x[1, 0] + np.concatenate([np.eye(x.shape[-1])[read] * each[:, None] for each in (noise, -noise)])
    recent, outside = seen[:RECENT].copy(), objective.conditions.outside
    recent[:, outside] = seen[0, outside]  # a plant that follows a ramp has not settled
    rewards = objective.rewards(np.concatenate([x[1:, 0], seen[:RECENT], recent, around]))
    planned, at_noise = rewards[: -len(around)], np.abs(rewards[-len(around) :] - rewards[0]).sum() / 2
    responses = objective.gap(x[1:, 1:, : task.state_dim], x[1:, :1, : task.state_dim])[..., read] / noise
    gram = np.einsum("tai,tbi->ab", responses, responses) / responses[:, 0].size
    own = 1 / np.diag(np.linalg.inv(gram + (1e-9 * gram.max() + 1e-100) * np.eye(len(gram))))
    costs = at_noise * own / sizes[: task.action_dim] ** 2
    return WEIGHT * costs * np.exp(-((np.ptp(planned) / (SETTLED * at_noise + 1e-50)) ** 4))
