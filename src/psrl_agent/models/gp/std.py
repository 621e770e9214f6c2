"""The posterior's standard deviation, which costs far more per point than a mean or a draw."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, all_pairs, in_chunks, product
from gp_mdp_envs.functions.lattices import axes_of
from psrl_agent.models.gp.base import GP

FEWEST_NODES = 9
SMOOTH, ROUGH = (3, 5), (5, 1)  # nodes per lengthscale, and the degree of the spline through the variances there


class Std(Function):
    """The square root of a variance that all outputs share. `size` is the scratch space it needs per point."""

    def __init__(self, gp: GP, variance: Callable[[Tensor], Tensor], *, size: int) -> None:
        self.input_dim, self.output_dim = gp.input_dim, gp.output_dim
        self._gp, self._variance, self._size = gp, variance, size

    def evaluate(self, x: Tensor) -> Tensor:
        if axes := axes_of(x):
            return self._interpolated(axes).clamp_(min=0).sqrt_().to(x).view(-1, 1).repeat(1, self.output_dim)
        return self._variances(x).clamp(min=1e-30).sqrt().to(x)[:, None].repeat(1, self.output_dim)

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        return self._table(state_axes, actions).clamp(min=0).sqrt().to(actions).repeat(self.output_dim, 1, 1)

    def _variances(self, x: Tensor) -> Tensor:
        return in_chunks(self._variance, x.to(self._gp.device, torch.float64), width=self._size // 8)

    def _table(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        """Variances, [states, actions]."""
        return self._variances(all_pairs(product(state_axes), actions)).view(-1, len(actions))

    def _interpolated(self, axes: Sequence[Tensor]) -> Tensor:
        gp, split = self._gp, self.output_dim
        return interpolated(
            lambda nodes: self._table(nodes[:split], product(nodes[split:])),
            axes,
            lengthscales=np.min([kernel.lengthscales(gp.input_dim) for kernel in gp.kernels], axis=0),
            is_smooth=gp.prior.smoothness(gp.input_dim) == math.inf,
        )


def interpolated(
    variances_at: Callable[[list[Tensor]], Tensor], axes: Sequence[Tensor], *, lengthscales: Array, is_smooth: bool
) -> Tensor:
    """Variances at the product of `axes`, from that of coarser ones. Unlike their roots, they are smooth."""
    density, degree = SMOOTH if is_smooth else ROUGH
    pairs = zip(axes, lengthscales, strict=True)
    found = [_coarser(tuple(axis.tolist()), each / density, degree) for axis, each in pairs]
    values = variances_at([nodes.to(axes[0]) for nodes, _ in found]).to(axes[0])
    for _, spline in found:  # each product moves the leading axis to the end
        values = values.reshape(len(spline), -1).T @ spline.to(values)
    return values


@functools.lru_cache(maxsize=32)
def _coarser(axis: tuple[float, ...], spacing: float, degree: int) -> tuple[Tensor, Tensor]:
    """Nodes about that far apart, and the matrix from values there to values on the axis."""
    count = max(FEWEST_NODES, math.ceil((axis[-1] - axis[0]) / spacing) + 1)
    if count >= len(axis):
        return torch.tensor(axis), torch.eye(len(axis))
    nodes = np.linspace(axis[0], axis[-1], count)
    return torch.from_numpy(nodes), torch.from_numpy(make_interp_spline(nodes, np.eye(count), degree)(axis).T).float()
