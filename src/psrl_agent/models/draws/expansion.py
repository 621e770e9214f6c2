"""Weighted sums of kernels centred on the data: the part of a draw or a mean that the data decide."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gp_mdp_envs.functions.base import Affine, Constants, Function, in_chunks
from gp_mdp_envs.functions.kernels.family import LOG2_E, bounded_exp2_
from gp_mdp_envs.functions.kernels.kernel import Kernel, squared_distances


def kernel_sums(kernels: Sequence[Kernel], centres: Tensor, weights: Tensor, *, tolerance: float) -> list[Function]:
    """The terms of x ↦ k(x, centres) · weights. They use float32 only where it keeps within `tolerance`."""
    return [
        KernelSum(kernel, centres, weights, tolerance=tolerance)
        if kernel.stationary
        else Affine((kernel.signal_std**2 * kernel.scaled(kernel.scaled(centres)).T @ weights).cpu().numpy())
        for kernel in (kernels if len(centres) else ())
    ]


class KernelSum(Function):
    def __init__(self, kernel: Kernel, centres: Tensor, weights: Tensor, *, tolerance: float) -> None:
        self.kernel, self.size = kernel, len(centres)
        self.input_dim, self.output_dim = centres.shape[1], weights.shape[1]
        origin, scale = centres.mean(0), kernel.scaled(centres.new_ones(self.input_dim))
        centres, weights = (centres - origin) * scale, kernel.signal_std**2 * weights.T
        norms = centres.square().sum(-1, keepdim=True)
        # The weights are large and nearly cancel when the noise is small.
        rounding = torch.finfo(torch.float32).eps * (weights * (1 + norms.T)).norm(dim=1).max()
        self._needs_float64 = bool(rounding > tolerance)
        # The mixture's errors are smooth, so the weights cancel most of them.
        largest = float(weights.norm(dim=1).max()) + 1e-30
        self.mixture = kernel.shape.gaussian_mixture(error=10 * tolerance / largest)
        # [centres, ‖centres‖², 1] times [−2x, 1, ‖x‖²] is the squared distance.
        self._constants = Constants(origin, scale, torch.cat([centres, norms, torch.ones_like(norms)], 1), weights)

    def evaluate(self, x: Tensor) -> Tensor:
        inputs = x.double() if self._needs_float64 else x
        origin, scale, centres, weights = self._constants.like(inputs)
        z = (inputs - origin) * scale
        right = torch.cat([-2 * z, z.new_ones(len(z), 1), z.square().sum(-1, keepdim=True)], 1)

        def compute(rows: Tensor) -> Tensor:
            if rows.requires_grad or (self.kernel.smoothness < 1 and rows.dtype == torch.float64):
                return weights @ Kernel(self.kernel.family).covariance(centres[:, :-2], -0.5 * rows[:, :-2])
            if self.kernel.family == "rbf":
                return weights @ bounded_exp2_(centres @ (-0.5 * LOG2_E * rows.T))
            return weights @ self.kernel.shape.correlation_(centres @ rows.T)

        return in_chunks(compute, right, width=self.size, dim=1).T.to(x.dtype)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        """Each Gaussian in the kernel's mixture is a state factor times an action factor: a matrix product."""
        if not self._worth_factorising(states, actions):
            return super().tabulate(states, actions)
        dtype, split = states.dtype, states.shape[1]
        if self._needs_float64:
            states, actions = states.double(), actions.double()
        origin, scale, centres, weights = self._constants.like(states)
        states, actions = (states - origin[:split]) * scale[:split], (actions - origin[split:]) * scale[split:]
        to_actions = squared_distances(actions, centres[:, split:-2])
        rows = max(64, 2**19 // self.size)
        to_states = [squared_distances(chunk, centres[:, :split]) for chunk in states.split(rows)]
        parts = [states.new_zeros(self.output_dim * len(actions), len(squared)) for squared in to_states]
        for weight, rate in self.mixture:
            by_action = bounded_exp2_(to_actions * (-rate * LOG2_E))
            weighted = (weight * weights[:, None] * by_action).flatten(0, 1)
            for part, squared in zip(parts, to_states, strict=True):
                part.addmm_(weighted, bounded_exp2_(squared * (-rate * LOG2_E)).T)
        return torch.cat(parts, 1).view(self.output_dim, len(actions), -1).mT.to(dtype)

    def _worth_factorising(self, states: Tensor, actions: Tensor) -> bool:
        if self.kernel.family == "rbf":
            return len(states) > 1
        if not self.mixture or self._needs_float64 or states.dtype == torch.float64:
            return False  # other mixtures are less accurate than float32
        # Rough costs per pair and centre, in exponentials.
        per_term = 1 / len(states) + 1 / len(actions) + self.output_dim / 50
        return len(self.mixture) * per_term < 2.5
