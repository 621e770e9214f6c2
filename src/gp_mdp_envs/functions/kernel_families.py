"""Stationary kernels. They are GPyTorch's, written out here because planning calls them in tight loops."""

import functools
import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gp_mdp_envs.checks import Array

# Torch's exp, and products of its results, are many times slower among subnormal numbers.
SMALLEST_EXPONENT = -36.0
LOG2_E = math.log2(math.e)  # exp2 takes half the time of exp

Mixture = tuple[tuple[float, float], ...]
# By ν, then by the error that the mixture has with them, which they were chosen to minimise.
MIXTURE_RATES: dict[float, dict[float, tuple[float, ...]]] = {
    2.5: {
        1e-3: (0.282, 0.767, 2.9),
        2.1e-4: (0.234, 0.541, 1.438, 5.435),
        6e-5: (0.203, 0.424, 0.955, 2.53, 9.56),
        2e-6: (0.1506, 0.2691, 0.4845, 0.9115, 1.838, 4.112, 10.9, 41.26),
    },
    1.5: {
        8.2e-4: (0.22, 0.643, 2.324, 13.93),
        3e-4: (0.187, 0.478, 1.377, 4.986, 29.88),
        4e-5: (0.148, 0.323, 0.736, 1.84, 5.31, 19.3, 115),
        3e-6: (0.1157, 0.2222, 0.429, 0.8606, 1.823, 4.148, 10.39, 29.92, 108.2, 638.3),
    },
    0.5: {
        2.2e-3: (0.144, 0.603, 3.01, 19.3, 183, 3840),
        1.2e-3: (0.11, 0.368, 1.34, 5.52, 26.7, 161, 1370, 22600),
        3e-4: (0.079, 0.208, 0.565, 1.62, 4.93, 16.2, 58.2, 234, 1090, 6210, 48400, 725000),
    },
}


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


class RBF(Family):
    """c(r) = exp(−r²/2)."""

    frequencies = 512

    def correlation(self, squared: Tensor) -> Tensor:
        return (-0.5 * squared).exp()

    def correlation_(self, squared: Tensor) -> Tensor:
        return bounded_exp2_(squared.mul_(-0.5 * LOG2_E))

    def frequency_radius(self, tail_probability: Array, input_dim: int) -> Array:
        return np.sqrt(2 * special.gammainccinv(input_dim / 2, tail_probability))

    def gaussian_mixture(self, *, error: float) -> Mixture:
        return ((1.0, 0.5),)


class Matern(Family):
    """With u = √(2ν)·r, c(r) is exp(−u), (1 + u)·exp(−u) or (1 + u + u²/3)·exp(−u)."""

    def __init__(self, smoothness: float) -> None:
        self.smoothness, self._rate = smoothness, math.sqrt(2 * smoothness)

    def correlation(self, squared: Tensor) -> Tensor:
        u = self._rate * squared.clamp(min=1e-24).sqrt()  # the root has no slope at zero
        return (1 + u * (self.smoothness > 1) + u.square() / 3 * (self.smoothness > 2)) * (-u).exp()

    def correlation_(self, squared: Tensor) -> Tensor:
        r = squared.clamp_(0, (SMALLEST_EXPONENT / self._rate) ** 2).sqrt_()
        if self.smoothness < 1:
            return r.mul_(-LOG2_E).exp2_()
        decay = torch.mul(r, -self._rate * LOG2_E).exp2_()
        if self.smoothness > 2:
            r.addcmul_(r, r, value=self._rate / 3)
        return decay.addcmul_(decay, r, value=self._rate)

    def frequency_radius(self, tail_probability: Array, input_dim: int) -> Array:
        beta = special.betaincinv(self.smoothness, input_dim / 2, tail_probability)
        return np.sqrt(2 * self.smoothness * (1 - beta) / np.maximum(beta, 1e-200))

    def gaussian_mixture(self, *, error: float) -> Mixture:
        choices = MIXTURE_RATES[self.smoothness]
        fewest = max((each for each in choices if each <= error), default=min(choices))
        return _fitted_mixture(self.smoothness, choices[fewest])


@functools.cache
def _fitted_mixture(smoothness: float, rates: tuple[float, ...]) -> Mixture:
    squared = np.concatenate([[0], np.geomspace(1e-3, 15, 200)]) ** 2
    wanted = Matern(smoothness).correlation_(torch.tensor(squared)).numpy()
    weights = np.linalg.lstsq(np.exp(-np.outer(squared, rates)), wanted)[0]
    return tuple(zip(weights.tolist(), rates, strict=True))


STATIONARY: dict[str, Family] = {
    "rbf": RBF(),
    "matern12": Matern(0.5),
    "matern32": Matern(1.5),
    "matern52": Matern(2.5),
}
