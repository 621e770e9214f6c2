"""Which inputs a reward reads, and which of them it does not merely add up. It is found by differences."""

import itertools

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.mdp.rewards import Reward

PROBES, PAIRED = 4096, 32  # rows; and for each input, those of them at which it is tried together with the others
ROUNDING = 1e-9  # of the rewards' size

Terms = list[tuple[int, ...]]
"""The reward is a sum of functions, each of one of these sets of columns of x."""


def terms_of(reward: Reward, box: Box) -> Terms:
    """`box` is of x. A reward that is the same at every probe may have a peak between them, so all inputs count."""
    rng, size = np.random.default_rng(0), len(box[0])
    # Half are drawn towards the middle, where states mostly lie.
    shares = rng.uniform(-1, 1, (2, PROBES, size)) * np.minimum(1, rng.uniform(0.2, 1.8, (PROBES, 1)))
    x, other = (box[0] + box[1]) / 2 + shares * (box[1] - box[0]) / 2

    def paid(rows: Array | slice, *changed: int) -> Array:
        points = np.where(np.isin(range(size), changed), other[rows], x[rows])
        return reward.evaluate(torch.from_numpy(points)).numpy()

    usual = paid(np.s_[:])
    changes, tolerance = np.array([paid(np.s_[:], i) - usual for i in range(size)]), ROUNDING * np.abs(usual).max()
    read = np.flatnonzero(np.abs(changes).max(1) > tolerance).tolist()
    if not read:
        return [tuple(range(size))]
    telling, interacts = np.argsort(-np.abs(changes), axis=1)[:, :PAIRED], np.zeros((size, size), dtype=bool)
    for i, j in itertools.combinations(read, 2):
        rows = np.r_[telling[i], telling[j]]
        interacts[i, j] = np.abs(paid(rows, i, j) - usual[rows] - changes[i, rows] - changes[j, rows]).max() > tolerance
    labels = connected_components(interacts, directed=False)[1]
    return [tuple(i for i in read if labels[i] == label) for label in dict.fromkeys(labels[read].tolist())]
