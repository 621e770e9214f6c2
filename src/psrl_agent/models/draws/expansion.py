"""Weighted sums of kernels centred on the data: the part of a draw or a mean that the data decide."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import SCRATCH_ENTRIES, Affine, Constants, Function, in_chunks, product
from gp_mdp_envs.functions.kernel import Kernel, squared_distances
from gp_mdp_envs.functions.kernel_families import LOG2_E, SMALLEST_EXPONENT, Family, Mixture, bounded_exp2_

# A table feeds only the backups, which round actions to a lattice anyway. Real actions never come from it.
TABLE_SLACK = 7
FINE = 6e-5  # a mixture's largest error elsewhere: few weights cancel little, and a table of variances keeps it

MOST_PROJECTED = 300  # points in a set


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


def gaussian_table(
    mixture: Mixture, sets: Sequence[Tensor], origin: Tensor, centres: Tensor, weights: Tensor, *, tolerance: float
) -> Tensor:
    """Σ_j weights[:, j] · mixture(x − centre j), as [outputs, len(sets[-1]), *map(len, sets[:-1])].

    x has a point from each set in turn, and `centres` are measured from `origin`. A wide Gaussian has few shapes over
    a set; those that together matter less than `tolerance`, a share of a draw's size, are left out.
    """
    widths = [each.shape[1] for each in sets]
    parts = zip(sets, origin.split(widths), centres.split(widths, 1), strict=True)
    squares = [squared_distances(x - zero, z) for x, zero, z in parts]
    sets, squares = ([each[-1], *each[:-1]] for each in (sets, squares))
    keys = [tuple(map(tuple, x.tolist())) if tolerance and len(x) <= MOST_PROJECTED else None for x in sets]
    least = 0.9 * math.log2(torch.finfo(weights.dtype).tiny) / len(sets)  # keeps products clear of subnormal numbers
    left_out = tolerance**2 / (len(mixture) * len(sets))  # each term errs over each set, and the variances add

    def term(share: float, rate: float) -> Tensor:
        shapes = [_shapes(key, rate, left_out / abs(share)).to(weights) if key else None for key in keys]
        factors = [torch.mul(each, -rate * LOG2_E).clamp_(least, 0).exp2_() for each in squares]
        first, *rest = (f if s is None else s.T @ f for f, s in zip(factors, shapes, strict=True))
        table = _sum_over_centres((share * weights[:, None] * first).flatten(0, 1), rest)
        table = table.view(len(weights), *map(len, (first, *rest)))
        for axis, each in reversed(list(enumerate(shapes, 1))):
            if each is not None:
                full = table @ each.T if axis == len(sets) else each @ table.flatten(axis + 1)
                table = full.view(*table.shape[:axis], len(each), *table.shape[axis + 1 :])
        return table

    return functools.reduce(Tensor.add_, (term(*each) for each in mixture))


def _sum_over_centres(weighted: Tensor, factors: Sequence[Tensor]) -> Tensor:
    """weighted · Fᵀ, where F has the product of one row from each factor. F is made a cacheful at a time."""
    table = weighted.new_zeros(len(weighted), math.prod(map(len, factors)))
    step = max(64, SCRATCH_ENTRIES // (2 * table.shape[1])) if table.is_cpu else weighted.shape[1]
    for some, *parts in zip(*(each.split(step, 1) for each in (weighted, *factors)), strict=True):
        table.addmm_(some, functools.reduce(lambda a, b: (a[:, None] * b).flatten(0, 1), parts).T)
    return table


@functools.lru_cache(maxsize=128)
def _shapes(points: tuple[tuple[float, ...], ...], rate: float, left_out: float) -> Tensor:
    """Orthonormal columns that hold all but `left_out` of the variance of a draw from exp(−rate · r²)."""
    x = torch.tensor(points, dtype=torch.float64)
    variances, shapes = torch.linalg.eigh(squared_distances(x - x[0], x - x[0]).mul_(-rate).exp_())
    return shapes[:, min(int((variances.cumsum(0) < left_out * len(x)).sum()), len(x) - 1) :].contiguous()


class ByDistances:
    """A sum of kernels at one state and a whole lattice of actions. What depends on the lattice alone is kept.

    All is in lengthscales and float32. `centres` is [inputs, n], and `weights` [outputs, n].
    """

    def __init__(self, family: Family, centres: Array, weights: Array, axes: Sequence[Tensor]) -> None:
        self._family, self._weights = family, weights
        self._states, actions = np.split(centres, [-len(axes)])
        to_actions = squared_distances(product(axes), torch.from_numpy(actions.T))
        self._to_actions = to_actions.split(max(16, SCRATCH_ENTRIES // (2 * len(actions.T))))

    def at(self, state: Array) -> Array:
        """[outputs, actions]."""
        to_state = torch.from_numpy(np.square(self._states - state[:, None]).sum(0))
        parts = (self._family.correlation_(some + to_state).numpy() for some in self._to_actions)
        return np.concatenate([np.vecdot(self._weights[:, None], part) for part in parts], 1)


class ByFactors:
    """The same for two actions. A Gaussian is a product of one factor per axis, so it is a matrix product."""

    def __init__(self, mixture: Mixture, centres: Array, weights: Array, axes: Sequence[Tensor]) -> None:
        shares, rates = np.array(mixture, np.float32).T[..., None]
        self._rates, self._states = -LOG2_E * rates, centres[:-2]
        first, self._second = (
            self._factors(np.square(axis.numpy()[:, None] - column))
            for axis, column in zip(axes, centres[-2:], strict=True)
        )
        weighted = (shares * weights[:, None]).reshape(len(weights), 1, -1) * first
        self._first, self._outputs = torch.from_numpy(weighted).flatten(0, 1), len(weights)

    def at(self, state: Array) -> Array:
        by_state = self._factors(np.square(self._states - state[:, None]).sum(0, keepdims=True))
        return (self._first @ torch.from_numpy(self._second * by_state).T).numpy().reshape(self._outputs, -1)

    def _factors(self, squared: Array) -> Array:
        """[m, n] -> [m, terms · n]. Three of them are multiplied, and must stay clear of subnormal numbers."""
        exponents = np.maximum(squared[:, None] * self._rates, 0.6 * SMALLEST_EXPONENT * LOG2_E)
        return np.exp2(exponents, out=exponents).reshape(len(squared), -1)
