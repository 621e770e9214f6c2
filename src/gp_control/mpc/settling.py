"""The default cost of a move once the plant has settled, where answering each reading would only chase its noise."""

import numpy as np

from gp_control.checks import Array
from gp_control.mpc.problem import Trajectories
from gp_control.mpc.search import Search

WEIGHT = 0.3  # of the error that a move would make by itself
SETTLED = 3.0  # the range of a plan's rewards, in what the noise changes them by
RECENT = 5  # steps whose rewards count too, or the move that ends a transient would be charged
STEP_SIZE = 0.01  # for an action's step response, in its scale


def settled_move_costs(search: Search, plan: Trajectories, recent: Array) -> Array:
    """Per squared change of each action. They vanish as soon as more is at stake than the noise.

    A move is charged for the error that it would make in a plant at its goal: the mean square of its step response,
    in standard deviations of the noise, times the reward that one such deviation changes. Only the part that the
    other actions could not undo counts, or loops that interact would be slow where they must move together.
    """
    objective, problem = search.objective, search.objective.problem
    ds, exogenous = problem.state_dim, objective.structure.exogenous
    read = np.intersect1d(objective.structure.read, objective.structure.observed)
    noise = problem.noise_std[read]
    if not (len(read) and noise.all()) or problem.control_dim > problem.action_dim:
        return np.zeros(problem.action_dim)

    sizes = STEP_SIZE * objective.scales[ds:]
    steps = np.diag(np.where(plan.x[0, 0, ds:] > search.bounds[:, ds:].mean(0), -sizes, sizes))
    x = search.replayed(plan, np.concatenate([0 * steps[:1], steps]))
    responses = objective.gap(x[1:, 1:, :ds], x[1:, :1, :ds])[..., read] / noise
    gram = np.einsum("tai,tbi->ab", responses, responses) / responses[:, 0].size
    not_undone = 1 / np.diag(np.linalg.inv(gram + (1e-9 * gram.max() + 1e-100) * np.eye(len(gram))))

    noisy = x[1, 0] + np.concatenate([np.eye(x.shape[-1])[read] * each[:, None] for each in (noise, -noise)])
    at_present_goal = recent[:RECENT].copy()  # a plant that follows a ramp has not settled
    at_present_goal[:, exogenous] = recent[0, exogenous]
    rewards = objective.rewards(np.concatenate([x[1:, 0], recent[:RECENT], at_present_goal, noisy]))
    reward_of_noise = np.abs(rewards[-len(noisy) :] - rewards[0]).sum() / 2
    at_stake = np.ptp(rewards[: -len(noisy)]) / (SETTLED * reward_of_noise + 1e-50)
    return WEIGHT * (reward_of_noise * not_undone / sizes**2) * np.exp(-(at_stake**4))
