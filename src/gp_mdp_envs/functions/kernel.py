"""A kernel: a family, with its scales."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.kernel_families import STATIONARY, Family


@dataclass(frozen=True)
class Kernel:
    """k(x, y) = signal_std² · c(‖(x − y) / lengthscale‖), where a stationary family gives c. The family "linear"
    has k(x, y) = signal_std² · (x / lengthscale) · (y / lengthscale).

    `lengthscale` is one number or one per input. An infinite entry ignores that input.
    """

    family: str = "rbf"
    lengthscale: float | tuple[float, ...] = 1.0
    signal_std: float = 1.0

    def __post_init__(self) -> None:
        checks.one_of("kernel", self.family, (*STATIONARY, "linear"))
        object.__setattr__(self, "lengthscale", checked_lengthscale(self.lengthscale))
        object.__setattr__(self, "signal_std", checks.positive("signal_std", self.signal_std))

    @property
    def stationary(self) -> bool:
        return self.family != "linear"

    @property
    def shape(self) -> Family:
        """Of a stationary kernel."""
        return STATIONARY[self.family]

    @property
    def smoothness(self) -> float:
        return self.shape.smoothness if self.stationary else math.inf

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
        if self.smoothness < 1:  # its cusp would magnify the rounding of the matrix product
            squared = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").square()
        else:
            squared = squared_distances(x - y[:1], y - y[:1]) if len(y) else x @ y.T
        if squared.requires_grad:
            return self.signal_std**2 * self.shape.correlation(squared)
        return self.shape.correlation_(squared).mul_(self.signal_std**2)

    def variance(self, x: Tensor) -> Tensor:
        """[n, d] -> [n]."""
        shape = x.new_ones(len(x)) if self.stationary else self.scaled(x).square().sum(-1)
        return self.signal_std**2 * shape


def checked_lengthscale(value: Any) -> float | tuple[float, ...]:
    """`value` is the user's: a number, a sequence, or any library's array."""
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
