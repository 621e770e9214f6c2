"""Tables of sums of Gaussians over a product of point sets. A Gaussian is a product of one factor per set."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gp_mdp_envs.functions.base import SCRATCH_ENTRIES
from gp_mdp_envs.functions.kernels.family import LOG2_E, Mixture
from gp_mdp_envs.functions.kernels.kernel import squared_distances

MOST_PROJECTED = 300  # points in a set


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
