"""What the bounds of an observation space mean, judged by the data: real limits, or a way of writing infinity."""

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.transitions import Transitions
from psrl_agent.model.per_output import on_edge

Box = tuple[Array, Array]


def kinks(stated: Box, data: Transitions) -> Box:
    """The bounds that cut transitions short. A coordinate that lives on its bounds, like a flag, has none."""
    low, high = stated
    slack = 1e-6 * np.abs(data.next_states)
    strays = ((data.next_states < low - slack) | (data.next_states > high + slack)).any(0)
    ignored = strays | (on_edge(data.next_states, stated).mean(0) > 0.6)
    return np.where(ignored, -np.inf, low), np.where(ignored, np.inf, high)


def for_planning(stated: Box, data: Transitions | None) -> Box | None:
    """The space's bounds, narrowed to well beyond the data where they are far wider or absent."""
    low, high = stated
    if data is None:
        return stated if np.isfinite([low, high]).all() and (low < high).all() else None
    seen = np.concatenate([data.states, data.next_states])
    least, most = seen.min(0), seen.max(0)
    room = np.where(are_useful(stated, data), 10, 2) * np.where(most > least, most - least, 1e-3)
    low, high = np.clip(low, least - room, least), np.clip(high, most, most + room)
    return low, np.where(high > low, high, low + 1e-3 * np.maximum(1, np.abs(low)))


def are_useful(stated: Box, data: Transitions | None) -> Array:
    """Per coordinate. Those that are hundreds of times wider than the data are not."""
    low, high = stated
    seen = np.zeros(len(low)) if data is None else np.ptp(data.next_states, axis=0)
    return np.asarray(np.isfinite(high - low) & ((seen == 0) | (high - low < 300 * seen)))
