"""The gate for readings that are wrong: error codes, glitches and frozen sensors. No model sees those rows.

In a NARX model a glitch is also a regressor, so a robust likelihood alone would not do. A reward is never one: a rare
bonus or penalty looks just the same, and is the task itself.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gp_control.checks import Array
from gp_control.data.dataset import Dataset, ScreeningState, Transitions
from gp_control.data.frozen import SHORTEST, flat_stretches, frozen_rows, output_residuals
from gp_control.plant import Names, PlantSpec

FEWEST_VALUES = 10
GAP = 2.0  # in ranges of the other values
NINES = [10.0**digits - last for digits in range(3, 11) for last in (1, 0.1, 0.01)]
CODES = np.array(
    [*NINES, *np.negative(NINES), -99, -99.9, -99.99, -999.25, 2**15 - 1, -(2**15) + 1, -(2**15), 2**16 - 1]
)
HUGE = 2.0**31 - 1  # from which on any value may be a code
RESPONSE, RESPONSE_STEPS = 5.0, 10  # residuals, and the steps within which a disturbance must cause as much
GROWTH = 1.1  # of the data, after which all are screened again
MOST_NAMED = 20


class Finding(NamedTuple):
    rows: Array
    signal: int
    """Among the observations and then the actions."""
    cause: str


def screened(dataset: Dataset, plant: PlantSpec) -> tuple[Dataset, list[Finding]]:
    """With the outliers that its last batch has shown, and without those that it has borne out.

    All rows are screened again when they have grown by a share, and at the 1st, 2nd, 4th... doubtful row since. In
    between, new rows are only compared with the others' range. So the time stays nearly linear in the rows.
    """
    state, batch, start = dataset.screening, dataset.batches[-1], dataset.starts[-2]
    if state is None or state.rows != start or dataset.size >= state.due:
        return _screened_anew(dataset, plant, due=GROWTH * dataset.size, doubts=0)
    values = _values(batch)
    width = state.high - state.low
    is_far = ((values < state.low - GAP * width) | (values > state.high + GAP * width)).any(0)
    is_code = (_look_like_codes(values) & ((values < state.low) | (values > state.high))).any(0)
    flat = _flat_lengths(batch, state.flat)
    is_stale = flat >= np.maximum(SHORTEST, 2 * state.longest)
    doubts = state.doubts + int(np.c_[is_far | is_code, is_stale].any(1).sum())
    if doubts.bit_length() > state.doubts.bit_length():
        return _screened_anew(dataset, plant, due=state.due, doubts=doubts)

    # Until then, a value is wrong if it is far from a signal that has varied, or if its sensor is still frozen.
    is_wrong = is_far & (width > 0)
    is_wrong[:, plant.exogenous] = False
    is_wrong |= is_code & is_far
    is_stale &= (flat > np.arange(1, batch.size + 1)[:, None]) & (dataset.outliers[-1:] == (start - 1,))
    found = [
        _gross(start + np.flatnonzero(is_wrong[:, i]), i, values[:, :, i])
        for i in np.flatnonzero(is_wrong.any(0)).tolist()
    ]
    found += [
        Finding(start + np.flatnonzero(is_stale[:, i]), i, "is frozen")
        for i in np.flatnonzero(is_stale.any(0)).tolist()
    ]
    low, high = _extremes(values[:, ~is_wrong.any(1)], state.low, state.high)
    state = state._replace(rows=dataset.size, doubts=doubts, low=low, high=high, flat=flat[-1])
    return replace(dataset, outliers=dataset.outliers + _rows_of(found), screening=state), found


def new_outliers(before: Dataset, after: Dataset) -> list[int]:
    if after.outliers is before.outliers:
        return []
    return sorted(set(after.outliers) - set(before.outliers))


def in_words(rows: Sequence[int], found: Iterable[Finding], names: Names, whose: str) -> str:
    """The start of a warning about these outliers."""
    named = ", ".join(map(str, rows[:MOST_NAMED]))
    more = f" and {len(rows) - MOST_NAMED} more" if len(rows) > MOST_NAMED else ""
    signals = [*names.observations, *names.actions]
    causes = [f"{signals[each.signal]} {each.cause}" for each in found if np.isin(each.rows, rows).any()]
    why = f", where {' and '.join(causes)}" if causes else ""
    return f"gross outliers are kept from the model: {'rows' if len(rows) > 1 else 'row'} {named}{more} of {whose}{why}"


def faults(data: Transitions, plant: PlantSpec) -> list[Finding]:
    """Each test sees as missing what the earlier ones have found."""
    values, size, found = _values(data), plant.observation_dim, []

    def remove(i: int, is_wrong: Array) -> None:
        if is_wrong.any():
            found.append(_gross(np.flatnonzero(is_wrong.any(0)), i, values[:, :, i][is_wrong]))
            values[:, :, i][is_wrong] = np.nan

    rest = data._replace(states=values[0, :, :size], actions=values[0, :, size:], next_states=values[1, :, :size])
    for i, (low, high) in enumerate(zip(plant.action_low, plant.action_high, strict=True), size):
        actions = values[:, :, i]
        if (is_outside := (actions < 2 * low - high) | (actions > 2 * high - low)).any():
            remove(i, is_outside & (_error_codes(actions) | _apart(actions)))
    for i in range(size):
        remove(i, _error_codes(values[:, :, i]))
    for i in np.delete(np.arange(size), plant.exogenous).tolist():
        remove(i, _glitches(rest, plant, i))
    for i in plant.disturbances:
        remove(i, _without_effect(rest, plant, i))
    for i in np.delete(np.arange(size), plant.setpoints).tolist():
        if (is_frozen := frozen_rows(rest, plant, i)).any():
            found.append(Finding(np.flatnonzero(is_frozen), i, "is frozen"))
    return found


def _screened_anew(dataset: Dataset, plant: PlantSpec, *, due: float, doubts: int) -> tuple[Dataset, list[Finding]]:
    data = dataset.data
    found = faults(data, plant)
    outliers = _rows_of(found)
    kept = data.where(np.delete(np.arange(data.size), outliers))
    stretches = map(flat_stretches, kept.states.T, kept.next_states.T)
    longest = np.array([(ends - starts).max(initial=0) for starts, ends in stretches])
    low, high = _extremes(_values(kept), np.nan, np.nan)
    state = ScreeningState(data.size, due, doubts, low, high, _flat_lengths(data, 0)[-1], longest)
    return replace(dataset, outliers=outliers, screening=state), found


def _values(data: Transitions) -> Array:
    """[2, rows, signals], before and after each step. An action is in both."""
    return np.array([np.c_[data.states, data.actions], np.c_[data.next_states, data.actions]], dtype=float)


def _extremes(values: Array, low: Array | float, high: Array | float) -> tuple[Array, Array]:
    lowest, highest = (each.reduce(values, axis=(0, 1), initial=np.nan) for each in (np.fmin, np.fmax))
    return np.fmin(low, lowest), np.fmax(high, highest)


def _flat_lengths(data: Transitions, before: Array | int) -> Array:
    """[rows, size]: for how many steps each reading has stayed the same."""
    rows = np.arange(1, data.size + 1)[:, None]
    return np.asarray(rows - np.maximum.accumulate(np.where(data.states == data.next_states, -before, rows)))


def _rows_of(found: Iterable[Finding]) -> tuple[int, ...]:
    return tuple(sorted({row for each in found for row in each.rows.tolist()}))


def _gross(rows: Array, signal: int, values: Array) -> Finding:
    worst = values.flat[np.nanargmax(np.abs(values))]
    return Finding(rows, signal, f"has {'the error code' if _look_like_codes(worst) else 'a glitch of'} {worst:g}")


def _look_like_codes(values: Array) -> Array:
    """Also after having been stored in float32."""
    single = np.clip(values, -HUGE, HUGE).astype(np.float32)
    return np.asarray(np.isin(single, CODES.astype(np.float32)) | (np.abs(values) >= HUGE))


def _error_codes(values: Array) -> Array:
    """Values such as -9999 that lie well outside the range of the others, however few those are."""
    is_code = _look_like_codes(values)
    others = values[~is_code & np.isfinite(values)]
    if not is_code.any() or not len(others):
        return np.zeros(values.shape, dtype=bool)
    low, high = others.min(), others.max()
    distances = np.maximum(low - values, values - high)
    is_clear = (distances > high - low) & (distances > 0.5 * np.abs(values))
    # A signal that is merely huge comes near from below, or has many such values.
    is_few = len(np.unique(values[np.abs(values) >= HUGE])) <= 2
    return np.asarray(is_code & is_clear & ((np.abs(values) < HUGE) | (is_few & (distances > 1e3 * max(-low, high)))))


def _glitches(data: Transitions, plant: PlantSpec, i: int) -> Array:
    """[2, rows]: an output's values that stand apart from all the others, and that nothing accounts for."""
    values = np.array([data.states[:, i], data.next_states[:, i]])
    far = _apart(values)
    if not (rows := far.any(0)).any() or rows.all():
        return np.zeros_like(far)
    # The plant is really there if unusual inputs or an ending took it there, or if it moves on and stays.
    arrivals = far[1] & ~far[0]
    disturbances = data.states[:, plant.disturbances]
    is_driven = _are_unusual(data.actions[rows], data.actions[~rows])
    is_disturbed = _are_unusual(disturbances[arrivals], disturbances[: rows.argmax()])
    is_alive = (far.all(0) & (values[0] != values[1])).any()
    stays = is_alive and not (far[0] & ~far[1] & np.isfinite(values[1])).any()
    return np.zeros_like(far) if is_driven or is_disturbed or stays or data.terminated[rows].all() else far


