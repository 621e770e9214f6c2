"""The default cost of a move once the plant has settled, where answering each reading would only chase its noise."""

import math

import numpy as np

from gp_control.checks import Array
from gp_control.mpc.shooting import Shooting

WEIGHT = 0.2  # of the error that a move would make by itself
SETTLED = 3.0  # the range of a plan's rewards, in what the noise changes them by
UNSETTLED = 2.5  # times that, where nothing is left of the cost
RECENT = 5  # steps whose rewards count too, or the move that ends a transient would be charged
STEP_SIZE = 0.01  # for an action's step response, in its scale


def settled_move_costs(shooting: Shooting, plan: Array, recent: Array) -> Array:
    """Per squared change of each action. They vanish as soon as more is at stake than the noise.

    A move is charged for the error that it would make in a plant at its goal: the mean square of its step response,
    in standard deviations of the noise, times the reward that one such deviation changes. Only the part that the
    other actions could not undo counts, or loops that interact would be slow where they must move together.
    """
    objective, problem = shooting.objective, shooting.objective.problem
    ds, da, exogenous = problem.state_dim, problem.action_dim, objective.structure.exogenous
    read, wobbles = objective.noisy_coordinates
    if not len(read) or problem.control_dim > da:
        return np.zeros(da)

    sizes, (low, high) = STEP_SIZE * objective.scales[ds:], shooting.bounds[:, ds:]
    offsets = np.zeros((shooting.steps, 1 + da, da))
    offsets[:, range(1, 1 + da), range(da)] = np.where(2 * plan[0, ds:] > low + high, -sizes, sizes)
    x = shooting.replayed(plan, offsets)

    at_present_goal = recent[:RECENT].copy()  # a plant that follows a ramp has not settled
    at_present_goal[:, exogenous] = recent[0, exogenous]
    noisy = np.minimum(np.maximum(x[1, 0] + wobbles, objective.domain[0]), objective.domain[1])
    rewards = objective.rewards(np.concatenate([x[1:, 0], recent[:RECENT], at_present_goal, noisy]))
    rewards, of_noisy = rewards[: -len(noisy)], rewards[-len(noisy) :]
    reward_of_noise = np.abs(of_noisy - rewards[0]).sum() / 2
    at_stake = (rewards.max() - rewards.min()) / (SETTLED * reward_of_noise + 1e-50)
    if at_stake > UNSETTLED:
        return np.zeros(da)

    responses = objective.gap(x[1:, 1:, :ds], x[1:, :1, :ds])[..., read] / problem.noise_std[read]
    gram = (responses @ responses.mT).sum(0) / responses[:, 0].size
    gram.flat[:: da + 1] += 1e-9 * gram.max() + 1e-100
    not_undone = 1 / np.linalg.inv(gram).diagonal()
    return np.asarray(WEIGHT * (reward_of_noise * not_undone / sizes**2) * math.exp(-(at_stake**4)))
