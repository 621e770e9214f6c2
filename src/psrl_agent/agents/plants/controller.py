"""Calling the engineer's controller, which may keep a state such as an integrator."""

import contextlib
import inspect
import io
import itertools
import pickle
from collections import OrderedDict
from collections.abc import Callable
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.task import Task
from psrl_agent.importing import pickled_by_value

Controller = Callable[[int, Array], Any]
MOST_COPIES = 4096


def action_of(controller: Controller, step: int, observation: Array, task: Task) -> Array:
    given = controller(step, observation.copy())
    try:
        action = np.array(np.asarray(given), dtype=float).ravel()
    except (TypeError, ValueError):
        action = np.zeros(0)
    if len(action) != task.action_dim or not np.isfinite(action).all():
        raise ValueError(
            f"controller must return one action, of shape ({task.action_dim},) and with no NaN or infinity; "
            f"at step {step} it returned {given!r}"
        )
    return (action.round() if task.discrete else action).clip(task.action_low, task.action_high)


class ControllerCopies:
    """For `predict`, which may be called during a trial. Each of its episodes has a copy, and remembers its number."""

    def __init__(self) -> None:
        self._copies: OrderedDict[int, Controller | None] = OrderedDict()
        self._numbers = itertools.count(1)

    def __reduce__(self) -> tuple[Any, ...]:
        return ControllerCopies, ()

    def of(self, controller: Controller, number: int) -> tuple[Controller | None, int]:
        """The copy with that number, or else a new one. None if the controller cannot be copied."""
        if number not in self._copies:
            number = next(self._numbers)
            self._copies[number] = None
            with contextlib.suppress(TypeError, pickle.PicklingError):
                self._copies[number] = _independent(controller)
        self._copies.move_to_end(number)
        if len(self._copies) > MOST_COPIES:
            self._copies.popitem(last=False)
        return self._copies[number], number


def _independent(controller: Controller) -> Controller:
    """`copy.deepcopy` would share a function's closure and globals. Classes and modules are shared here too."""
    shared: list[Any] = []

    class Writer(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, type | ModuleType):
                return None
            shared.append(value)
            return len(shared) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return shared[index]

    file, module = io.BytesIO(), inspect.getmodule(getattr(controller, "func", controller))
    with pickled_by_value([module] if module else []):
        Writer(file).dump(controller)
    return Reader(io.BytesIO(file.getvalue())).load()
