"""The improved cross-entropy method (iCEM): an optimiser of action sequences that sees only a batched score."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array

Score = Callable[[Tensor], Tensor]
"""Plans [n, m, length, d] -> scores [n, m], for n problems at once."""


def icem(
    rounds: Sequence[tuple[Score, int]], guess: Tensor, *, elites: int, colour: float, rng: np.random.Generator
) -> Tensor:
    """The best plans found in [−1, 1], from `guess` [n, length, d]. Each round has a score and a population.

    Elites are kept from round to round and noise is coloured, as in iCEM. Only a quarter of each population comes
    from the Gaussian fitted to the elites. The rest perturb single elites, because GP dynamics give many separate
    good plans, and their average is a bad one.
    """
    count, length, dim = guess.shape
    kept, kept_scores = guess[:, None][:, :0], guess.new_empty(count, 0)
    for index, (score, population) in enumerate(rounds):
        noise = guess.new_tensor(coloured_noise(rng, (population, length, dim), colour))
        quarter = population // 4
        if index == 0:
            plans = (0.8 * noise).repeat(count, 1, 1, 1)
            scales = torch.linspace(0, 0.4, quarter, device=guess.device)[:, None, None]
            known = max(1, length - 2)  # the last plan knew nothing of the newest steps
            plans[:, :quarter, :known] = (guess[:, None] + scales * noise[:quarter])[:, :, :known]
        else:
            parents = (elites * rng.random(population) ** 2).astype(int)  # better elites have more children
            spread = 0.4 * 0.13 ** ((index - 1) / max(1, len(rounds) - 2))
            scales = guess.new_tensor(spread * np.exp(0.5 * rng.standard_normal((population, 1, 1))))
            plans = kept[:, torch.from_numpy(parents)] + scales * noise
            plans[:, :quarter] = kept.mean(1, keepdim=True) + kept.std(1, keepdim=True) * noise[:quarter]
        same_score = index > 0 and score is rounds[index - 1][0]
        if index and not same_score:  # the new score may favour plans far from all the elites
            plans[:, -quarter:] = 0.8 * noise[-quarter:]
        plans = torch.cat([kept, plans.clamp_(-1, 1)], 1)
        scores = torch.cat([kept_scores, score(plans[:, elites:])], 1) if same_score else score(plans)
        kept_scores, order = (part[:, :elites] for part in scores.sort(dim=1, descending=True, stable=True))
        kept = plans.take_along_dim(order[:, :, None, None], 1)
    return kept[:, 0]


def coloured_noise(rng: np.random.Generator, shape: tuple[int, int, int], colour: float) -> Array:
    """Gaussian sequences [m, length, d] of unit variance, with power ∝ 1 / frequency^colour."""
    white = rng.standard_normal(shape)
    return white if colour == 0 else colouring(shape[1], colour) @ white


@functools.lru_cache(maxsize=4)
def colouring(length: int, colour: float) -> Array:
    """The matrix that makes such a sequence of white noise."""
    index = np.arange(length)
    basis = np.cos(np.pi * np.outer(index + 0.5, index) / length) * np.maximum(index, 1) ** (-colour / 2)
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)
