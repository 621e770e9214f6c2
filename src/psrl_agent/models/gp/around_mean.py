"""The posterior under a prior whose mean is a user's function."""

from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, Sum
from psrl_agent.models.posterior import GPPosterior


@dataclass(frozen=True, eq=False)
class AroundMean(GPPosterior):
    """The GP learns only the mean's error, so its shortcuts never assume that the mean is as smooth as its kernel."""

    prior_mean: Function
    error: GPPosterior

    @property
    def noise_std(self) -> Array | float:
        return self.error.noise_std

    @property
    def inputs(self) -> Array:
        return self.error.inputs

    @property
    def targets(self) -> Array:
        return self.error.targets + self.prior_mean(self.inputs)

    @property
    def information_gain(self) -> float:
        return self.error.information_gain

    def conditioned(self, inputs: Array, targets: Array) -> "AroundMean":
        return AroundMean(self.prior_mean, self.error.conditioned(inputs, targets - self.prior_mean(inputs)))

    def updated(self, inputs: Array, targets: Array) -> "AroundMean":
        return AroundMean(self.prior_mean, self.error.updated(inputs, targets - self.prior_mean(inputs)))

    def draw(self, rng: np.random.Generator) -> Function:
        return Sum([self.error.draw(rng), self.prior_mean])

    def mean_function(self) -> Function:
        return Sum([self.error.mean_function(), self.prior_mean])

    def std_function(self) -> Function:
        return self.error.std_function()
