"""Textbook formulas to compare with, which share no code with the package."""

import numpy as np
import torch
from scipy.spatial.distance import cdist

from psrl_agent.bench import AgentSpec

STATIONARY = ["rbf", "matern12", "matern32", "matern52"]
FAMILIES = [*STATIONARY, "linear"]


def covariance(family, x, y, lengthscale=1.0, signal_std=1.0):
    x, y = np.asarray(x) / lengthscale, np.asarray(y) / lengthscale
    r = cdist(x, y)
    shapes = {
        "rbf": np.exp(-(r**2) / 2),
        "matern12": np.exp(-r),
        "matern32": (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
        "matern52": (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
        "linear": x @ y.T,
    }
    return signal_std**2 * shapes[family]


def posterior(family, inputs, targets, x, noise_std, **scales):
    """The mean, covariance and information gain."""
    gram = covariance(family, inputs, inputs, **scales) + noise_std**2 * np.eye(len(inputs))
    cross = covariance(family, inputs, x, **scales)
    weights = np.linalg.solve(gram, cross)
    gain = 0.5 * np.linalg.slogdet(gram / noise_std**2)[1]
    return weights.T @ targets, covariance(family, x, x, **scales) - cross.T @ weights, gain


def transitions(env, count, seed=0, spread=1.0):
    """States, actions and noisy next states."""
    task, rng = env.unwrapped.task, np.random.default_rng(seed)
    states = spread * rng.standard_normal((count, task.state_dim))
    actions = min(spread, 1) * rng.uniform(-1, 1, (count, task.action_dim))
    return states, actions, env.unwrapped.dynamics(states, actions) + task.noise_std * rng.standard_normal(states.shape)


def optimal_value(env, radius, *, spacing=0.01, actions=201):
    """V* for one state and one action, by plain dynamic programming on a grid that is far too wide and fine."""
    core, task = env.unwrapped, env.unwrapped.task
    states, tried = np.arange(-radius, radius, spacing), np.linspace(task.action_low, task.action_high, actions)
    # The true f, as one table; test_prior.py checks such tables against single points.
    means = core.mdp.dynamics.tabulate(torch.from_numpy(states[:, None]), torch.from_numpy(tried))[0].numpy()
    rewards = task.reward(states[:, None, None], tried)
    offsets = np.arange(-round(6 * task.noise_std / spacing), round(6 * task.noise_std / spacing) + 1)
    weights = np.exp(-0.5 * (offsets * spacing / task.noise_std) ** 2)
    expected = np.zeros(len(states))
    for _ in range(task.horizon):
        best = (rewards + np.interp(means, states, expected)).max(1)
        expected = np.convolve(np.pad(best, offsets[-1], "edge"), weights / weights.sum(), "valid")
    return np.interp(0, states, expected)


def users_seed(mdp_seed):
    """What a benchmark gives a user's agent on that MDP."""
    return AgentSpec("mine:agent")._seed_on(mdp_seed)
