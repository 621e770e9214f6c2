"""Stretches in which a sensor is frozen.

Many readings stay the same and are right: at a wall, at rest, under friction, on a coarse sensor, or held between a
laboratory's samples. So a stretch must be far longer than the signal's others, and something must contradict it.
"""

import functools
from dataclasses import dataclass

import numpy as np

from gp_control.checks import Array
from gp_control.data.dataset import Transitions
from gp_control.data.rows import spread, thinned, with_ones
from gp_control.plant import PlantSpec

SHORTEST = 8  # steps of a stretch
HOLDS = 4  # of the signal's usual ones, that a stretch must last
CHANCE = 1e-3  # that the log has so long a stretch, if repeats come at random
FEWEST_MOVES = 20  # outside the stretches, which show how the signal behaves
FITTED_ROWS = 5000


def flat_stretches(before: Array, after: Array) -> tuple[Array, Array]:
    """The first row of each stretch of transitions in which a signal keeps one value, and the row after its last."""
    is_flat = before == after
    goes_on = is_flat[1:] & is_flat[:-1] & (before[1:] == before[:-1])
    return np.flatnonzero(is_flat & ~np.append(False, goes_on)), 1 + np.flatnonzero(
        is_flat & ~np.append(goes_on, False)
    )


def frozen_rows(data: Transitions, plant: PlantSpec, i: int) -> Array:
    """The transitions that have a stale reading of the coordinate `i`."""
    found = np.zeros(data.size, dtype=bool)
    starts, ends = _long_stretches(data.states[:, i], data.next_states[:, i])
    if not len(starts):
        return found
    signal = _Signal(data, plant, i, np.flatnonzero(~_mask(starts, ends, data.size)))
    if len(signal.moves) < FEWEST_MOVES:
        return found
    is_frozen = signal.is_frozen_disturbance if i in plant.disturbances else signal.is_frozen_output
    for start, end in zip(starts, ends, strict=True):
        if is_frozen(start, end):
            found[start : end + signal.is_released(end)] = True
    return found


def output_residuals(data: Transitions, plant: PlantSpec, usual: Array) -> Array:
    """[rows, outputs]: the errors of a linear model of the `usual` rows, in units of their RMS on those."""
    outputs = np.delete(np.arange(plant.observation_dim), plant.exogenous)
    x, changes = _regressors(data, plant, usual), (data.next_states - data.states)[:, outputs]
    rows = thinned(usual, FITTED_ROWS)
    errors = np.nan_to_num(changes - x @ np.linalg.lstsq(x[rows], np.nan_to_num(changes[rows]), rcond=1e-8)[0])
    least = 1e-6 * spread(np.nan_to_num(changes[rows]), 1.0)  # for a plant with no noise
    return np.asarray(errors / np.maximum(np.sqrt(np.mean(errors[usual] ** 2, axis=0)), least))


