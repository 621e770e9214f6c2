"""Inputs that excite a plant while there is no model to plan on."""

import functools

import numpy as np
from scipy import special

from gp_control.checks import Array
from gp_control.plant import PlantSpec

LONGEST_SEQUENCE = 1000  # steps, after which it repeats
DITHER = 0.15  # of the excitation's distance from the middle of the range; or the share of discrete actions left to it


def pink_excitation(plant: PlantSpec, steps: int, rng: np.random.Generator) -> Array:
    """[steps, actions] over their whole range. Being correlated in time, they reach much further than white noise."""
    low, high, steps = plant.action_low, plant.action_high, min(steps, LONGEST_SEQUENCE)
    normals = (colouring(steps, 1.0) @ rng.standard_normal((1, steps, len(low))))[0]
    if plant.discrete:  # all values equally often
        return np.minimum(high, low + np.floor(special.ndtr(normals) * (high - low + 1)))
    return np.asarray(low + (normals.clip(-1, 1) + 1) / 2 * (high - low))


def dithered(plant: PlantSpec, usual: Array, excitation: Array, step: int) -> Array:
    if plant.discrete:
        return usual if (step + 1) % round(1 / DITHER) else excitation
    return np.asarray(usual + DITHER * (excitation - (plant.action_low + plant.action_high) / 2))


@functools.lru_cache(maxsize=4)
def colouring(length: int, exponent: float) -> Array:
    """The matrix that turns white noise into a sequence of unit variance, with power ∝ 1 / frequency^exponent."""
    index = np.arange(length)
    basis = np.cos(np.pi * np.outer(index + 0.5, index) / length) * np.maximum(index, 1) ** (-exponent / 2)
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True))
