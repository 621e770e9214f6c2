"""Draws of a plant's GP. Several are evaluated in one pass, since a plan is scored on all of them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Constants, Function, in_chunks


@dataclass(frozen=True, eq=False)
class Paths(Function):
    """With u = (x − centre) / scale and v = (u, 1), each member is

    weights · [exp(exponents · (u², v)) ∘ (factors · v)] + lines · v
    + amplitudes · [cos(frequencies · v) ∘ (gains · v)].

    The rows of x are shared out among the members, in equal consecutive parts.
    """

    centre: Array
    scale: Array
    exponents: Array
    """[points, 2 · inputs + 1]"""
    factors: Array
    """[points, inputs + 1]"""
    weights: Array
    """[members, outputs, points]"""
    lines: Array
    """[members, outputs, inputs + 1]"""
    frequencies: Array
    """[members, waves, inputs + 1]"""
    gains: Array
    """[members, waves, inputs + 1]"""
    amplitudes: Array
    """[members, outputs, waves]"""

    def __post_init__(self) -> None:
        vars(self).update(input_dim=len(self.centre), output_dim=self.lines.shape[1])

    def towards(self, mean: "Paths", share: float) -> "Paths":
        """mean + share · (self − mean)."""
        weights, lines = (b + share * (a - b) for a, b in ((self.weights, mean.weights), (self.lines, mean.lines)))
        return replace(self, weights=weights, lines=lines, amplitudes=share * self.amplitudes)

    @staticmethod
    def side_by_side(members: Sequence["Paths"]) -> "Paths":
        names = ("weights", "lines", "frequencies", "gains", "amplitudes")
        return replace(members[0], **{name: np.concatenate([vars(each)[name] for each in members]) for name in names})

    @functools.cached_property
    def _constants(self) -> Constants:
        waves = slice(None if self.amplitudes.any() else 0)
        fixed = self.centre, 1 / self.scale, self.exponents, self.factors, self.weights, self.lines
        return Constants(*fixed, self.frequencies[:, waves], self.gains[:, waves], self.amplitudes[..., waves])

    def evaluate(self, x: Tensor) -> Tensor:
        return self._evaluate(x) if len(self.weights) > 1 else in_chunks(self._evaluate, x, width=len(self.factors))

    def _evaluate(self, x: Tensor) -> Tensor:
        centre, scale, exponents, factors, weights, lines, frequencies, gains, amplitudes = self._constants.like(x)
        u = (x - centre) * scale
        powers = torch.cat([u * u, u, u.new_ones(len(u), 1)], 1)
        v, apart = powers[:, self.input_dim :], (len(weights), len(x) // len(weights))
        # Far below, exp gives numbers so small that the processor slows down on them.
        bumps = (powers @ exponents.T).clamp_min_(-40).exp_() * (v @ factors.T)
        v = v.view(*apart, v.shape[1]).mT
        values = torch.baddbmm(torch.bmm(lines, v), weights, bumps.view(*apart, len(factors)).mT)
        if amplitudes.shape[-1]:
            values = torch.baddbmm(values, amplitudes, torch.bmm(frequencies, v).cos() * torch.bmm(gains, v))
        return values.mT.reshape(len(x), self.output_dim)
