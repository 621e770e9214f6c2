"""Searching many controls at a cost that is linear in their number."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.functions.base import product
from gp_mdp_envs.mdp.process import MDP

MOST_JOINT = 2  # up to this many controls, every combination is tried

Score = Callable[[Tensor], Tensor]
"""Controls [n, m, d] -> scores [n, m], for n states at once. Controls [1, m, d] are shared by all, which is cheaper."""


class ControlSearch:
    """Each method takes the best controls so far, [n, d], and improves on them."""

    def __init__(self, mdp: MDP, *, like: Tensor) -> None:
        self._mdp, (self._low, self._high) = mdp, map(like.new_tensor, mdp.control_box)
        self.middle = mdp.allowed((self._low + self._high) / 2)

    def random(self, shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
        """Some lie on the bounds, where the best often do."""
        shares = self._low.new_tensor(rng.uniform(-0.1, 1.1, (*shape, len(self._low))).clip(0, 1))
        return self._mdp.allowed(self._low.lerp(self._high, shares))

    def scatter(self, score: Score, best: Tensor, *, count: int, rng: np.random.Generator) -> Tensor:
        """Try all coordinates at once. Every row gets the same random controls."""
        if best.shape[1] <= MOST_JOINT:
            return best
        tried = torch.cat([best[:, None], self.random((1, count), rng).expand(len(best), -1, -1)], 1)
        return _best_of(tried, score(tried))[0]

    def sweep(self, score: Score, best: Tensor, *, points: int) -> Tensor:
        """Try each coordinate over its whole range. With few, it starts afresh."""
        if self._mdp.task.discrete:
            points = max(int((self._high - self._low).max()) + 1, points if self._mdp.extra_controls else 1)
        shares = torch.linspace(0, 1, points, dtype=best.dtype, device=best.device)[:, None]
        options = self._low.lerp(self._high, shares)
        if best.shape[1] > MOST_JOINT:
            return self._among(score, best, options.expand(len(best), -1, -1))
        lattice = torch.cat([self.middle[None], self._mdp.allowed(product(options.unbind(1)))])  # the first wins ties
        return lattice[score(lattice[None]).argmax(1)]

    def refine(self, score: Score, best: Tensor, *, spacing: float, reach: int = 1) -> Tensor:
        """Try each coordinate up to `reach` steps either way. `spacing` is a share of its range."""
        if self._mdp.task.discrete and not self._mdp.extra_controls:
            return best
        steps = best.new_tensor([[sign * step] for step in range(1, reach + 1) for sign in (-1, 1)])
        return self._among(score, best, best[:, None] + spacing * steps * (self._high - self._low))

    def _among(self, score: Score, best: Tensor, options: Tensor) -> Tensor:
        """Each of `options` [n, k, d] in its coordinate alone; then all the changes that paid, together."""
        count, _, dim = options.shape
        options = self._mdp.allowed(options.clamp(self._low, self._high))
        if dim <= MOST_JOINT:
            options = torch.cat([best[:, None], options], 1)
            tried = options[:, product([torch.arange(options.shape[1])] * dim), torch.arange(dim)]
            return _best_of(tried, score(tried))[0]
        tried = best[:, None].repeat(1, 1 + options[0].numel(), 1)
        tried[:, 1:].view(count, dim, -1, dim).diagonal(dim1=1, dim2=3).copy_(options)
        scores = score(tried)
        single, top = _best_of(tried, scores)
        each, which = scores[:, 1:].view(count, dim, -1).max(2)
        together = options.gather(1, which[:, None])[:, 0].where(each > scores[:, :1], best)
        return together.where(score(together[:, None]) > top[:, None], single)


def _best_of(tried: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    top, which = scores.max(1)
    return tried[torch.arange(len(tried)), which], top
