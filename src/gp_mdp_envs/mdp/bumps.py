"""The family of rewards that the registered ids use."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array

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
