"""`Plant`, checked."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.task import LARGEST_DIM, Task
from psrl_agent.planning.receding.objective import Limit

FUNCTIONS = {"physics": "physics(states, actions)", "controller": "controller(step, observation)"}


@dataclass(frozen=True, kw_only=True)
class Plant:
    """What is known of a real system before any trial. Indices count into the flattened observation.

    angles: coordinates in radians, in which the dynamics are periodic.
    setpoints: coordinates that are commanded from outside. They are not modelled, and plans take them to hold.
    history: that many earlier observations and actions join the state, for hidden velocities and delays.
    physics: a batched, rough `physics(states, actions)` that gives next states. The GP learns what it gets wrong.
    limits: {coordinate: (lowest, highest)}, with None for no limit on that side.
    risk: the accepted chance that a plan crosses a limit, under the posterior and the noise.
    controller: `controller(step, observation)` gives an action. It plays until there are data to plan on, with a
        small dither except in service; and where it keeps to the limits and no plan does. It is called at every step.
    rate_limit: the most that an action may change from one step to the next; one number, or one per action.
    """

    angles: Sequence[int] = ()
    setpoints: Sequence[int] = ()
    history: int = 0
    physics: Callable[[Array, Array], Any] | None = None
    limits: Mapping[int, tuple[float | None, float | None]] = dataclasses.field(default_factory=dict)
    risk: float = 0.01
    controller: Callable[[int, Array], Any] | None = None
    rate_limit: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        kept: dict[str, Any] = {name: _indices(name, getattr(self, name)) for name in ("angles", "setpoints")}
        kept |= {"history": checks.integer("history", self.history, least=0), "limits": _limits(self.limits)}
        if not isinstance(self.risk, Real) or not 0 < self.risk <= 0.5:
            raise ValueError(f"risk must be a chance above 0 and up to 0.5, such as 0.01, got {self.risk!r}")
        if self.rate_limit is not None:
            rates = np.ravel(np.array(self.rate_limit, dtype=object))
            kept["rate_limit"] = tuple(checks.positive("rate_limit", each) for each in rates)
        for name, form in FUNCTIONS.items():
            if getattr(self, name) is not None:
                checks.function(getattr(self, name), form)
        if both := set(kept["setpoints"]) & set(kept["limits"]):
            raise ValueError(f"limits has coordinate {min(both)}, which is among setpoints, so no plan can change it")
        vars(self).update(kept, risk=float(self.risk))


def as_plant(value: Any) -> Plant | None:
    """A command line or a config gives the fields as a dict."""
    if isinstance(value, Mapping):
        for key in value:
            checks.one_of("a key of plant", key, [field.name for field in dataclasses.fields(Plant)])
        return Plant(**value)
    if value is not None and not isinstance(value, Plant):
        raise ValueError(f"plant must be a Plant, or a dict of its fields, got {value!r}")
    return value


def sides(plant: Plant) -> tuple[Limit, ...]:
    return tuple(
        Limit(i, sign, value)
        for i, pair in plant.limits.items()
        for sign, value in zip((-1, 1), pair, strict=True)
        if value is not None
    )


def require_fit(plant: Plant, task: Task) -> None:
    if task.is_bandit:
        raise ValueError("plant describes a system with states, and a bandit has none; leave it out")
    for name in ("angles", "setpoints", "limits"):
        if (last := max(getattr(plant, name), default=0)) >= task.state_dim:
            raise ValueError(f"{name} has coordinate {last}, but the observation's run from 0 to {task.state_dim - 1}")
    if len(plant.setpoints) == task.state_dim:
        raise ValueError("setpoints has every coordinate, which leaves nothing to control")
    if plant.history > (most := (LARGEST_DIM - task.state_dim) // task.input_dim):
        raise ValueError(
            f"history may be {most} at most here, for a state of {LARGEST_DIM} numbers; got {plant.history}"
        )
    if plant.rate_limit is not None and (task.discrete or np.size(plant.rate_limit) not in (1, task.action_dim)):
        raise ValueError(
            f"rate_limit is for Box actions, and must be one number or one for each of the {task.action_dim}; "
            f"got {plant.rate_limit}"
        )


def _indices(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str | Mapping) or not (value is None or np.iterable(value)):
        raise ValueError(f"{name} must be a list of coordinates, such as [2], got {value!r}")
    return tuple(sorted({checks.integer(f"each of {name}", i, least=0) for i in (() if value is None else value)}))


def _limits(value: Any) -> dict[int, tuple[float | None, float | None]]:
    if value is not None and not isinstance(value, Mapping):
        raise ValueError(f"limits must be a dict such as {{1: (None, 345.0)}}, got {value!r}")
    limits = {}
    for key, pair in (value or {}).items():
        # JSON and TOML have only text for keys.
        i = checks.integer("a key of limits", int(key) if isinstance(key, str) and key.isdecimal() else key, least=0)
        is_pair = isinstance(pair, list | tuple | np.ndarray) and np.iterable(pair) and len(pair) == 2
        if not is_pair or not all(side is None or isinstance(side, Real) for side in pair):
            raise ValueError(f"limits[{i}] must be (lowest, highest), each a number or None, got {pair!r}")
        low, high = (
            end if side is None else float(side) for side, end in zip(pair, (-math.inf, math.inf), strict=True)
        )
        if not low < high:
            raise ValueError(f"limits[{i}] must have its lowest value below its highest, got {pair!r}")
        limits[i] = (low if math.isfinite(low) else None, high if math.isfinite(high) else None)
    return dict(sorted(limits.items()))
