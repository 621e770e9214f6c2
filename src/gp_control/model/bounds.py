"""What the bounds of an observation space mean, judged by the states seen: real limits, or a way to write infinity."""

import itertools

import numpy as np

from gp_control.checks import Array, Box
from gp_control.data.rows import same


def or_infinite(stated: Box | None, size: int) -> Box:
    return stated or (np.full(size, -np.inf), np.full(size, np.inf))


def on_edge(states: Array, box: Box) -> Array:
    return np.asarray(same(states, box[0]) | same(states, box[1]))


def limits(stated: Box, reached: Array) -> Box:
    """The bounds that states have kept to."""
    slack = 1e-6 * np.abs(reached)
    return without(stated, ((reached < stated[0] - slack) | (reached > stated[1] + slack)).any(0))


def kinks(stated: Box, reached: Array) -> Box:
    """The limits that cut transitions short. A coordinate that lives on its bounds, like a flag, has none."""
    return without(limits(stated, reached), on_edge(reached, stated).sum(0) > 0.6 * len(reached))


def saturations(stated: Box, inputs: Array, reached: Array) -> Box:
    """With the bounds that nobody stated: extremes that were run into, and then read exactly under various actions.

    Elsewhere the readings must hardly ever repeat, or a coarse sensor at a set-point would look the same.
    """
    box, (before, actions) = np.array(stated), np.split(inputs, [reached.shape[1]], axis=1)
    for (side, sign), i in itertools.product(enumerate((-1, 1)), range(reached.shape[1] if len(reached) else 0)):
        start, end = sign * before[:, i], sign * reached[:, i]
        values, counts = np.unique(end, return_counts=True)
        is_there, is_fast = end == values[-1], end - start > 0.1 * np.abs(end - start).mean()
        if counts[-1] >= 5 and len(values) > max(10, (~is_there).sum() / 2) and start.max() <= values[-1]:
            held = actions[is_there & ~is_fast]
            is_pushed = not len(held) or (np.ptp(held, axis=0) > 0.1 * np.ptp(actions, axis=0)).any()
            if is_pushed and len(np.unique(start[is_there & is_fast])) >= 2:
                box[side, i] = sign * values[-1]
    return box[0], box[1]


def without(box: Box, coordinates: Array | np.bool) -> Box:
    return np.where(coordinates, -np.inf, box[0]), np.where(coordinates, np.inf, box[1])


def for_planning(stated: Box, seen: Array, *, room: float) -> Box | None:
    """The space's bounds, narrowed where they are far wider than the data, or if absent to `room` ranges beyond."""
    low, high = stated
    if not len(seen):
        return stated if np.isfinite([low, high]).all() and (low < high).all() else None
    least, most = seen.min(0), seen.max(0)
    margin = np.where(are_useful(stated, seen), 10, room) * np.where(most > least, most - least, 1e-3)
    low, high = np.clip(low, least - margin, least), np.clip(high, most, most + margin)
    return low, np.where(high > low, high, low + 1e-3 * np.maximum(1, np.abs(low)))


def are_useful(stated: Box, seen: Array) -> Array:
    """Per coordinate. Those that are hundreds of times wider than the data are not."""
    low, high = stated
    spread = np.ptp(seen, axis=0) if len(seen) else np.zeros(len(low))
    return np.asarray(np.isfinite(high - low) & ((spread == 0) | (high - low < 300 * spread)))
