"""A regular grid of states, and expectations over the transition noise on it."""

import functools
import math

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import SCRATCH_ENTRIES, interpolate, product


class StateGrid:
    """Values live on `points` nodes per axis. Their means under noise live on a grid `upsampling` times finer.

    Gaussian noise is a separable blur, so blurring and upsampling together are one small matrix per axis.
    Beyond the box, a value is that of the nearest point in it.
    """

    def __init__(self, box: Box, *, points: int, upsampling: int, noise_std: Array, device: torch.device) -> None:
        self.box, self.points, self.dim = box, points, len(box[0])
        self.fine_points = (points - 1) * upsampling + 1
        self._nodes = [np.linspace(low, high, points) for low, high in zip(*box, strict=True)]
        # Interpolating between nodes adds spacing²/6 of variance, so the noise is left that much less to add.
        spacings = np.array([nodes[1] - nodes[0] for nodes in self._nodes])
        self._spread_of_nodes = spacings**2 / 6
        self._smoothing_std = self.smoothing(noise_std)

        def tensor(values: Array) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self.axes = [tensor(nodes) for nodes in self._nodes]
        self.states = product(self.axes)
        low, high = (bound[:, None] for bound in box)
        self._scale, self._offset = tensor(2 / (high - low)), tensor((low + high) / (low - high))  # onto [−1, 1]
        self._blurs = [
            torch.from_numpy(_blur_matrix(nodes[0], nodes[-1], points, self.fine_points, std)).to(device)
            for nodes, std in zip(self._nodes, self._smoothing_std, strict=True)
        ]

    def smoothing(self, std: Array) -> Array:
        """What is left to add to the interpolant, for a spread of `std` in all."""
        return np.asarray(np.sqrt(np.maximum(std**2 - self._spread_of_nodes, 0)))

    def blur(self, values: Tensor) -> Tensor:
        """E V(y + noise) at every fine point y, given V at the nodes: [points^dim] -> [fine_points] * dim."""
        for weights in self._blurs:  # each product moves the leading axis to the end
            values = values.view(self.points, -1).T @ weights
        return values.view([self.fine_points] * self.dim)

    def mean_around(self, values: Tensor, centres: Array, std: Array | float | None = None) -> Array:
        """E V(centre + noise) without the fine grid: [n, dim] -> [n]. Given `std`, it is exact for V's interpolant."""
        result = values.cpu().double().numpy()[None]
        stds = self._smoothing_std if std is None else np.broadcast_to(std, self.dim)
        for y, nodes, each in zip(centres.T, self._nodes, stds, strict=True):
            result = expectation_weights(y, nodes, each)[:, None] @ result.reshape(len(result), self.points, -1)
        return result.ravel()

    def nearest_(self, means: Tensor, *, fine: bool = True) -> Tensor:
        """Flat indices of the nearest fine points, or of the nearest nodes: [dim, ...] -> [...]. It overwrites."""
        count = self.fine_points if fine else self.points
        indices = means.new_empty(means.shape[1:], dtype=torch.int64)
        rows = max(1, SCRATCH_ENTRIES // (2 * indices[0].numel())) if means.is_cpu else len(indices)
        for block, result in zip(means.split(rows, 1), indices.split(rows), strict=True):
            flat = None  # exact in float32, as the planner keeps count^dim below 2²⁴
            for coordinate, low, high in zip(block, *self.box, strict=True):
                scale = (count - 1) / (high - low)
                cell = coordinate.mul_(scale).sub_(low * scale).round_().clamp_(0, count - 1)
                flat = cell if flat is None else cell.add_(flat, alpha=count)
            assert flat is not None
            result.copy_(flat)
        return indices

    def look_up(self, blurred: Tensor, means: Tensor) -> Tensor:
        """Multilinear interpolation on the fine grid: [dim, ...] -> [...]."""
        return interpolate(blurred[None, None], self.unit(means)[None]).view(means.shape[1:])

    def unit(self, states: Tensor) -> Tensor:
        """With the box mapped onto [−1, 1]: [dim, ...] -> [points, dim]."""
        # With coordinates as rows, since arithmetic along a short last axis is several times slower.
        return torch.addcmul(self._offset, states.reshape(self.dim, -1), self._scale).T


@functools.lru_cache(maxsize=4)
def _blur_matrix(low: float, high: float, points: int, fine_points: int, std: float) -> Array:
    """The MDPs of one id mostly have the same grid, and so share these."""
    centres, nodes = np.linspace(low, high, fine_points), np.linspace(low, high, points)
    parts = [
        expectation_weights(some, nodes, std).T.astype(np.float32)
        for some in np.split(centres, range(512, fine_points, 512))
    ]
    return np.ascontiguousarray(np.hstack(parts))


def expectation_weights(centres: Array, nodes: Array, std: float) -> Array:
    """The stochastic matrix from values at even nodes to the means of their interpolant under N(centre, std²)."""
    spacing = nodes[1] - nodes[0]
    std = max(std, 1e-6 * spacing)
    ramps = centres[:, None] - nodes  # will be E max(x − node, 0), which noise changes only near the node
    near = np.abs(ramps) < 8 * std
    z = ramps[near] / std
    np.maximum(ramps, 0, out=ramps)
    ramps[near] = std * (z * special.ndtr(z) + np.exp(-0.5 * z**2) / math.sqrt(2 * math.pi))
    passed = -np.diff(ramps, axis=1) / spacing  # the expected share of each cell that lies below x
    weights = -np.diff(passed, axis=1, prepend=1.0, append=0.0)
    return np.where(weights > 1e-10, weights, 0.0)
