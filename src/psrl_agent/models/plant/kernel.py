"""The kernel of a plant's GP, and its fit to standardised data."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from gp_mdp_envs.checks import Array


class Kernel(NamedTuple):
    """For output o, k(x, x′) = signalₒ² · curved(x, x′) + Σᵢ slopeₒᵢ² xᵢ x′ᵢ + 1, where

    curved(x, x′) = exp(−½ Σᵢ (xᵢ − x′ᵢ)² / lengthscaleᵢ²) · (1 + Σᵢ gainᵢ² xᵢ x′ᵢ).

    The product lets a force or a speed act in proportion, by a factor that depends on the pose. All outputs share
    `curved`: a few trials cannot settle lengthscales for each, and one evaluation then serves them all.
    """

    lengthscales: Tensor
    gains: Tensor
    slopes: Tensor
    signals: Tensor
    noises: Tensor

    def curved(self, x: Tensor, other: Tensor) -> Tensor:
        a, b = x / self.lengthscales, other / self.lengthscales
        exponents = a @ b.T - 0.5 * a.square().sum(1)[:, None] - 0.5 * b.square().sum(1)
        return exponents.clamp_min(-60).exp() * (1 + (x * self.gains**2) @ other.T)

    def covariances(self, x: Tensor, other: Tensor) -> Tensor:
        return self.signals[:, None, None] ** 2 * self.curved(x, other) + (x * self.slopes[:, None] ** 2) @ other.T + 1

    def of_output(self, o: int) -> "Kernel":
        return self._replace(slopes=self.slopes[[o]], signals=self.signals[[o]], noises=self.noises[[o]])

    def negative_log_evidence(self, x: Tensor, y: Tensor, mirror: Tensor | None = None) -> Tensor:
        """−log p(y | x), without its constant. x is [n, inputs] and y is [n, outputs].

        With the signs `mirror`, f(mirror · x) = −f(x), and so the kernel is k(x, x′) − k(x, mirror · x′).
        """
        covariance = self.covariances(x, x) - (0 if mirror is None else self.covariances(x, mirror * x))
        covariance = covariance + torch.diag_embed(self.noises[:, None].square().expand(-1, len(x)))
        with torch.no_grad():
            factor = torch.linalg.cholesky(covariance)
            inverse = torch.cholesky_inverse(factor)
            alpha = inverse @ y.T[..., None]
            value = 0.5 * (alpha[..., 0] * y.T).sum() + factor.diagonal(0, 1, 2).log().sum()
        # The gradient is ½ tr((K⁻¹ − ααᵀ) ∂K), which takes half the time of differentiating the factorisation.
        slope = 0.5 * ((inverse - alpha * alpha.mT) * covariance).sum()
        return value + (slope - slope.detach())


class LogNormal(NamedTuple):
    """The prior of one field of `Kernel`. `width` is the standard deviation of its logarithm."""

    shape: tuple[int, ...]
    median: float
    width: float
    least: float
    most: float
    start: float


@torch.inference_mode(False)
@torch.enable_grad()
def fitted_kernel(x: Array, y: Array, *, least_noise: float, mirror: Array | None) -> tuple[Kernel, float]:
    """The mode of the hyperparameters' posterior, and the logarithm of its height."""
    dim, outputs = x.shape[1], y.shape[1]
    priors = (
        LogNormal((dim,), 2 * math.sqrt(dim), 2.0, 0.05, 1000, start=math.sqrt(dim)),
        LogNormal((dim,), 0.3, 2.0, 1e-3, 3, start=0.3),
        LogNormal((outputs, dim), 0.1, 2.0, 1e-3, 30, start=0.3),
        LogNormal((outputs,), 0.7, 1.0, 0.01, 10, start=0.7),
        LogNormal((outputs,), 0.03, 1.5, least_noise, 1.5, start=max(0.1, least_noise)),
    )
    sizes = [math.prod(prior.shape) for prior in priors]
    medians, widths, least, most, start = torch.from_numpy(np.repeat([prior[1:] for prior in priors], sizes, 0).T)

    signs = None if mirror is None else torch.tensor(mirror)

    def kernel_at(logs: Tensor) -> Kernel:
        return Kernel(*(part.view(prior.shape) for part, prior in zip(logs.exp().split(sizes), priors, strict=True)))

    def objective(point: Array) -> tuple[float, Array]:
        logs = torch.tensor(point, requires_grad=True)
        value = kernel_at(logs).negative_log_evidence(torch.tensor(x), torch.tensor(y), signs)
        value = value + 0.5 * ((logs - medians.log()) / widths).square().sum()
        return value.item(), torch.autograd.grad(value, logs)[0].numpy()

    if not y.any():  # a fit would conclude that nothing varies anywhere, and no draw would lead to new states
        return kernel_at(start.log()), 0.0
    bounds, options = optimize.Bounds(least.log().numpy(), most.log().numpy()), {"maxiter": 60, "ftol": 1e-5}
    found = optimize.minimize(objective, start.log().numpy(), jac=True, bounds=bounds, options=options)
    return kernel_at(torch.from_numpy(found.x)), -float(found.fun)
