"""What our posteriors share: one prior for all outputs, and paths built from weights."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.kernel import Kernel
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.task import Task
from psrl_agent.models.draws.combined import Blendable, Shrunk
from psrl_agent.models.draws.expansion import kernel_sums
from psrl_agent.models.draws.paths import Path


@dataclass(frozen=True)
class GP:
    """A prior at fixed sizes, on a device."""

    prior: Prior
    noise_std: float
    input_dim: int
    output_dim: int
    device: str = "cpu"
    frequencies: int = 512
    """In the prior part of a draw."""
    is_fitted: bool = False
    """Then no one expects its posterior to be exact."""

    @classmethod
    def of(cls, task: Task) -> "GP":
        return cls(task.known_prior, task.noise_std, task.input_dim, task.output_dim)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return self.prior.terms(self.input_dim)

    @property
    def tolerance(self) -> float:
        """The error that planning may allow itself in a function's values."""
        return 0.03 * self.noise_std

    def tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, dtype=torch.float64, device=self.device)

    def noise_variance(self, x: Tensor) -> Tensor:
        """σ², raised only where rounding in k(x, x) would swamp it, so that a factor always exists."""
        return (1e-11 * self.prior.variance(x)).clamp_(min=self.noise_std**2)

    def prior_mean(self) -> Function:
        return self.prior.mean_function(input_dim=self.input_dim, output_dim=self.output_dim)

    def prior_draw(self, rng: np.random.Generator) -> Function:
        if not isinstance(rng, np.random.Generator):
            raise TypeError(f"rng must be a NumPy Generator such as np.random.default_rng(0), got {rng!r}")
        return self.prior.draw(
            rng, input_dim=self.input_dim, output_dim=self.output_dim, shared_frequencies=self.frequencies
        )

    def path(self, base: Function, centres: Tensor, weights: Tensor) -> Function:
        """base(x) + k(x, centres) · weights."""
        return KernelPath(self, base, centres, weights)


class KernelPath(Path, Blendable):
    """Its terms are made when first needed, as a draw and a mean may be wanted only for a mixture of the two."""

    def __init__(self, gp: GP, base: Function, centres: Tensor, weights: Tensor) -> None:
        super().__init__([base], gp.kernels, tolerance=gp.tolerance)
        self._gp, self._base, self._centres, self._weights = gp, base, centres, weights
        del self.terms

    @functools.cached_property
    def terms(self) -> tuple[Function, ...]:  # type: ignore[override]
        return self._base, *kernel_sums(self._kernels, self._centres, self._weights, tolerance=self._tolerance)

    def towards(self, mean: "KernelPath", share: float) -> Function:
        if mean._centres is not self._centres:
            return Shrunk(self, mean, share)
        base = Shrunk(self._base, mean._base, share)
        return KernelPath(self._gp, base, self._centres, mean._weights.lerp(self._weights, share))
