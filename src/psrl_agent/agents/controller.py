"""Calling the engineer's controller, which may keep a state such as an integrator."""

import contextlib
import inspect
import io
import pickle
from collections.abc import Callable
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.task import Task
from psrl_agent.importing import pickled_by_value

Controller = Callable[[int, Array], Any]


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


def independent(controller: Controller) -> Controller | None:
    """A copy for `predict`, which may be called during a trial; or None if it cannot be copied.

    `copy.deepcopy` would share a function's closure and globals. Classes and modules are shared here too.
    """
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
    with contextlib.suppress(TypeError, pickle.PicklingError):
        with pickled_by_value([module] if module else []):
            Writer(file).dump(controller)
        return Reader(io.BytesIO(file.getvalue())).load()
    return None
