"""What is asked of a posterior, ours or a user's."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function


class Posterior(ABC):
    """A belief about the mean next state. It never changes: conditioning returns a new one.

    x is state then action, in the environment's units. Results have one column per state coordinate; on a bandit,
    x is the action and the one column is the reward. Any object with `conditioned` and `draw` will do as well as a
    subclass, and a callable from tensors [n, inputs] to [n, outputs] as well as a `Function`.
    """

    @abstractmethod
    def conditioned(self, inputs: Array, targets: Array) -> "Posterior":
        """This belief after some new transitions.

        Args:
            inputs: [n, ds + da].
            targets: The next states, [n, ds].
        """

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Function:
        """One function from the posterior, which can be evaluated anywhere.

        Args:
            rng: The source of all random numbers.
        """

    def mean_function(self) -> Function:
        """Optional: greedy and optimistic agents need it."""
        raise NotImplementedError(f"{type(self).__name__} has no mean_function()")

    def std_function(self) -> Function:
        """Optional: optimistic agents need it. It is the standard deviation of f(x), without the noise."""
        raise NotImplementedError(f"{type(self).__name__} has no std_function()")

    def mean(self, x: Any) -> Array:
        """Of the next state, [..., ds].

        Args:
            x: [..., ds + da].
        """
        return _values(self.mean_function(), x)

    def std(self, x: Any) -> Array:
        """Of f alone, without the noise, [..., ds].

        Args:
            x: [..., ds + da].
        """
        return _values(self.std_function(), x)

    def predictive_std(self, x: Any) -> Array:
        """Of what will be observed, [..., ds]: `std` and the noise together. It needs a `noise_std`.

        Args:
            x: [..., ds + da].
        """
        if (noise_std := getattr(self, "noise_std", None)) is None:
            raise NotImplementedError(f"{type(self).__name__} has no noise_std")
        return np.hypot(self.std(x), np.asarray(noise_std))


class GPPosterior(Posterior):
    """Ours also keep their data."""

    @property
    @abstractmethod
    def inputs(self) -> Array: ...

    @property
    @abstractmethod
    def targets(self) -> Array:
        """The observed next states."""

    @property
    @abstractmethod
    def noise_std(self) -> Array | float: ...

    @property
    @abstractmethod
    def information_gain(self) -> float:
        """½ · log det(I + K/σ²) for one output; the mean over outputs where their priors differ."""

    @abstractmethod
    def conditioned(self, inputs: Array, targets: Array) -> "GPPosterior": ...

    def updated(self, inputs: Array, targets: Array) -> "GPPosterior":
        """`conditioned` within an episode, where the same generator should give the same draw, moved by the data."""
        return self.conditioned(inputs, targets)


def missing_methods(posterior: Any, *names: str) -> list[str]:
    posterior = getattr(posterior, "delegate", posterior)
    return [
        f"{name}()"
        for name in names
        if not callable(method := getattr(posterior, name, None))
        or getattr(method, "__func__", None) is getattr(Posterior, name)
    ]


def _values(function: Any, x: Any) -> Array:
    if isinstance(function, Function):
        return function(x)
    points = torch.tensor(np.array(x, dtype=float))
    return (
        torch.as_tensor(function(points.reshape(-1, points.shape[-1]))).detach().reshape(*points.shape[:-1], -1).numpy()
    )
