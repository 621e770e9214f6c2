"""The scale of a data set, and a part of it that stands for the whole."""

import numpy as np

from gp_mdp_envs.checks import Array


def spread(values: Array, otherwise: Array | float) -> Array:
    """Standard deviations over axis 0, or `otherwise` for a coordinate that has not varied."""
    std = values.std(0)
    return np.where(std > 1e-9 * np.abs(values).max(0), std, otherwise)


def subset(x: Array, size: int, rng: np.random.Generator) -> Array:
    """Half spread as widely as possible, since good play crowds the data into one spot; half at random."""
    if len(x) <= size:
        return np.arange(len(x))
    order = rng.permutation(len(x))[:20_000]
    pool, taken = x[order], np.zeros(len(order), dtype=bool)
    distance = np.full(len(order), np.inf)
    for _ in range(size // 2):
        index = np.where(taken, -1, distance).argmax()
        taken[index], distance = True, np.minimum(distance, np.square(pool - pool[index]).sum(1))
    return np.concatenate([order[taken], order[~taken][: size // 2]])
