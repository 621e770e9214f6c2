"""What a family of stationary kernels must say of itself."""

import math
from abc import ABC, abstractmethod

from torch import Tensor

from gp_mdp_envs.checks import Array

# Torch's exp, and products of its results, are many times slower among subnormal numbers.
SMALLEST_EXPONENT = -36.0
LOG2_E = math.log2(math.e)  # exp2 takes half the time of exp

Mixture = tuple[tuple[float, float], ...]


class Family(ABC):
    """A correlation c(r) at lengthscale 1, and its spectrum."""

    smoothness = math.inf
    """Matérn's ν: a draw has the derivatives of lower order."""
    frequencies = 1024
    """Per output, in an environment's f. It is part of what an id and an mdp_seed name."""

    @abstractmethod
    def correlation(self, squared: Tensor) -> Tensor:
        """c as a function of r², which rounding can leave just below zero."""

    @abstractmethod
    def frequency_radius(self, tail_probability: Array, input_dim: int) -> Array:
        """The radius outside which the spectral density has the given mass."""

    def correlation_(self, squared: Tensor) -> Tensor:
        """The same without gradients, and free to overwrite its argument."""
        return self.correlation(squared)

    def gaussian_mixture(self, *, error: float) -> Mixture:
        """Pairs (weight, rate) with c(r) ≈ Σ weight · exp(−rate · r²), as near to `error` as they can be had.

        Each term splits into a state and an action factor, which makes a table a matrix product. With none, tables
        are evaluated pair by pair.
        """
        return ()


def bounded_exp2_(exponents: Tensor) -> Tensor:
    return exponents.clamp_(SMALLEST_EXPONENT * LOG2_E, 0).exp2_()
