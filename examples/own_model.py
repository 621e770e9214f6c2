"""A model of your own in the loop: Bayesian linear regression, which is all that GPMDP-Linear-v0 needs."""

import copy

import gymnasium as gym
import numpy as np
import torch

from gp_mdp_envs import RecordRegret
from psrl_agent import GPPSRL


class LinearRegression:
    """next state = x · W + noise, where each weight is standard normal before any data."""

    def __init__(self, task):
        self.variance = task.noise_std**2
        self.precision, self.shift = np.eye(task.input_dim), np.zeros((task.input_dim, task.state_dim))

    def conditioned(self, inputs, targets):
        new = copy.copy(self)  # a posterior never changes
        new.precision = self.precision + inputs.T @ inputs / self.variance
        new.shift = self.shift + inputs.T @ targets / self.variance
        return new

    def draw(self, rng):
        covariance = np.linalg.inv(self.precision)
        weights = covariance @ self.shift + np.linalg.cholesky(covariance) @ rng.standard_normal(self.shift.shape)
        return lambda x: x @ torch.as_tensor(weights, dtype=x.dtype)


def main(episodes: int = 15) -> None:
    env = RecordRegret(gym.make("GPMDP-Linear-v0"))
    GPPSRL(seed=0, model=LinearRegression).learn(env, episodes=episodes)
    print(f"regret was {env.regrets[0]:.2f} in the first episode, and {env.regrets[-1]:.2f} in the last")


if __name__ == "__main__":
    main()
