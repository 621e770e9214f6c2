"""Noise for a vector whose copies each have a seed."""

from collections.abc import Sequence

import numpy as np
from gymnasium.utils import seeding

from gp_mdp_envs.checks import Array

STEPS_AT_ONCE = 16  # so that the loop over generators is a small part of a step


class NoiseOfCopies:
    """Each copy gets the standard normal numbers that a single environment with its seed would draw."""

    def __init__(self, generators: list[np.random.Generator], state_dim: int) -> None:
        self._generators = generators
        self._ahead = np.zeros((len(generators), 0, state_dim))

    def seed(self, seeds: Sequence[int | None]) -> None:
        for copy, seed in enumerate(seeds):
            if seed is not None:
                self._generators[copy] = seeding.np_random(seed)[0]
                self._ahead[copy] = self._generators[copy].standard_normal(self._ahead.shape[1:])

    def next(self) -> Array:
        """[copies, state_dim]."""
        if not self._ahead.shape[1]:
            shape = STEPS_AT_ONCE, self._ahead.shape[2]
            self._ahead = np.array([each.standard_normal(shape) for each in self._generators])
        normals, self._ahead = self._ahead[:, 0], self._ahead[:, 1:]
        return normals
