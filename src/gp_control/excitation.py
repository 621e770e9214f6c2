"""Inputs that excite a plant while there is no model to plan on."""

import functools

import numpy as np
from scipy import special

from gp_control.checks import Array
from gp_control.plant import PlantSpec

LONGEST_SEQUENCE = 1000  # steps, after which it repeats
DITHER = 0.15  # of the excitation's distance from the middle of the range; or the share of steps left to an integer's
SMALLEST = 0.004  # the share of its range that an action counts as having been tried over
WAIT, LONGEST_WAIT = 5, 20  # steps, after which an action's effect counts as seen
GROWTH = 5.0  # of the amplitude, over that of the actions whose effect has been seen
CAUTION = 2.5  # the way to a limit, over the movement that the next amplitude is expected to make


def pink_excitation(plant: PlantSpec, steps: int, rng: np.random.Generator) -> Array:
    """[steps, actions] over their whole range. Being correlated in time, they reach much further than white noise."""
    low, high, steps = plant.action_low, plant.action_high, min(steps, LONGEST_SEQUENCE)
    normals = (colouring(steps, 1.0) @ rng.standard_normal((1, steps, len(low))))[0]
    equally_often = np.minimum(high, low + np.floor(special.ndtr(normals) * (high - low + 1)))
    return np.where(plant.is_integer, equally_often, low + (normals.clip(-1, 1) + 1) / 2 * (high - low))


def dithered(plant: PlantSpec, usual: Array, excitation: Array, step: int, amplitudes: Array | float = DITHER) -> Array:
    middle, is_due = (plant.action_low + plant.action_high) / 2, (step // plant.holds + 1) % round(1 / DITHER) == 0
    dither = np.minimum(DITHER, amplitudes) * (excitation - middle)
    return np.where(plant.is_integer, np.where(is_due, excitation, usual), usual + dither)


def safe_amplitudes(plant: PlantSpec, action: Array, recent: Array, observations: Array, actions: Array) -> Array:
    """In half ranges about `action`, after the `recent` observations. Other `actions` have made those `observations`.

    All that these did beside a steady drift is put down to those actions, which overrates the plant's gain.
    """
    latest, drift, _ = _trend(plant, recent, action)
    room = np.maximum(0, -latest - WAIT * np.maximum(0, drift))
    ratio = np.min(room / (_trend(plant, observations, action)[2] + 1e-300), initial=np.inf)
    tried = np.ptp(actions, axis=0) if len(actions) else 0.0
    ranges = np.maximum(plant.action_high - plant.action_low, 1e-300)
    return np.asarray(min(GROWTH, ratio / CAUTION) * np.maximum(tried / ranges, SMALLEST)).clip(0, 1)


def _trend(plant: PlantSpec, observations: Array, action: Array) -> tuple[Array, Array, Array]:
    """Of each violation, with the latest observation first: its value, its rise in a step, and its range about that."""
    violations = plant.violations(observations, np.tile(action, (len(observations), 1)))
    times = (len(observations) - 1) / 2 - np.arange(len(observations))
    drift = times @ violations / (times @ times) if len(observations) >= WAIT else np.zeros(violations.shape[1])
    return violations[0], drift, np.ptp(violations - np.outer(times, drift), axis=0)


def trust_region(plant: PlantSpec, tried: Array, allowed: Array) -> Array:
    """The lowest and highest actions of a trial's plans: twice the range of those `tried`, and any `allowed`."""
    least, most = tried.min(0), tried.max(0)
    width = np.maximum(most - least, DITHER * (plant.action_high - plant.action_low))
    beyond = np.where(plant.is_integer, np.inf, width / 2)
    ends = np.r_[[least - beyond, most + beyond], allowed]
    return np.array([ends.min(0), ends.max(0)]).clip(plant.action_low, plant.action_high)


@functools.lru_cache(maxsize=4)
def colouring(length: int, exponent: float) -> Array:
    """The matrix that turns white noise into a sequence of unit variance, with power ∝ 1 / frequency^exponent."""
    index = np.arange(length)
    basis = np.cos(np.pi * np.outer(index + 0.5, index) / length) * np.maximum(index, 1) ** (-exponent / 2)
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True))