def _are_unusual(values: Array, usual: Array) -> bool:
    low, high = (each.reduce(usual, initial=np.nan) for each in (np.fmin, np.fmax))
    return bool(((values < 2 * low - high) | (values > 2 * high - low)).any())


def _without_effect(data: Transitions, plant: PlantSpec, i: int) -> Array:
    """[2, rows]: a disturbance's values that stand apart. After a real jump, it moves on or the plant responds."""
    values = np.array([data.states[:, i], data.next_states[:, i]])
    far = _apart(values)
    if not far[0].any() or far.any(0).all():  # the last reading has had no time to act
        return np.zeros_like(far)
    states = data.states.copy()
    states[:, i] = np.nan  # so that a response must exceed its usual effect
    is_recent = ndimage.maximum_filter1d(far[0], RESPONSE_STEPS, origin=(RESPONSE_STEPS - 1) // 2, mode="constant")
    usual = np.flatnonzero(~is_recent)
    responds: Array = np.zeros(data.size, dtype=bool)
    if len(usual) > FEWEST_VALUES:
        responds = np.abs(output_residuals(data._replace(states=states), plant, usual)).max(1) > RESPONSE
    is_alive = far.all(0) & (values[0] != values[1])
    # Each visit is judged by itself, so that a real jump does not vouch for a glitch.
    visits, count = ndimage.label(is_recent | far[1])
    real = (np.bincount(visits, responds, count + 1) > 0) | (np.bincount(visits, is_alive, count + 1) > 1)
    return np.asarray(far & ~real[visits])


def _apart(values: Array) -> Array:
    """Beyond a gap that is GAP times the range of the values before it. A frozen reading counts once."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < FEWEST_VALUES:
        return np.zeros(values.shape, dtype=bool)
    lowest, middle = np.quantile(distinct, [0.25, 0.5])
    distances = np.sort(np.abs(distinct - middle))
    outer = distances[int(0.75 * len(distances)) :]
    # Values that span many orders of magnitude have gaps by chance.
    is_compact = (outer[:-1] < 30 * np.median(distances)) & (middle - lowest > outer[0] / 1000)
    is_gap = is_compact & (np.diff(outer) > 2 * GAP * outer[:-1])
    return np.asarray(np.abs(values - middle) > outer[:-1][is_gap].min(initial=np.inf))
