"""Array types, and argument checks. An error names the argument, the value that it got and what would work."""

import difflib
import inspect
import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Box = tuple[Array, Array]
"""Its lowest and highest corners."""
BatchFunction = Callable[[Array, Array], ArrayLike]
"""A user's function of observations [n, size] and actions [n, actions]."""


def integer(name: str, value: object, *, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
    raise ValueError(f"{name} must be an integer {allowed}, got {value!r}")


def number(name: str, value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        return float(value)
    raise ValueError(f"{name} must be a finite number, got {value!r}")


def positive(name: str, value: object, *, or_zero: bool = False) -> float:
    found = number(name, value)
    if found > 0 or (found == 0 and or_zero):
        return found
    raise ValueError(f"{name} must be a finite number {'at least 0' if or_zero else 'above 0'}, got {value!r}")


def flag(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise ValueError(f"{name} must be True or False, got {value!r}")


def function(value: object, form: str) -> None:
    """`form` is how it will be called, as in "cost(v)"."""
    name = form.partition("(")[0]
    if not callable(value):
        raise ValueError(f"{name} must be a function {form}, got {value!r}")
    try:
        inspect.signature(value, follow_wrapped=False).bind(*form.split(","))
    except TypeError as error:
        raise ValueError(f"{name} is called as {form}, which this one cannot be: {error}") from None
    except ValueError:  # a compiled function may have no signature
        return


def batch_call(name: str, function: BatchFunction, observations: Array, actions: Array) -> ArrayLike:
    """On copies. A function that was written for one row mostly fails in one of these ways."""
    try:
        return function(observations.copy(), actions.copy())
    except NamedError:
        raise
    except (IndexError, TypeError, ValueError) as error:
        shapes = f"{observations.shape} and {actions.shape}"
        raise ValueError(f"{name} is given batches, and failed on arrays of shape {shapes}: {error!r}") from error


def require_finite(name: str, values: Array, observations: Array, actions: Array) -> None:
    finite = np.isfinite(values).reshape(len(observations), -1).all(1)
    if not finite.all():
        row = np.hstack([observations, actions])[finite.argmin()]
        raise ValueError(f"{name} returned NaN or infinity at {row.tolist()}")


class NamedError(ValueError):
    """Its message has the signals' names, so code that knows only their positions adds nothing to it."""


class UnknownName(KeyError, NamedError):
    """A mistake in a signal's name. It is a KeyError too, so that a mapping's `get` and `in` work."""

    def __str__(self) -> str:
        return str(self.args[0])


def nearest_name(name: object, known: Iterable[object], *, cutoff: float = 0.0) -> str | None:
    by_case = {str(each).casefold(): str(each) for each in known}
    found = difflib.get_close_matches(str(name).casefold(), by_case, n=1, cutoff=cutoff)
    return by_case[found[0]] if found else None


def suggestion(name: object, known: Iterable[object]) -> str:
    """The end of a message about a name that is not known."""
    nearest = nearest_name(name, known)
    return "" if nearest is None else f"; did you mean {nearest!r}?"
