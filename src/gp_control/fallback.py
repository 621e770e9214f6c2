"""Calling and copying the plant's present controller, which may keep a state such as an integrator."""

import contextlib
import functools
import inspect
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TypeVar, cast

import cloudpickle
import numpy as np

from gp_control.checks import Array
from gp_control.plant import Fallback, PlantSpec

Function = TypeVar("Function")


def action_of(fallback: Fallback, step: int, observation: Array, plant: PlantSpec) -> Array:
    given = fallback(step, observation.copy())
    try:
        action = np.array(np.asarray(given), dtype=float).ravel()
    except (TypeError, ValueError):
        action = np.zeros(0)
    if len(action) != plant.action_dim or not np.isfinite(action).all():
        raise ValueError(
            f"controller must return one action, of shape ({plant.action_dim},) and with no NaN or infinity; "
            f"at step {step} it returned {given!r}"
        )
    return plant.allowed(action)


def track(fallback: Fallback | None, observation: Array, applied: Array) -> None:
    """Tell it that another action followed this reading, if it wants to know."""
    if method := getattr(fallback, "track", None):
        method(observation.copy(), applied.copy())


def independent(function: Function) -> Function | None:
    """A copy that can be called without disturbing a run; or None if it cannot be copied.

    `copy.deepcopy` would share a function's closure and globals. Classes and modules are shared here too.
    """
    shared: list[type | ModuleType] = []

    class Writer(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, type | ModuleType):
                return None
            shared.append(value)
            return len(shared) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return shared[index]

    file = io.BytesIO()
    module = inspect.getmodule(function.func if isinstance(function, functools.partial) else function)
    with contextlib.suppress(TypeError, pickle.PicklingError):
        with pickled_by_value([module] if module else []):
            Writer(file).dump(function)
        return cast(Function, Reader(io.BytesIO(file.getvalue())).load())
    return None


@contextlib.contextmanager
def pickled_by_value(modules: Iterable[ModuleType]) -> Iterator[None]:
    """Within the block, cloudpickle writes out these modules' functions and classes instead of their names."""
    registered = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for module in modules:
            if module.__name__ not in registered and sys.modules.get(module.__name__) is module:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
