"""The learned model's inner loop. Plans evaluate it on small batches, where NumPy's overhead would be most of the work.

`Regressors.tables` and `Paths` describe the arrays. Batches are [members, rows, columns].
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numba
import numpy as np

from gp_control.checks import Array

PLAIN, SINE, COSINE, CHANGE, TURNED = range(5)  # what an input is made of its columns
FAST = {"contract", "reassoc", "nsz", "arcp"}
inlined = numba.njit(inline="always", fastmath=FAST, error_model="numpy")


Result = TypeVar("Result")


def compiled(function: Callable[..., Result]) -> Callable[..., Result]:
    try:
        return numba.njit(cache=True, fastmath=FAST, error_model="numpy")(function)
    except RuntimeError:  # there is no folder to cache it in
        return numba.njit(fastmath=FAST, error_model="numpy")(function)


@inlined
def _decay(q: float) -> float:
    """exp(−q), as a polynomial to the power 256. Unlike the C library's, it is vectorised."""
    z = min(q, 40.0) * (-1 / 256)
    value = 1 + z * (1 + z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z * (1 / 720 + z * (1 / 5040)))))))
    for _ in range(8):
        value *= value
    return value


@inlined
def _cosine(angle: float) -> float:
    """Likewise, from a quarter of the angle."""
    z = (0.25 * (angle - math.tau * np.floor(angle * (1 / math.tau) + 0.5))) ** 2
    value = 1 - z * (1 / 2 - z * (1 / 24 - z * (1 / 720 - z * (1 / 40320 - z * (1 / 3628800)))))
    value = 2 * value * value - 1
    return 2 * value * value - 1


@inlined
def _input(x: Array, m: int, n: int, table: Array, i: int) -> float:
    kind, value = table[i, 0], x[m, n, table[i, 1]]
    if kind == SINE:
        return math.sin(value)
    if kind == COSINE:
        return math.cos(value)
    if kind != PLAIN:
        value -= x[m, n, table[i, 2]]
    return (value + math.pi) % math.tau - math.pi if kind == TURNED else value


@compiled
def inputs(x: Array, table: Array) -> Array:
    result = np.empty((x.shape[1], len(table)))
    for n in range(x.shape[1]):
        for i in range(len(table)):
            result[n, i] = _input(x, 0, n, table, i)
    return result


@compiled
def assemble(x: Array, outputs: Array, out: Array, sources: Array, modelled: Array, ranges: Array) -> None:
    """Write next states to `out`: the predicted observations, wrapped or clipped, and the rest shifted from x."""
    for m in range(x.shape[0]):
        for n in range(x.shape[1]):
            for j in range(len(sources)):
                out[m, n, j] = x[m, n, sources[j]]
            for o in range(len(modelled)):
                value, low, high, wraps = outputs[m, n, o], ranges[o, 0], ranges[o, 1], ranges[o, 2]
                out[m, n, modelled[o]] = (value - low) % math.tau + low if wraps else min(max(value, low), high)


@compiled
def advance(
    x: Array, expected: Array, out: Array, table: Array, sources: Array, modelled: Array, ranges: Array,
    units: Array, points: Array, boundaries: Array, mode_weights: Array, weights: Array, linear: Array, fourier: Array,
) -> None:  # fmt: skip
    """Write the next states under each member of `Paths` to `out`."""
    dim, count, frequencies = len(table), points.shape[2], fourier.shape[2]
    outputs, u = np.empty((x.shape[0], x.shape[1], len(modelled))), np.ones(dim + 1)
    first, second = np.empty(max(count, frequencies)), np.empty(max(count, frequencies))
    for m in range(x.shape[0]):
        is_drawn = frequencies > 0 and fourier[m, 2 * dim + 2, 0] != 0
        for n in range(x.shape[1]):
            for i in range(dim):
                u[i] = (_input(x, m, n, table, i) - units[0, i]) * units[1, i]
            for p in range(count):
                first[p], second[p] = 0.0, 1.0
            for i in range(dim if count else 0):
                here, scaled = u[i], u[i] * units[2, i]
                for p in range(count):
                    first[p] += (scaled - points[0, i, p]) ** 2
                    second[p] += here * points[1, i, p]
            for p in range(count):
                first[p] = _decay(first[p]) * second[p]
            for o in range(len(modelled)):
                total = 0.0
                for i in range(dim + 1):
                    total += linear[m, o, i] * u[i]
                for p in range(count):
                    total += weights[m, o, p] * first[p]
                outputs[m, n, o] = expected[m, n, modelled[o]] + total
            if is_drawn:
                for p in range(frequencies):
                    first[p], second[p] = 0.0, 0.0
                for i in range(dim + 1):
                    here = u[i]
                    for p in range(frequencies):
                        first[p] += here * fourier[m, i, p]
                        second[p] += here * fourier[m, dim + 1 + i, p]
                for p in range(frequencies):
                    first[p] = _cosine(first[p]) * second[p]
                for o in range(len(modelled)):
                    total = 0.0
                    for p in range(frequencies):
                        total += fourier[m, 2 * dim + 2 + o, p] * first[p]
                    outputs[m, n, o] += total
            for k in range(len(boundaries)):
                column = int(boundaries[k, 1])
                value = outputs[m, n, column] if boundaries[k, 0] else x[m, n, column]
                if boundaries[k, 2] * (value - boundaries[k, 3]) > 0:
                    for o in range(len(modelled)):
                        outputs[m, n, o] = expected[m, n, modelled[o]]
                        for i in range(dim + 1):
                            outputs[m, n, o] += mode_weights[k, o, i] * u[i]
                    break
    assemble(x, outputs, out, sources, modelled, ranges)
