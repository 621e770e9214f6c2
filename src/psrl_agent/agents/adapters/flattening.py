"""Dict and Tuple observations as rows, in the order of Gymnasium's `flatten`, which takes no batches."""

import reprlib
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from gp_control.data.columns import by_label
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
    if not isinstance(space, NESTED) or (isinstance(value, np.ndarray) and value.dtype.kind not in "OV"):
        return value
    try:
        return _flat(space, value)
    except (TypeError, ValueError, KeyError, IndexError) as error:
        raise ValueError(
            f"{name} must be from the space {space}, or flattened to an array; got {_fault(space, value)}"
        ) from error


def _fault(space: Any, value: Any) -> str:
    if isinstance(space, gym.spaces.Dict) and (parts := _named(value)) and set(space.spaces) - set(parts):
        return f"the labels {list(parts)}"
    for i, row in enumerate(value if isinstance(value, list) else ()):
        try:
            _flat(space, [row])
        except (TypeError, ValueError, KeyError, IndexError):
            return f"{_fault(space, row)} in row {i}"
    return reprlib.repr(value)


def _named(value: Any) -> Any:
    return value if isinstance(value, Mapping) else by_label(value)


def _flat(space: Any, value: Any) -> Array:
    """Only the last axes are a Box's own. A part of one number may come without an axis for it."""
    if isinstance(space, gym.spaces.Discrete):
        flags = np.asarray(value)[..., None] == space.start + np.arange(space.n)
        if not flags.any(-1).all():
            raise ValueError("not in the space")
        return flags.astype(float)
    if isinstance(space, gym.spaces.Box):
        array = np.asarray(value, dtype=float)
        batch, own = array.shape[: array.ndim - len(space.shape)], array.shape[array.ndim - len(space.shape) :]
        if own != space.shape and np.prod(space.shape) == 1:
            batch = array.shape
        elif own != space.shape and len(own) == len(space.shape):
            raise ValueError("not in the space")
        return array.reshape(*batch, int(np.prod(space.shape)))
    if _is_one(space, value):
        parts = _named(value) if isinstance(space, gym.spaces.Dict) else value
        found = [_flat(part, parts[key]) for key, part in parts_of(space).items()]
        is_frame = getattr(value, "ndim", 0) == 2  # a batch, even with one row
        return np.concatenate([np.atleast_2d(each) for each in found] if is_frame else found, -1)
    return np.array([each if _is_numbers(each) else _flat(space, each) for each in value], dtype=float)


def _is_one(space: Any, value: Any) -> bool:
    """As against a sequence of observations, which may be a tuple too."""
    if isinstance(space, gym.spaces.Dict):
        return _named(value) is not None
    if not isinstance(value, tuple) or len(value) != len(space):
        return False
    return all(
        _is_one(part, each) if isinstance(part, NESTED) else not isinstance(each, tuple)
        for part, each in zip(space.spaces, value, strict=True)
    )


def _is_numbers(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray)
