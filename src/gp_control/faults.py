"""Tests of each sensor on its own: a gate on its innovation, and a flat line against its noise and resolution."""

import math
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.rates import LONGEST_WAIT
from gp_control.model.candidates import LEAST_NOISE
from gp_control.model.noise import SURPRISE
from gp_control.model.plant_model import PlantModel

FAR = 3.0  # ranges of all that has been seen
MOST_REJECTED = 10  # readings in a row. They raise the alarm, and a sensor that still moves is then believed
IMPROBABLE = 1e-7  # the chance of a flat line that counts as stuck
FINE, COARSE = 0.1, 0.5  # a sensor's chances of repeating a reading
NOISELESS = 1.5 * LEAST_NOISE  # of a signal's changes


class SensorRecord(NamedTuple):
    """Each field has an entry for each observed coordinate."""

    last: Array
    """Its last reading that was a number."""
    repeats: Array
    """How often in a row that has come again exactly."""
    ages: Array
    """The steps since a reading of it was used."""
    is_stuck: Array
    extremes: Array
    """The lowest and highest values that were believed, in earlier runs too, as two rows."""

    @classmethod
    def of(cls, reading: Array, seen: Array) -> "SensorRecord":
        zeros = np.zeros(len(reading), dtype=np.int64)
        return cls(reading, zeros, zeros, zeros > 0, np.array([seen.min(0), seen.max(0)]))

    def reading(self, reading: Array) -> "SensorRecord":
        """With a reading that has yet to be judged."""
        is_same, is_missing = reading == self.last, ~np.isfinite(reading)
        repeats = (self.repeats + is_same) * (is_same | is_missing)
        last = np.where(is_missing, self.last, reading)
        return SensorRecord(last, repeats, self.ages, self.is_stuck & (repeats > 0), self.extremes)

    def judged(self, is_used: Array, is_stuck: Array, estimate: Array) -> "SensorRecord":
        extremes = np.array([np.minimum(self.extremes[0], estimate), np.maximum(self.extremes[1], estimate)])
        return SensorRecord(
            self.last, self.repeats, (self.ages + 1) * ~is_used, is_stuck, np.where(is_used, extremes, self.extremes)
        )

    def overdue(self, waits: Array) -> Array:
        """The steps for which each has been lacking. A slow signal lacks nothing between its readings."""
        return np.maximum(0, self.ages - LONGEST_WAIT * waits * (waits > 1))


def are_far(reading: Array, extremes: Array) -> Array:
    """From all that has been seen, as an error code is."""
    low, high = extremes
    return np.asarray((np.maximum(low - reading, reading - high) > FAR * (high - low)) & (high > low))


def are_outliers(record: SensorRecord, model: PlantModel, innovation: Array, std: Array, expected: Array) -> Array:
    """`std` is the innovation's, and `expected` the change that the model predicts.

    An output's jump is believed if the next reading confirms it, and a measured disturbance's at once. A value that is
    far from all others is believed only in the end, and never while it stays exactly the same, as an error code does.
    """
    data = model.data
    usual = np.maximum(np.maximum(data.usual_changes, data.resolutions), np.abs(expected))
    is_jump = np.abs(innovation) > SURPRISE * std + 3 * usual
    is_jump[data.unmodelled] = False
    is_far = are_far(record.last, record.extremes) & data.is_measured
    if not (is_jump | is_far).any():
        return is_jump
    is_far[model.regressors.modelled] &= is_jump[model.regressors.modelled]
    is_doubted = is_far & ((record.ages < MOST_REJECTED) | (record.repeats > 0))
    return np.asarray(is_doubted | (is_jump & (record.ages == 0)))


def is_stuck(record: SensorRecord, model: PlantModel, coordinate: int, gap: float, std: float) -> bool:
    """Of a reading that has come again. `gap` is how far it lies from where the plant should be by now, as predicted
    without the repeats, with the standard deviation `std`.

    Noise makes a fine sensor move whatever the plant does. A coarse one may rest for as long as the plant does.
    """
    data, noise = model.data, float(model.observation_noise[coordinate])
    beyond_resolution = abs(gap) - 2 * data.resolutions[coordinate]
    if beyond_resolution > SURPRISE * std:
        return True
    if noise <= NOISELESS * data.usual_changes[coordinate]:
        return False
    chance = max(data.resolutions[coordinate] / (noise * math.sqrt(math.tau)), data.repeat_shares[coordinate])
    is_improbable = chance < COARSE and chance ** record.repeats[coordinate] < IMPROBABLE
    return bool(is_improbable and (chance < FINE or beyond_resolution > 3 * noise))