@dataclass
class _Signal:
    data: Transitions
    plant: PlantSpec
    i: int
    usual: Array
    """The rows outside its long stretches."""

    def is_frozen_output(self, start: int, end: int) -> bool:
        if self.is_released(end) and self._jumps(end) and self._inputs_move(start, (start + end) // 2):
            return True
        if self._is_at_a_stop(start):  # a noisy reading may be clipped, but it does not jump there
            return self._is_noisy and start > 0 and self._jumps(start - 1)
        return self._is_noisy or self._is_driven(start, end)

    def is_frozen_disturbance(self, start: int, end: int) -> bool:
        """It is noisy elsewhere, and the outputs do what its reading does not account for."""
        turns = np.diff(np.sign(self._changes[self.moves])) != 0
        if turns.mean() < 0.3 or self._is_at_a_stop(start):
            return False
        return bool((np.mean(self._output_residuals[start:end] ** 2, axis=0) > 2 + 16 / (end - start)).any())

    def is_released(self, end: int) -> bool:
        return bool(end < self.data.size and self.data.follows[end])

    @functools.cached_property
    def moves(self) -> Array:
        """The usual rows in which it changes, but for those that enter or leave a stretch."""
        is_usual = _mask(self.usual, self.usual + 1, self.data.size)
        is_inner = is_usual & np.append(True, is_usual[:-1]) & np.append(is_usual[1:], True)
        return np.flatnonzero(is_inner & (np.abs(self._changes) > 0))

    def _jumps(self, row: int) -> bool:
        """As a sensor does that comes back to life, and a plant that starts to move does not."""
        later = np.nanmax(np.abs(self._changes[row + 1 : row + 4]), initial=0)
        change, expected = self._changes[row], self._linear_fit[0][row]
        unexplained = abs(change) - max(0, np.sign(change) * expected)
        return bool(abs(change) > 2 * max(self._large_change, later) and unexplained > self._large_change)

    def _inputs_move(self, start: int, end: int) -> bool:
        drives = np.c_[self.data.actions[start:end], self.data.states[start:end, self.plant.disturbances]]
        return bool((np.abs(drives - drives[0]) > 0).any())

    def _is_at_a_stop(self, row: int) -> bool:
        """At the end of its range, or at 0 as a velocity at rest is."""
        value = self.data.states[row, self.i]
        return bool(value == 0 or value <= self._levels[0] or value >= self._levels[-1])

    def _is_driven(self, start: int, end: int) -> bool:
        """Whether a linear model that fits well expects moves of the usual size. Friction stops only smaller ones."""
        expected, error = self._linear_fit
        usual = np.median(np.abs(expected[self.moves]))
        inputs, (low, high) = np.c_[self.data.states[start:end], self.data.actions[start:end]], self._ranges
        is_switched_off = (np.ptp(inputs, axis=0) == 0) & ((inputs[0] < low) | (inputs[0] > high))  # as by a shut valve
        is_large = np.abs(expected[start + 2 : end]) > max(usual, 4 * error, 2 * self._resolution)
        return bool(is_large.sum() > 1 and is_large.mean() > 0.1 and not is_switched_off.any())

    @functools.cached_property
    def _is_noisy(self) -> bool:
        """Whether noise shows in each reading. Unlike the plant's own, it is undone within two steps."""
        (expected, error), errors = self._linear_fit, np.zeros(self.data.size)
        if not max(2 * self._resolution, 1e-3 * self._large_change) < error < np.inf:
            return False
        errors[self.moves] = (self._changes - expected)[self.moves]
        correlation = (errors[1:] @ errors[:-1] + errors[2:] @ errors[:-2]) / (errors @ errors)
        return bool(correlation < -max(0.25, 4 / np.sqrt(len(self.moves))))

    @functools.cached_property
    def _linear_fit(self) -> tuple[Array, float]:
        """The change that it expects in each row, and its RMS error."""
        rows = thinned(self.moves, FITTED_ROWS)
        x, changes = self._regressors, self._changes[rows]
        expected = x @ np.linalg.lstsq(x[rows], changes, rcond=1e-8)[0]
        freedom = len(rows) - x.shape[1]
        return expected, float(np.linalg.norm(changes - expected[rows]) / np.sqrt(freedom)) if freedom > 9 else np.inf

    @functools.cached_property
    def _regressors(self) -> Array:
        return _regressors(self.data, self.plant, self.moves)

    @functools.cached_property
    def _output_residuals(self) -> Array:
        return output_residuals(self.data, self.plant, self.moves)

    @functools.cached_property
    def _changes(self) -> Array:
        return np.asarray(self.data.next_states[:, self.i] - self.data.states[:, self.i])

    @functools.cached_property
    def _large_change(self) -> float:
        return float(np.quantile(np.abs(self._changes[self.moves]), 0.99, method="higher"))

    @functools.cached_property
    def _levels(self) -> Array:
        return np.unique(np.r_[self.data.states[self.moves, self.i], self.data.next_states[self.moves, self.i]])

    @functools.cached_property
    def _resolution(self) -> float:
        return float(np.abs(self._changes[self.moves]).min())

    @functools.cached_property
    def _ranges(self) -> Array:
        inputs = self.data.inputs[self.moves]
        return np.array([np.fmin.reduce(inputs), np.fmax.reduce(inputs)])


def _long_stretches(before: Array, after: Array) -> tuple[Array, Array]:
    starts, ends = flat_stretches(before, after)
    lengths, moves = ends - starts, int((np.abs(after - before) > 0).sum())
    if not moves or lengths.max(initial=0) < SHORTEST:
        return starts[:0], ends[:0]
    usual_hold = 1 + np.median(np.append(lengths, np.zeros(max(moves - len(lengths), 0))))
    is_long = lengths >= max(SHORTEST, HOLDS * usual_hold)
    repeats = lengths[~is_long].sum()
    is_long &= len(before) * (repeats / (repeats + moves)) ** lengths < CHANCE
    return starts[is_long], ends[is_long]


def _mask(starts: Array, ends: Array, size: int) -> Array:
    return np.asarray(
        (np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)).cumsum()[:-1] > 0
    )


def _regressors(data: Transitions, plant: PlantSpec, usual: Array) -> Array:
    """Each row's inputs and their last change, scaled to the `usual` rows. A missing value counts as the usual one."""
    now = np.ma.masked_invalid(np.delete(data.inputs, plant.setpoints, axis=1))
    now = (now - now[usual].mean(0)).filled(0)
    now /= spread(now[usual], np.inf)
    return with_ones(np.c_[now, np.diff(now, axis=0, prepend=now[:1]) * data.follows[:, None]])
