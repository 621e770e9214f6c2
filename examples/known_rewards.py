"""Rewards and terminal sets of stock Gymnasium tasks, as batched functions to give to an agent."""

import numpy as np
from numpy import ndarray


def pendulum_reward(states: ndarray, actions: ndarray) -> ndarray:
    angle = np.arctan2(states[:, 1], states[:, 0])
    return -(angle**2 + 0.1 * states[:, 2] ** 2 + 0.001 * actions[:, 0] ** 2)


def mountain_car_terminal(states: ndarray) -> ndarray:
    return (states[:, 0] >= 0.45) & (states[:, 1] >= 0)


def mountain_car_reward(states: ndarray, actions: ndarray) -> ndarray:
    """Planners pay a terminal state's reward once, so the bonus can be written on the state."""
    return 100.0 * mountain_car_terminal(states) - 0.1 * actions[:, 0] ** 2


def inverted_pendulum_terminal(states: ndarray) -> ndarray:
    return np.abs(states[:, 1]) > 0.2
