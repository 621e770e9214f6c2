"""Many draws from one prior, each at a point of its own."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Function, Sum
from gp_mdp_envs.functions.blocks import Blockwise, block_columns
from gp_mdp_envs.functions.cpu import cos_
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.functions.spectral import SpectralSum

MOST_NUMBERS = 2**28  # that a batch holds
WAVES_AT_ONCE = 2**16


class DrawBatch:
    """`draw(seed)` for each of `seeds`, each evaluated at a point of its own in one pass.

    The draws' coefficients are stacked, in each dtype that is asked for.
    """

    def __init__(self, prior: Prior, draw: Callable[[int], Function], seeds: Sequence[int]) -> None:
        numbers = {seed: number for number, seed in enumerate(dict.fromkeys(seeds))}
        first, self._draw, self._seeds = draw(seeds[0]), draw, list(numbers)
        if len(numbers) > (most := MOST_NUMBERS // sum(part.size for part in _coefficients(first))):
            raise ValueError(f"mdp_seed names {len(numbers):,} different MDPs; the limit is {most:,} of this size")
        self._index = np.array([numbers[seed] for seed in seeds]) if len(numbers) < len(seeds) else None
        sizes = {"input_dim": first.input_dim, "output_dim": first.output_dim}
        self._mean = prior.mean_function(**sizes) if callable(prior.mean) else None
        state_dim = min(first.output_dim, first.input_dim)  # a nuisance may have more outputs than inputs
        self._columns = block_columns(prior.blocks, state_dim=state_dim, input_dim=first.input_dim)
        self._stacks: dict[type, list[Array]] = {}

    def __call__(self, x: Array, dtype: type) -> Array:
        """[len(seeds), inputs] -> [len(seeds), outputs]."""
        frequencies, amplitudes, slopes = self._stacked(dtype)
        points = np.ones((len(x), len(self._columns), 1, self._columns.shape[1] + 1), dtype)
        points[:, :, 0, :-1] = x[:, self._columns]
        rows, parts = max(1, WAVES_AT_ONCE // max(1, amplitudes[0].size)), []
        for first in range(0, len(x), rows):
            some = slice(first, first + rows)
            chosen = some if self._index is None else self._index[some]
            # NumPy's product is the quicker one for so many single rows.
            waves, weights = cos_(torch.from_numpy(points[some] @ frequencies[chosen])).numpy(), amplitudes[chosen]
            parts.append(np.vecdot(waves.reshape(weights.shape), weights))
        lines = points[..., :-1] @ (slopes if self._index is None else slopes[self._index])
        values = (np.concatenate(parts) + lines[:, :, 0]).reshape(len(x), -1)
        return values if self._mean is None else values + self._mean(x)

    def _stacked(self, dtype: type) -> list[Array]:
        if dtype not in self._stacks:
            stacks: list[Array] = []
            for number, seed in enumerate(self._seeds):
                parts = _coefficients(self._draw(seed))
                stacks = stacks or [np.empty((len(self._seeds), *part.shape), dtype) for part in parts]
                for stack, part in zip(stacks, parts, strict=True):
                    stack[number] = part
            self._stacks[dtype] = stacks
        return self._stacks[dtype]


def _coefficients(function: Function) -> list[Array]:
    """By block: frequencies and phases [inputs + 1, outputs · waves], amplitudes [outputs, waves] and slopes."""
    if isinstance(function, Blockwise):
        return [np.concatenate(parts) for parts in zip(*map(_coefficients, function.parts), strict=True)]
    inputs, outputs = function.input_dim, function.output_dim
    angles, amplitudes, slopes = (
        [np.zeros((inputs + 1, outputs, 0))],
        [np.zeros((outputs, 0))],
        np.zeros((inputs, outputs)),
    )
    for term in function.terms if isinstance(function, Sum) else [function]:
        if isinstance(term, SpectralSum):
            frequencies, phases, weights = term.coefficients
            angles.append(np.vstack([frequencies, phases]).reshape(inputs + 1, outputs, -1))
            amplitudes.append(weights)
        elif isinstance(term, Affine):
            slopes = slopes + term.matrix
    return [np.concatenate(angles, -1).reshape(1, inputs + 1, -1), np.concatenate(amplitudes, -1)[None], slopes[None]]
