"""Rows of a log: their scale, their order in time, and a part that stands for the whole."""

import numpy as np

from gp_control.checks import Array


def spread(values: Array, otherwise: Array | float) -> Array:
    """Standard deviations over axis 0, or `otherwise` for a coordinate that has not varied."""
    std = values.std(0)
    return np.where(std > 1e-13 * np.abs(values).max(0), std, otherwise)


def same(a: Array, b: Array) -> Array:
    """Equal, or equal but for one of them having been stored in float32."""
    with np.errstate(over="ignore"):
        return np.asarray((a == b) | (a.astype(np.float32) == b) | (a == b.astype(np.float32)))


def chained(states: Array, next_states: Array) -> Array:
    """For transitions that come without times: whether each begins at the reading that ends the one above it.

    The first may continue earlier ones.
    """
    is_same = same(states[1:], next_states[:-1]) | (np.isnan(states[1:]) & np.isnan(next_states[:-1]))
    return np.r_[True, is_same.all(1)][: len(states)]


def following(follows: Array, rows: Array) -> Array:
    """`follows` of these rising rows alone. A row that is left out ends its segment."""
    return np.asarray(follows[rows] & (np.diff(rows, prepend=-1) == 1))


def segment_positions(follows: Array) -> Array:
    """For each transition, its place in its segment: how many others lead up to it without a break."""
    rows = np.arange(len(follows))
    return rows - np.maximum.accumulate(np.where(follows, 0, rows))


def subset(x: Array, size: int, rng: np.random.Generator) -> Array:
    """Half by farthest-point sampling, since good play crowds the data into one spot; half at random."""
    if len(x) <= size:
        return np.arange(len(x))
    order = rng.permutation(len(x))[:10_000]
    pool, taken = x[order], np.zeros(len(order), dtype=bool)
    distance = np.full(len(order), np.inf)
    for _ in range(size // 2):
        index = np.where(taken, -1, distance).argmax()
        taken[index], distance = True, np.minimum(distance, np.square(pool - pool[index]).sum(1))
    return np.concatenate([order[taken], order[~taken][: size // 2]])


def thinned(rows: Array, most: int) -> Array:
    """Evenly spaced ones."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]


def with_ones(rows: Array) -> Array:
    return np.column_stack([rows, np.ones(len(rows))])
