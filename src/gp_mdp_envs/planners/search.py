"""Maximising batched scores over a box of continuous actions."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, product


def zoom(
    score: Callable[[Tensor], Tensor],
    starts: Tensor,
    *,
    spacing: Tensor,
    box: tuple[Tensor, Tensor],
    levels: int,
    points: int = 3,
) -> tuple[Tensor, Tensor]:
    """Refine lattice points by searching ever finer lattices of `points` per axis around each.

    `score` maps [n, m, d] to [n, m] and `starts` is [n, k, d]. Returns the best of each row's k searches,
    as points [n, d] and scores [n].
    """
    count, _, dim = starts.shape
    stencil = _stencil(dim, points).to(starts)
    for _ in range(levels):
        spacing = spacing / (points // 2 + 1)
        candidates = (starts[:, :, None] + stencil * spacing).clamp_(*box)
        scores, best = score(candidates.view(count, -1, dim)).view(candidates.shape[:3]).max(-1)
        starts = candidates.take_along_dim(best[..., None, None], 2)[:, :, 0]
    scores, best = scores.max(-1)
    return starts.take_along_dim(best[:, None, None], 1)[:, 0], scores


@functools.cache
def _stencil(dim: int, points: int) -> Tensor:
    """Integer offsets, starting with zero so that a tie changes nothing."""
    axis = torch.tensor(sorted(range(-(points // 2), points // 2 + 1), key=abs), dtype=torch.float64)
    return product([axis] * dim)


def maximise(
    function: Function, low: Array, high: Array, *, candidates: int, starts: int, precision: float
) -> tuple[Array, float]:
    """The best point of a scalar function in a box of any dimension, and the value there.

    The best of a Sobol set each start a compass search, which tries three step lengths at once and goes on until
    they are below `precision`, a share of the box's width.
    """
    dim, lower, width = len(low), torch.tensor(low), torch.tensor(high - low)
    points = _sobol(dim, int(np.ceil(np.log2(candidates))))
    best = points[function.evaluate(lower + width * points)[:, 0].topk(starts).indices]
    axes, ratios = torch.from_numpy(np.vstack([np.eye(dim), -np.eye(dim)])), (1.0, 0.4, 0.16)
    compass = torch.cat([0 * axes[:1], *(ratio * axes for ratio in ratios)])
    next_step = torch.tensor([0.1, *np.repeat([1.5, 0.8, 0.4], 2 * dim)], dtype=torch.float64)
    steps = torch.full((starts,), len(points) ** (-1 / dim), dtype=torch.float64)
    for _ in range(30 * dim):
        trials = (best[:, None] + steps[:, None, None] * compass).clamp_(0, 1)
        values, choice = function.evaluate(lower + width * trials.view(-1, dim)).view(starts, -1).max(-1)
        best, steps = trials[torch.arange(starts), choice], steps * next_step[choice]
        if steps[values.argmax()] < precision and steps.max() < 10 * precision:
            break
    return (lower + width * best[values.argmax()]).numpy(), float(values.max())


@functools.lru_cache(maxsize=4)
def _sobol(dim: int, exponent: int) -> Tensor:
    """Spread slightly past the unit box and clipped, since maxima often lie on its faces and corners."""
    return torch.from_numpy(np.clip(1.05 * qmc.Sobol(dim, scramble=False).random_base2(exponent) - 0.025, 0, 1))


def balanced_normals(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Noise with mean 0 and variance 1 exactly, across the particles on the first axis. A single one gets none."""
    normals = rng.standard_normal(shape)
    normals -= normals.mean(0)
    return normals / normals.std(0) if shape[0] > 1 else normals
