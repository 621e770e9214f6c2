"""The squared exponential kernel."""

import numpy as np
from scipy import special
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.kernels.family import LOG2_E, Family, Mixture, bounded_exp2_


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
