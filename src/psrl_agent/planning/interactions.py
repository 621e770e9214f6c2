"""Which inputs a reward reads, and which of them it does not merely add up. It is found by differences."""

import itertools

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.mdp.rewards import Reward

PROBES, PAIRED = 8192, 32  # rows; and for each input, those of them at which it is tried together with the others
ROUNDING = 1e-9  # of the rewards' size

Terms = list[tuple[int, ...]]
"""The reward is a sum of functions, each of one of these sets of columns of x."""


def probes(near: Box, far: Box, shape: tuple[int, ...]) -> Array:
    """Random rows [*shape, inputs] at every scale, from the middle of `near` to all of `far`, which holds it.

    Those along the first axis have the same scale.
    """
    rng, middle = np.random.default_rng(0), (near[0] + near[1]) / 2
    shares = rng.uniform(-1, 1, (*shape, len(middle)))
    least = (near[1] - middle) / 4
    most = np.where(shares > 0, far[1] - middle, middle - far[0])
    exponents = np.minimum(1, rng.uniform(0, 1.3, (*shape[1:], 1)))
    return np.asarray(middle + shares * least ** (1 - exponents) * most**exponents)


def terms_of(reward: Reward, near: Box, far: Box) -> Terms:
    """The boxes are of x. If no state changes it at any probe, it may have a peak between them, so all inputs count."""
    (x, other), size = probes(near, far, (2, PROBES)), len(near[0])

    def paid(rows: Array | slice, *changed: int) -> Array:
        points = np.where(np.isin(range(size), changed), other[rows], x[rows])
        return reward.evaluate(torch.from_numpy(points)).numpy()

    usual = paid(np.s_[:])
    changes, tolerance = np.array([paid(np.s_[:], i) - usual for i in range(size)]), ROUNDING * np.abs(usual).max()
    read = np.flatnonzero(np.abs(changes).max(1) > tolerance).tolist()
    if not read or read[0] >= reward.state_dim:
        return [tuple(range(size))]
    telling, interacts = np.argsort(-np.abs(changes), axis=1)[:, :PAIRED], np.zeros((size, size), dtype=bool)
    for i, j in itertools.combinations(read, 2):
        rows = np.r_[telling[i], telling[j]]
        interacts[i, j] = np.abs(paid(rows, i, j) - usual[rows] - changes[i, rows] - changes[j, rows]).max() > tolerance
    labels = connected_components(interacts, directed=False)[1]
    return [tuple(i for i in read if labels[i] == label) for label in dict.fromkeys(labels[read].tolist())]
