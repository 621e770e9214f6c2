"""The quadratic expansion of a reward whose form is not known."""

import functools
from collections.abc import Callable

import numpy as np

from gp_control.checks import Array

# Finite-difference steps, in scales: for the reward's Hessian, its gradient, and the width of a kink.
DIFFERENCE_STEPS = np.array([0.05, 0.01, 0.3])
TRUST_RADIUS = 2.0  # scales, the most over which a gradient of the reward is taken to hold
MOST_CROSS_TERMS = 12  # of the reward's inputs; with more, only the diagonal of its Hessian is found


def expansion(
    rewards: Callable[[Array], Array], x: Array, read: Array, *, scales: Array, domain: Array, best: float
) -> tuple[Array, Array, Array]:
    """At x [..., inputs]: the reward, and its gradient and negated Hessian in the columns `read`, in scales.

    The Hessian is made that of a peak, and its diagonal is the largest over several steps. For −|e| that gives
    about 1 / |e|, with which a solver's steps are those of iteratively reweighted least squares.

    The reward is asked for only within `domain`, the lowest and highest x. `best` is the best that has been seen.
    """
    count, sizes = len(read), len(DIFFERENCE_STEPS)
    stencil, pairs = _stencil(count)
    points = x[..., None, :] + stencil @ np.diag(scales)[read]
    moved = points[..., read]
    inside = moved.clip(np.minimum(domain[0], x)[..., None, read], np.maximum(domain[1], x)[..., None, read])
    points[..., read] = inside
    values = rewards(points)
    here, up, down = np.split(values, [1, 1 + len(stencil) // 2], axis=-1)
    # At a bound the difference is one-sided.
    _, is_up_outside, is_down_outside = np.split((inside != moved).any(-1), [1, 1 + len(stencil) // 2], axis=-1)
    up = np.where(is_up_outside, 2 * here - down, up)
    down = np.where(is_down_outside, 2 * here - up, down)
    gradient = (up - down)[..., count : 2 * count] / (2 * DIFFERENCE_STEPS[1])

    second = up + down - 2 * here
    along_axes = second[..., : sizes * count].reshape(*x.shape[:-1], sizes, count) / DIFFERENCE_STEPS[:, None] ** 2
    along_diagonals = second[..., sizes * count :].reshape(*x.shape[:-1], 2, len(pairs[0]))
    mixed = along_diagonals[..., 0, :] - along_diagonals[..., 1, :]
    hessian = along_axes[..., 0, :, None] * np.eye(count)
    if np.abs(mixed).max(initial=0) > 1e-9 * np.abs(values).max():
        hessian[..., pairs[0], pairs[1]] = mixed / (4 * DIFFERENCE_STEPS[0] ** 2)
        eigenvalues, vectors = np.linalg.eigh(hessian, UPLO="U")
        hessian = (vectors * np.abs(eigenvalues)[..., None, :]) @ vectors.mT

    # A gradient is taken to hold until it would reach the best reward seen.
    to_best = (best - here) / (np.abs(gradient).sum(-1, keepdims=True) + 1e-300)
    radius = np.where(to_best > 0, to_best.clip(DIFFERENCE_STEPS[-1], TRUST_RADIUS), TRUST_RADIUS)
    least = np.maximum(-along_axes.min(-2), np.abs(gradient) / radius)
    diagonal = np.arange(count)
    hessian[..., diagonal, diagonal] = np.maximum(np.abs(hessian[..., diagonal, diagonal]), least)
    return here[..., 0], gradient, hessian


@functools.cache
def _stencil(dim: int) -> tuple[Array, tuple[Array, ...]]:
    """The centre, the offsets and their negatives; and the pairs of axes that have a mixed derivative."""
    axes, pairs = np.eye(dim), np.triu_indices(dim, 1 if dim <= MOST_CROSS_TERMS else dim)
    diagonals = np.concatenate([axes[pairs[0]] + axes[pairs[1]], axes[pairs[0]] - axes[pairs[1]]])
    half = np.concatenate([*(step * axes for step in DIFFERENCE_STEPS), DIFFERENCE_STEPS[0] * diagonals])
    return np.concatenate([np.zeros((1, dim)), half, -half]), pairs
