"""What every posterior offers."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Function


class Posterior(ABC):
    """A belief about the mean next state. It never changes: conditioning returns a new one.

    x is state then action, in the environment's units, batched over leading axes. Results have one column per
    state coordinate; on a bandit, x is the action and the one column is the reward.
    """

    @property
    @abstractmethod
    def inputs(self) -> Array: ...

    @property
    @abstractmethod
    def targets(self) -> Array:
        """The observed next states."""

    @property
    @abstractmethod
    def information_gain(self) -> float:
        """½ · log det(I + K/σ²) for one output; the mean over outputs where their priors differ."""

    def mean(self, x: Any) -> Array:
        return self.mean_function()(x)

    def std(self, x: Any) -> Array:
        """The standard deviation of f(x), without the noise."""
        return self.std_function()(x)

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Function:
        """One function from the posterior, which can be evaluated anywhere."""

    @abstractmethod
    def mean_function(self) -> Function: ...

    @abstractmethod
    def std_function(self) -> Function: ...

    @abstractmethod
    def conditioned(self, inputs: Array, targets: Array) -> "Posterior": ...
