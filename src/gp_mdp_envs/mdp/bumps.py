"""The rewards that the registered ids use."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.spectral import SpectralSum

Numbers = TypeVar("Numbers", Array, Tensor)


@dataclass(frozen=True)
class Bump:
    """height · exp(−‖s − centre‖² / (2 · width²)), over the first len(centre) coordinates of the state."""

    centre: tuple[float, ...]
    width: float = 0.5
    height: float = 1.0


@dataclass(frozen=True)
class Bumps:
    """The largest of the positive bumps, plus all the negative ones."""

    bumps: tuple[Bump, ...]

    def __call__(self, states: Numbers, actions: Numbers) -> Numbers:
        library = torch if isinstance(states, Tensor) else np
        gain = loss = library.zeros_like(states[..., 0])
        for bump in self.bumps:
            squared = sum((states[..., i] - c) ** 2 for i, c in enumerate(bump.centre))
            value = bump.height * library.exp(squared / (-2 * bump.width**2))
            gain, loss = (library.maximum(gain, value), loss) if bump.height > 0 else (gain, loss + value)
        return gain + loss

    def at_state(self, state: list[float]) -> float:
        """The same for one state. NumPy's overhead would be most of an environment's step."""
        gain = loss = 0.0
        for bump in self.bumps:
            distance = math.dist(state[: len(bump.centre)], bump.centre) / bump.width
            value = bump.height * math.exp(-0.5 * distance * distance)
            gain, loss = (max(gain, value), loss) if bump.height > 0 else (gain, loss + value)
        return gain + loss


@dataclass(frozen=True)
class BlockMean:
    """The mean over blocks of one block's reward."""

    of_block: Callable[..., Any]
    """Ours, which takes tensors too, or a user's."""
    blocks: int

    def __call__(self, states: Numbers, actions: Numbers) -> Numbers:
        rows = (part.reshape(-1, part.shape[-1] // self.blocks) for part in (states, actions))
        values = self.of_block(*rows)
        if not isinstance(values, Tensor):
            values = np.asarray(values)
        return values.reshape(-1, self.blocks).mean(1)


@dataclass(frozen=True, eq=False)
class ClippedWaves:
    """A GP draw over the states, as a sum of cosines, within ± `bound`."""

    frequencies: Array
    """[waves, states]"""
    phases: Array
    amplitudes: Array
    bound: float

    @functools.cached_property
    def function(self) -> SpectralSum:
        frequencies, phases, amplitudes = (
            np.array([each]) for each in (self.frequencies, self.phases, self.amplitudes)
        )
        return SpectralSum(frequencies=frequencies, phases=phases, amplitudes=amplitudes)

    def __call__(self, states: Numbers, actions: Numbers) -> Numbers:
        values = self.function.evaluate(states) if isinstance(states, Tensor) else self.function(states)
        return values[:, 0].clip(-self.bound, self.bound)


@dataclass(frozen=True, eq=False)
class Projected:
    """The reward of the latent states s · `projection`."""

    of_latent: Callable[..., Any]
    projection: Array

    def __call__(self, states: Numbers, actions: Numbers) -> Any:
        projection = states.new_tensor(self.projection) if isinstance(states, Tensor) else np.asarray(self.projection)
        return self.of_latent(states @ projection, actions)


def is_ours(reward: object) -> bool:
    """Then it takes tensors too, and ignores the action."""
    if isinstance(reward, BlockMean | Projected):
        return is_ours(reward.of_block if isinstance(reward, BlockMean) else reward.of_latent)
    return isinstance(reward, Bumps | ClippedWaves)
