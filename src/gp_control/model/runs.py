"""Free runs: following a function for many steps under given actions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.model.dynamics import Ensemble


class Exogenous(NamedTuple):
    """Coordinates that are given, not predicted."""

    coordinates: list[int]
    values: Array
    """After each step, [steps, ..., coordinates]."""


def free_run(
    members: Ensemble,
    starts: Array,
    actions: Array,
    bounds: Array,
    *,
    noise: Callable[[], Array] | None = None,
    exogenous: Exogenous | None = None,
) -> Array:
    """x [steps + 1, members, n, inputs], from states [members, n, ds] and actions [steps, members, n, da].

    `bounds` has the lowest and highest observations, where a model that diverges is held. `noise()` is added to them.
    """
    ds, size = starts.shape[-1], bounds.shape[1]
    x = np.zeros((len(actions) + 1, *starts.shape[:2], ds + actions.shape[-1]))
    x[0, ..., :ds] = starts
    x[:-1, ..., ds:] = actions
    for step in range(len(actions)):
        members.advance(x[step], x[step + 1])
        observations = x[step + 1, ..., :size]
        if noise:
            observations += noise()
        np.minimum(np.maximum(observations, bounds[0]), bounds[1], out=observations)
        if exogenous and exogenous.coordinates:
            observations[..., exogenous.coordinates] = exogenous.values[step]
    return x


def held(rows: Array, steps: int) -> Array:
    """That many rows, with the last one holding."""
    return rows.take(np.arange(steps), 0, mode="clip")
