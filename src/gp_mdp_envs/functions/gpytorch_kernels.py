"""Translation between GPyTorch's kernels and ours."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
import torch
from gpytorch import kernels as gpk
from gpytorch.constraints import Positive

from gp_mdp_envs.functions.kernel import Kernel


def from_gpytorch(kernel: gpk.Kernel, input_dim: int) -> tuple[Kernel, ...]:
    """The terms of a sum of scaled RBF, Matérn and linear kernels, at their present parameters."""
    return tuple(_terms(kernel, list(range(input_dim)), input_dim))


def _terms(kernel: gpk.Kernel, columns: list[int], input_dim: int) -> list[Kernel]:
    name = type(kernel).__name__
    if len(kernel.batch_shape):
        raise ValueError(f"kernel {name} has batch_shape {tuple(kernel.batch_shape)}; pass one unbatched kernel")
    if kernel.active_dims is not None:
        active = kernel.active_dims.tolist()
        if len(set(active)) < len(active) or not all(-len(columns) <= i < len(columns) for i in active):
            raise ValueError(f"kernel {name} has active_dims {active}, but there are {len(columns)} inputs")
        columns = [columns[i] for i in active]
    return _forward_terms(kernel, columns, input_dim)


def _forward_terms(kernel: gpk.Kernel, columns: list[int], input_dim: int) -> list[Kernel]:
    # Exact types, because a subclass may compute any covariance at all.
    kind = type(kernel)
    if kind is gpk.AdditiveKernel:
        return [term for part in kernel.kernels for term in _terms(part, columns, input_dim)]
    if kind is gpk.ScaleKernel:  # it takes over its base's active_dims, so they are applied already
        scale = math.sqrt(kernel.outputscale.item())
        terms = _forward_terms(kernel.base_kernel, columns, input_dim)
        return [dataclasses.replace(term, signal_std=term.signal_std * scale) for term in terms]
    if kind is gpk.LinearKernel:
        family, scales = "linear", kernel.variance.double().rsqrt()
    elif kind is gpk.RBFKernel:
        family, scales = "rbf", kernel.lengthscale
    elif kind is gpk.MaternKernel:
        family, scales = f"matern{round(2 * kernel.nu)}2", kernel.lengthscale
    else:
        raise ValueError(
            f"kernel {kind.__name__} cannot be sampled; use RBFKernel, MaternKernel or LinearKernel, "
            "alone, in a ScaleKernel or summed"
        )
    if scales.numel() not in (1, len(columns)):
        raise ValueError(f"kernel {kind.__name__} has {scales.numel()} lengthscales for {len(columns)} inputs")
    lengthscale = np.full(input_dim, math.inf)
    lengthscale[columns] = scales.detach().cpu().numpy().ravel()
    return [Kernel(family, tuple(lengthscale.tolist()))]


def to_gpytorch(terms: Sequence[Kernel], input_dim: int) -> gpk.Kernel:
    """The same covariance as a float64 GPyTorch kernel."""
    return functools.reduce(operator.add, [_scaled_kernel(term, input_dim) for term in terms])


def _scaled_kernel(term: Kernel, input_dim: int) -> gpk.Kernel:
    lengthscales = term.lengthscales(input_dim)
    active = np.flatnonzero(np.isfinite(lengthscales))
    scales = torch.from_numpy(lengthscales[active])
    options = {"ard_num_dims": len(active), "active_dims": None if len(active) == input_dim else active.tolist()}
    if term.family == "linear":
        base = gpk.LinearKernel(**options).double()
        base.variance = scales**-2
    elif term.family == "rbf" or term.family.startswith("matern"):
        kind = gpk.RBFKernel if term.family == "rbf" else functools.partial(gpk.MaternKernel, term.smoothness)
        base = kind(lengthscale_constraint=Positive(), **options).double()
        base.lengthscale = scales
    else:
        raise ValueError(f"kernel {term.family!r} has no counterpart in GPyTorch")
    scaled = gpk.ScaleKernel(base).double()
    scaled.outputscale = torch.tensor(term.signal_std**2, dtype=torch.float64)
    return scaled.requires_grad_(False)
