"""Covariance functions. They are GPyTorch's, written out here because planning calls them in tight loops."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array

SMOOTHNESS = {"rbf": math.inf, "matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
FAMILIES = (*SMOOTHNESS, "linear")

# Torch's exp, and products of its results, are many times slower among subnormal numbers.
SMALLEST_EXPONENT = -36.0
LOG2_E = math.log2(math.e)  # exp2 takes half the time of exp

# By the error that `gaussian_mixture` has with them, which they were chosen to minimise.
MIXTURE_RATES: dict[str, dict[float, tuple[float, ...]]] = {
    "matern52": {
        6e-5: (0.203, 0.424, 0.955, 2.53, 9.56),
        2e-6: (0.1506, 0.2691, 0.4845, 0.9115, 1.838, 4.112, 10.9, 41.26),
    },
    "matern32": {
        4e-5: (0.148, 0.323, 0.736, 1.84, 5.31, 19.3, 115),
        3e-6: (0.1157, 0.2222, 0.429, 0.8606, 1.823, 4.148, 10.39, 29.92, 108.2, 638.3),
    },
    "matern12": {3e-4: (0.079, 0.208, 0.565, 1.62, 4.93, 16.2, 58.2, 234, 1090, 6210, 48400, 725000)},
}


@dataclass(frozen=True)
class Kernel:
    """k(x, y) = signal_std² · c, where r = ‖(x − y) / lengthscale‖ and c is, by family,

    rbf       exp(−r²/2)
    matern12  exp(−r)
    matern32  (1 + √3 r) exp(−√3 r)
    matern52  (1 + √5 r + 5r²/3) exp(−√5 r)
    linear    (x / lengthscale) · (y / lengthscale)

    `lengthscale` is one number or one per input. An infinite entry ignores that input.
    """

    family: str = "rbf"
    lengthscale: Any = 1.0
    signal_std: float = 1.0

    def __post_init__(self) -> None:
        checks.one_of("kernel", self.family, FAMILIES)
        object.__setattr__(self, "lengthscale", checked_lengthscale(self.lengthscale))
        object.__setattr__(self, "signal_std", checks.positive("signal_std", self.signal_std))

    @property
    def stationary(self) -> bool:
        return self.family != "linear"

    def lengthscales(self, input_dim: int) -> Array:
        if isinstance(self.lengthscale, tuple) and len(self.lengthscale) != input_dim:
            raise ValueError(
                f"lengthscale must be one number or {input_dim} (one per state and action coordinate), "
                f"got {self.lengthscale!r}"
            )
        return np.full(input_dim, self.lengthscale, dtype=np.float64)

    def scaled(self, x: Tensor) -> Tensor:
        return x / x.new_tensor(self.lengthscale)

    def covariance(self, x: Tensor, y: Tensor) -> Tensor:
        """[n, d], [m, d] -> [n, m]."""
        x, y = self.scaled(x), self.scaled(y)
        if not self.stationary:
            return (x @ y.T).mul_(self.signal_std**2)
        if self.family == "matern12":  # its cusp would magnify the rounding of the matrix product
            squared = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").square_()
        else:
            squared = squared_distances(x - y[:1], y - y[:1]) if len(y) else x @ y.T
        return self.correlation_(squared).mul_(self.signal_std**2)

    def variance(self, x: Tensor) -> Tensor:
        """[n, d] -> [n]."""
        shape = x.new_ones(len(x)) if self.stationary else self.scaled(x).square().sum(-1)
        return self.signal_std**2 * shape

    def correlation_(self, squared: Tensor) -> Tensor:
        """c as a function of r², overwriting its argument."""
        if self.family == "rbf":
            return bounded_exp2_(squared.mul_(-0.5 * LOG2_E))
        rate = math.sqrt(2 * SMOOTHNESS[self.family])
        r = squared.clamp_(0, (SMALLEST_EXPONENT / rate) ** 2).sqrt_()
        if self.family == "matern12":
            return r.mul_(-LOG2_E).exp2_()
        decay = torch.mul(r, -rate * LOG2_E).exp2_()
        if self.family == "matern52":
            r.addcmul_(r, r, value=rate / 3)
        return decay.addcmul_(decay, r, value=rate)

    def frequency_radius(self, tail_probability: Array, input_dim: int) -> Array:
        """The radius outside which the spectral density (at lengthscale 1) has the given mass."""
        if self.family == "rbf":
            return np.sqrt(2 * special.gammainccinv(input_dim / 2, tail_probability))
        nu = SMOOTHNESS[self.family]
        beta = special.betaincinv(nu, input_dim / 2, tail_probability)
        return np.sqrt(2 * nu * (1 - beta) / np.maximum(beta, 1e-200))


def checked_lengthscale(value: Any) -> float | tuple[float, ...]:
    if not isinstance(value, list | tuple) and getattr(value, "ndim", 0) == 0:
        return checks.positive("lengthscale", value.item() if hasattr(value, "item") else value)
    entries = value.tolist() if hasattr(value, "tolist") else value
    checked = tuple(e if e == math.inf else checks.positive("lengthscale", e) for e in entries)
    if not any(map(math.isfinite, checked)):
        raise ValueError(f"lengthscale must have at least one finite entry, got {value!r}")
    return checked


def bounded_exp2_(exponents: Tensor) -> Tensor:
    return exponents.clamp_(SMALLEST_EXPONENT * LOG2_E, 0).exp2_()


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """[n, d], [m, d] -> [n, m], in one matrix product. Rounding can leave entries just below zero."""
    left = torch.cat([-2 * x, x.square().sum(-1, keepdim=True), x.new_ones(len(x), 1)], -1)
    right = torch.cat([y, y.new_ones(len(y), 1), y.square().sum(-1, keepdim=True)], -1)
    return left @ right.T


def gaussian_mixture(family: str, *, error: float) -> tuple[tuple[float, float], ...]:
    """Pairs (weight, rate) with c(r) ≈ Σ weight · exp(−rate · r²): the fewest within `error`, or else the closest.

    Each term splits into a state and an action factor, which a Matérn correlation itself does not.
    """
    if family == "rbf":
        return ((1.0, 0.5),)
    choices = MIXTURE_RATES[family]
    return _fitted_mixture(family, choices[max((each for each in choices if each <= error), default=min(choices))])


@functools.cache
def _fitted_mixture(family: str, rates: tuple[float, ...]) -> tuple[tuple[float, float], ...]:
    squared = np.concatenate([[0], np.geomspace(1e-3, 15, 200)]) ** 2
    wanted = Kernel(family).correlation_(torch.tensor(squared)).numpy()
    weights = np.linalg.lstsq(np.exp(-np.outer(squared, rates)), wanted)[0]
    return tuple(zip(weights.tolist(), rates, strict=True))
