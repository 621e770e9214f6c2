"""Dict and Tuple observations as rows, in the order of Gymnasium's `flatten`, which takes no batches."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs.checks import Array

NESTED = gym.spaces.Dict, gym.spaces.Tuple


def parts_of(space: Any) -> dict[Any, Any]:
    return dict(space.spaces) if isinstance(space, gym.spaces.Dict) else dict(enumerate(space.spaces))


def is_flattenable(space: Any) -> bool:
    """A Discrete part becomes one flag for each of its values."""
    if not isinstance(space, NESTED):
        return isinstance(space, gym.spaces.Box | gym.spaces.Discrete)
    return len(space) > 0 and all(map(is_flattenable, parts_of(space).values()))


def flattened(space: Any, value: Any, name: str = "observation") -> Any:
    """One observation, a list of them, or one whose parts are batches -> [..., size]. An array is flat already."""
    if not isinstance(space, NESTED) or (isinstance(value, np.ndarray) and value.dtype != object):
        return value
    try:
        return _flat(space, value)
    except (TypeError, ValueError, KeyError, IndexError) as error:
        raise ValueError(f"{name} must be from the space {space}, or flattened; got {value!r}") from error


def _flat(space: Any, value: Any) -> Array:
    if isinstance(space, gym.spaces.Discrete):
        flags = np.asarray(value)[..., None] == space.start + np.arange(space.n)
        if not flags.any(-1).all():
            raise ValueError("not in the space")
        return flags.astype(float)
    if isinstance(space, gym.spaces.Box):
        array = np.asarray(value, dtype=float)
        batch = array.shape[: array.ndim - len(space.shape)]
        return array.reshape(*batch, int(np.prod(space.shape)))
    if _is_one(space, value):
        return np.concatenate([_flat(part, value[key]) for key, part in parts_of(space).items()], -1)
    return np.array([each if _is_numbers(each) else _flat(space, each) for each in value], dtype=float)


def _is_one(space: Any, value: Any) -> bool:
    """As against a sequence of observations, which may be a tuple too."""
    if isinstance(space, gym.spaces.Dict):
        return isinstance(value, Mapping)
    if not isinstance(value, tuple) or len(value) != len(space):
        return False
    return all(
        _is_one(part, each) if isinstance(part, NESTED) else not isinstance(each, tuple)
        for part, each in zip(space.spaces, value, strict=True)
    )


def _is_numbers(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray)
