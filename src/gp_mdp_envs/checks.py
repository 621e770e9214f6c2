"""Argument checks. An error names the argument, the value it got and what would work."""

import inspect
import math
import reprlib
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Box = tuple[Array, Array]
"""Its lowest and highest corners."""


def integer(name: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be an integer {allowed}, got {value!r}")
    return int(value)


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not or_zero):
        allowed = "at least 0" if or_zero else "above 0"
        raise ValueError(f"{name} must be a finite number {allowed}, got {value!r}")
    return float(value)


def one_of(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def function(value: Any, form: str) -> None:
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


def batched_call(name: str, function: Callable[..., Any], *arrays: Array) -> Any:
    """A function that was written for one row mostly fails in one of these ways."""
    try:
        return function(*arrays)
    except (IndexError, TypeError, ValueError) as error:
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise ValueError(f"{name} is given batches, and failed on arrays of shape {shapes}: {error!r}") from error


def vectors(name: str, value: Any, size: int, *, finite: bool = True) -> Array:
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
        raise ValueError(
            f"{name} must be finite, got NaN or infinity in {f'row {row}: ' * (array.ndim > 1)}{rows[row]}"
        )
    return array


def _first_bad_row(value: Any) -> str:
    """One that is not numbers, or has another shape than the first."""
    rows = value.to_numpy() if hasattr(value, "to_numpy") else value
    for i, row in enumerate(rows if isinstance(rows, list | tuple | np.ndarray) and np.iterable(rows) else ()):
        try:
            fits = np.array(row, dtype=np.float64).shape == np.shape(rows[0])
        except (TypeError, ValueError):
            fits = False
        if not fits:
            return f"{reprlib.repr(row.tolist() if isinstance(row, np.ndarray) else row)} in row {i}"
    return reprlib.repr(value)


def pairs(states: Any, actions: Any, *, state_dim: int, action_dim: int) -> Array:
    """States and actions, broadcast over leading axes and joined to [..., state_dim + action_dim]."""
    parts = vectors("states", states, state_dim), vectors("actions", actions, action_dim)
    try:
        batch = np.broadcast_shapes(parts[0].shape[:-1], parts[1].shape[:-1])
    except ValueError:
        shapes = f"{parts[0].shape} and {parts[1].shape}"
        raise ValueError(f"states and actions must have matching leading axes, got {shapes}") from None
    return np.concatenate([np.broadcast_to(part, (*batch, part.shape[-1])) for part in parts], axis=-1)
