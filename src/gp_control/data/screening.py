"""The gate for gross errors, such as a sensor's error code. No model sees those rows.

In a NARX model a glitch is also a regressor, so a robust likelihood alone would not do. A reward is never one: a rare
bonus or penalty looks just the same, and is the task itself.
"""

import numpy as np

from gp_control.checks import Array
from gp_control.data.dataset import Dataset, Transitions
from gp_control.plant import PlantSpec

FEWEST_VALUES = 10
GAP = 2.0  # in ranges of the other values
MOST_NAMED = 20


def new_outliers(before: Dataset, after: Dataset) -> str | None:
    """The rows that screening has added, in words."""
    rows = sorted(set(after.outliers) - set(before.outliers))
    if not rows:
        return None
    named = ", ".join(map(str, rows[:MOST_NAMED]))
    more = f" and {len(rows) - MOST_NAMED} more" if len(rows) > MOST_NAMED else ""
    return f"{'rows' if len(rows) > 1 else 'row'} {named}{more}"


def gross_errors(data: Transitions, plant: PlantSpec) -> set[int]:
    """Rows with a value that stands apart from all the others, and that nothing accounts for."""
    found = np.zeros(data.size, dtype=bool)
    for actions, low, high in zip(data.actions.T, plant.action_low, plant.action_high, strict=True):
        found |= _apart(actions) & ((actions < 2 * low - high) | (actions > 2 * high - low))
    for i in np.delete(np.arange(plant.observation_dim), plant.exogenous):
        values = np.array([data.states[:, i], data.next_states[:, i]])
        far = _apart(values.ravel()).reshape(values.shape)
        if not (rows := far.any(0)).any() or rows.all():
            continue
        # The plant is really there if unusual actions or an ending took it there, or if it moves on and stays.
        usual = data.actions[~rows]
        is_driven = (np.abs(data.actions[rows] - usual.mean(0)) > 1.5 * np.ptp(usual, axis=0) + 1e-300).any()
        is_alive = (far.all(0) & (values[0] != values[1])).any()
        stays = is_alive and not (far[0] & ~far[1]).any()
        if not (is_driven or stays or data.terminated[rows].all()):
            found |= rows
    return set(np.flatnonzero(found).tolist())


def _apart(values: Array) -> Array:
    """Beyond a gap that is GAP times the range of the values before it. A frozen reading counts once."""
    distinct = np.unique(values)
    if len(distinct) < FEWEST_VALUES:
        return np.zeros(len(values), dtype=bool)
    lowest, middle = np.quantile(distinct, [0.25, 0.5])
    distances = np.sort(np.abs(distinct - middle))
    outer = distances[int(0.75 * len(distances)) :]
    # Values that span many orders of magnitude have gaps by chance.
    is_compact = (outer[:-1] < 30 * np.median(distances)) & (middle - lowest > outer[0] / 1000)
    is_gap = is_compact & (np.diff(outer) > 2 * GAP * outer[:-1])
    return np.asarray(np.abs(values - middle) > outer[:-1][is_gap].min(initial=np.inf))
