"""Weighted sums of kernels centred on the data: the part of a draw or a mean that the data decide."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Constants, Function, in_chunks
from gp_mdp_envs.functions.kernels.family import LOG2_E, Mixture, bounded_exp2_
from gp_mdp_envs.functions.kernels.kernel import Kernel
from psrl_agent.models.draws.gaussian_tables import gaussian_table
from psrl_agent.models.draws.lattices import ByDistances, ByFactors

# A table feeds only the backups, which round actions to a lattice anyway. Real actions never come from it.
TABLE_SLACK = 7
FINE = 6e-5  # a mixture's largest error elsewhere: few weights cancel little, and a table of variances keeps it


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
        self.kernel, self.size, self._tolerance = kernel, len(centres), tolerance
        self.input_dim, self.output_dim = centres.shape[1], weights.shape[1]
        origin, scale = centres.mean(0), kernel.scaled(centres.new_ones(self.input_dim))
        centres, weights = (centres - origin) * scale, kernel.signal_std**2 * weights.T
        norms = centres.square().sum(-1, keepdim=True)
        # The weights are large and nearly cancel when the noise is small.
        rounding = torch.finfo(torch.float32).eps * (weights * (1 + norms.T)).norm(dim=1).max()
        self._needs_float64 = bool(rounding > tolerance)
        # The mixture's errors are smooth, so the weights cancel most of them.
        error = 10 * tolerance / (float(weights.norm(dim=1).max()) + 1e-30)
        self.mixture = kernel.shape.gaussian_mixture(error=min(error, FINE))
        self._coarse_mixture = kernel.shape.gaussian_mixture(error=error * TABLE_SLACK / 2)
        # [centres, ‖centres‖², 1] times [−2x, 1, ‖x‖²] is the squared distance.
        self._constants = Constants(origin, scale, torch.cat([centres, norms, torch.ones_like(norms)], 1), weights)
        self._lattice: tuple[Sequence[Tensor], ByDistances | ByFactors] | None = None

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

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        like = action_axes[0]
        if self._needs_float64 or like.dtype == torch.float64 or not like.is_cpu:
            return super().over_actions(states, action_axes)
        (origin, scale, centres, weights), split = (
            (each.numpy() for each in self._constants.like(like)),
            states.shape[1],
        )
        if self._lattice is None or self._lattice[0] is not action_axes:  # a policy asks about one lattice
            axes = [(axis - origin[i]) * scale[i] for i, axis in enumerate(action_axes, split)]
            parts = np.ascontiguousarray(centres[:, :-2].T), weights, axes
            if self.mixture and len(axes) == 2 and self.kernel.smoothness > 2:
                self._lattice = action_axes, ByFactors(self.mixture, *parts)
            else:
                self._lattice = action_axes, ByDistances(self.kernel.shape, *parts)
        scaled = (states.astype(np.float32) - origin[:split]) * scale[:split]
        return np.stack([self._lattice[1].at(state) for state in scaled], 1)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        if not self._worth_factorising(self.mixture, len(states), actions):
            return super().tabulate(states, actions)
        return self._table(self.mixture, [states], actions, projects=False)

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        if not self._worth_factorising(self._coarse_mixture, math.prod(map(len, state_axes)), actions):
            return super().tabulate_axes(state_axes, actions)
        axes = [axis[:, None] for axis in state_axes]
        return self._table(self._coarse_mixture, axes, actions, projects=len(self.mixture) > 1)

    def _table(self, mixture: Mixture, state_parts: Sequence[Tensor], actions: Tensor, *, projects: bool) -> Tensor:
        like = actions.double() if self._needs_float64 else actions
        origin, scale, centres, weights = self._constants.like(like)
        sets = [each.to(like) for each in (*state_parts, actions)]
        sets = list(map(torch.mul, sets, scale.split([each.shape[1] for each in sets])))
        tolerance = projects * TABLE_SLACK * self._tolerance / self.kernel.signal_std
        table = gaussian_table(mixture, sets, origin * scale, centres[:, :-2], weights, tolerance=tolerance)
        return table.flatten(2).mT.to(actions.dtype)

    def _worth_factorising(self, mixture: Mixture, states: int, actions: Tensor) -> bool:
        if self.kernel.family == "rbf":
            return states > 1
        if not mixture or self._needs_float64 or actions.dtype == torch.float64:
            return False  # other mixtures are less accurate than float32
        # Rough costs per pair and centre, in exponentials.
        per_term = 1 / states + 1 / len(actions) + self.output_dim / 50
        return len(mixture) * per_term < 2.5
