"""A sum of kernels at one state and a whole lattice of actions. What depends on the lattice alone is kept."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import SCRATCH_ENTRIES, product
from gp_mdp_envs.functions.kernels.family import LOG2_E, SMALLEST_EXPONENT, Family, Mixture
from gp_mdp_envs.functions.kernels.kernel import squared_distances


class ByDistances:
    """All is in lengthscales and float32. `centres` is [inputs, n], and `weights` [outputs, n]."""

    def __init__(self, family: Family, centres: Array, weights: Array, axes: Sequence[Tensor]) -> None:
        self._family, self._weights = family, weights
        self._states, actions = np.split(centres, [-len(axes)])
        to_actions = squared_distances(product(axes), torch.from_numpy(actions.T))
        self._to_actions = to_actions.split(max(16, SCRATCH_ENTRIES // (2 * len(actions.T))))

    def at(self, state: Array) -> Array:
        """[outputs, actions]."""
        to_state = torch.from_numpy(np.square(self._states - state[:, None]).sum(0))
        parts = (self._family.correlation_(some + to_state).numpy() for some in self._to_actions)
        return np.concatenate([np.vecdot(self._weights[:, None], part) for part in parts], 1)


class ByFactors:
    """For two actions. A Gaussian is a product of one factor per axis, so the lattice is a matrix product."""

    def __init__(self, mixture: Mixture, centres: Array, weights: Array, axes: Sequence[Tensor]) -> None:
        shares, rates = np.array(mixture, np.float32).T[..., None]
        self._rates, self._states = -LOG2_E * rates, centres[:-2]
        first, self._second = (
            self._factors(np.square(axis.numpy()[:, None] - column))
            for axis, column in zip(axes, centres[-2:], strict=True)
        )
        weighted = (shares * weights[:, None]).reshape(len(weights), 1, -1) * first
        self._first, self._outputs = torch.from_numpy(weighted).flatten(0, 1), len(weights)

    def at(self, state: Array) -> Array:
        by_state = self._factors(np.square(self._states - state[:, None]).sum(0, keepdims=True))
        return (self._first @ torch.from_numpy(self._second * by_state).T).numpy().reshape(self._outputs, -1)

    def _factors(self, squared: Array) -> Array:
        """[m, n] -> [m, terms · n]. Three of them are multiplied, and must stay clear of subnormal numbers."""
        exponents = np.maximum(squared[:, None] * self._rates, 0.6 * SMALLEST_EXPONENT * LOG2_E)
        return np.exp2(exponents, out=exponents).reshape(len(squared), -1)
