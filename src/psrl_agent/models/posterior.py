"""What is asked of a posterior, ours or a user's."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from numpy.typing import ArrayLike

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function

METHODS = frozenset({"conditioned", "draw", "mean_function", "std_function"})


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

    def updated(self, inputs: Array, targets: Array) -> "Posterior":
        """Optional: a quicker `conditioned` within an episode, which the episode's end replaces.

        The same generator should then give the same draw, moved by the data.

        Args:
            inputs: [n, ds + da].
            targets: The next states, [n, ds].
        """
        return conditioned(self, inputs, targets)

    def mean_function(self) -> Function:
        """Optional: greedy and optimistic agents need it."""
        raise NotImplementedError(f"{type(self).__name__} has no mean_function()")

    def std_function(self) -> Function:
        """Optional: optimistic agents need it. It is the standard deviation of f(x), without the noise."""
        raise NotImplementedError(f"{type(self).__name__} has no std_function()")

    def mean(self, x: ArrayLike) -> Array:
        """Of the next state, [..., ds].

        Args:
            x: [..., ds + da].
        """
        return _values(self.mean_function(), x)

    def std(self, x: ArrayLike) -> Array:
        """Of f alone, without the noise, [..., ds].

        Args:
            x: [..., ds + da].
        """
        return _values(self.std_function(), x)

    def predictive_std(self, x: ArrayLike) -> Array:
        """Of what will be observed, [..., ds]: `std` and the noise together. It needs a `noise_std`.

        Args:
            x: [..., ds + da].
        """
        std = self.std(x)
        if (noise_std := noise_stds_of(self, std.shape[-1])) is None:
            raise NotImplementedError(f"{type(self).__name__} has no noise_std")
        return np.hypot(std, noise_std)

    @property
    def has_prior(self) -> bool:
        """False while a model that is fitted to its data has too few."""
        return True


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
        return self.conditioned(inputs, targets)


# What is asked of a user's posterior, which need not be of any class.


def methods_of(given: object) -> frozenset[str]:
    """Those of `METHODS` that it has."""
    found = set()
    for name in METHODS:
        method = getattr(given, name, None)
        if callable(method) and getattr(method, "__func__", None) is not vars(Posterior)[name]:
            found.add(name)
    return frozenset(found)


def conditioned(posterior: Posterior, inputs: Array, targets: Array) -> Posterior:
    new = posterior.conditioned(inputs, targets.copy())
    if new is None:
        raise TypeError("conditioned(inputs, targets) must return the new posterior, and returned None")
    return new


def noise_stds_of(posterior: object, size: int) -> Array | None:
    given = getattr(posterior, "noise_std", None)
    return None if given is None else noise_stds(given, size)


def noise_stds(given: object, size: int) -> Array:
    try:
        values = np.asarray(given.detach().cpu() if isinstance(given, torch.Tensor) else given, dtype=float).squeeze()
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape not in ((), (size,)) or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"the model's noise_std must be one number from 0 up, or one per state; got {given!r}")
    return np.full(size, values)


def _values(function: Function, x: ArrayLike) -> Array:
    if isinstance(function, Function):
        return function(x)
    points = torch.tensor(np.array(x, dtype=float))
    values = torch.as_tensor(function(points.reshape(-1, points.shape[-1])))
    return values.detach().reshape(*points.shape[:-1], -1).numpy()
