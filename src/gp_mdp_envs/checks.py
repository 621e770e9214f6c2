"""Argument checks. An error names the argument, the value it got and what would work."""

import inspect
import math
import reprlib
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Box = tuple[Array, Array]
"""Its lowest and highest corners."""
Result = TypeVar("Result")


def integer(name: str, value: object, *, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be an integer {allowed}, got {value!r}")
    return int(value)


def positive(name: str, value: object, *, or_zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not math.isfinite(number) or number < 0 or (number == 0 and not or_zero):
        allowed = "at least 0" if or_zero else "above 0"
        raise ValueError(f"{name} must be a finite number {allowed}, got {value!r}")
    return number


def one_of(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def function(value: object, form: str) -> None:
    """`form` is how it will be called, as in "reward(states, actions)"."""
    name = form.partition("(")[0]
    if not callable(value):
        raise ValueError(f"{name} must be a function {form}, got {value!r}")
    try:
        signature = inspect.signature(value, follow_wrapped=False)
    except (TypeError, ValueError):  # compiled functions may have none
        return
    try:
        signature.bind(*form.split(","))
    except TypeError:
        raise ValueError(f"{name} is called as {form}, but this one takes {signature}") from None


def batched_call(name: str, function: Callable[..., Result], *arrays: Array) -> Result:
    """A function that was written for one row mostly fails in one of these ways."""
    try:
        return function(*arrays)
    except (IndexError, TypeError, ValueError) as error:
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise ValueError(f"{name} is given batches, and failed on arrays of shape {shapes}: {error!r}") from error


def vectors(name: str, value: object, size: int, *, finite: bool = True) -> Array:
    """`value` as a float64 array of shape [..., size]."""
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers, got {_first_bad_row(value)}") from error
    if array.shape[-1:] != (size,):
        raise ValueError(f"{name} must have shape (..., {size}), got shape {array.shape}")
    if finite and np.count_nonzero(np.isfinite(array)) < array.size:  # a third of the time of `all` on a few numbers
        rows = array.reshape(-1, size)
        row = np.isfinite(rows).all(1).argmin()
        where = f"row {row}: " if array.ndim > 1 else ""
        raise ValueError(f"{name} must be finite, got NaN or infinity in {where}{rows[row]}")
    return array


def _first_bad_row(value: object) -> str:
    """One that is not numbers, or has another shape than the first."""
    rows = value.to_numpy() if hasattr(value, "to_numpy") else value  # a user's data frame
    if not isinstance(rows, list | tuple | np.ndarray) or not np.iterable(rows):
        return reprlib.repr(value)
    for i, row in enumerate(rows):
        try:
            fits = np.array(row, dtype=np.float64).shape == np.shape(rows[0])
        except (TypeError, ValueError):
            fits = False
        if not fits:
            return f"{reprlib.repr(row.tolist() if isinstance(row, np.ndarray) else row)} in row {i}"
    return reprlib.repr(value)


def pairs(states: ArrayLike, actions: ArrayLike, *, state_dim: int, action_dim: int) -> Array:
    """States and actions, broadcast over leading axes and joined to [..., state_dim + action_dim]."""
    parts = vectors("states", states, state_dim), vectors("actions", actions, action_dim)
    try:
        batch = np.broadcast_shapes(parts[0].shape[:-1], parts[1].shape[:-1])
    except ValueError:
        shapes = f"{parts[0].shape} and {parts[1].shape}"
        raise ValueError(f"states and actions must have matching leading axes, got {shapes}") from None
    return np.concatenate([np.broadcast_to(part, (*batch, part.shape[-1])) for part in parts], axis=-1)
