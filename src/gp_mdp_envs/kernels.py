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
            return squared.mul_(-0.5).clamp_(SMALLEST_EXPONENT, 0).exp_()
        t = squared.mul_(2 * SMOOTHNESS[self.family]).clamp_(0, SMALLEST_EXPONENT**2).sqrt_().neg_()
        if self.family == "matern12":
            return t.exp_()
        polynomial = 1 - t
        if self.family == "matern52":
            polynomial.addcmul_(t, t, value=1 / 3)
        return t.exp_().mul_(polynomial)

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


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """[n, d], [m, d] -> [n, m], in one matrix product. Rounding can leave entries just below zero."""
    left = torch.cat([-2 * x, x.square().sum(-1, keepdim=True), x.new_ones(len(x), 1)], -1)
    right = torch.cat([y, y.new_ones(len(y), 1), y.square().sum(-1, keepdim=True)], -1)
    return left @ right.T


@functools.cache
def gaussian_mixture(family: str) -> tuple[tuple[float, float], ...]:
    """Pairs (weight, rate) with c(r) ≈ Σ weight · exp(−rate · r²).

    A Matérn correlation is the mean of exp(−r² / 2g) over g ~ Gamma(ν, rate ν). This is the trapezoid
    rule in log g. Each term splits into a state and an action factor, which c itself does not.
    """
    if family == "rbf":
        return ((1.0, 0.5),)
    nu = SMOOTHNESS[family]
    step = {0.5: 0.9, 1.5: 0.75, 2.5: 0.65}[nu]
    g = np.exp(np.arange(-60, 8) * step)
    weights = step * np.exp(nu * np.log(nu * g) - nu * g - special.gammaln(nu))
    first, *_, last = np.flatnonzero(weights > {0.5: 3e-4, 1.5: 3e-5, 2.5: 1e-5}[nu])
    weights[first] += weights[:first].sum()
    return tuple((float(weights[i]), float(0.5 / g[i])) for i in range(first, last + 1))
