"""`Plant`, checked."""

import dataclasses
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.task import LARGEST_DIM, Task
from psrl_agent.agents.fields import described, validate
from psrl_agent.planning.mpc.limits import Limit

FUNCTIONS = {"physics": "physics(states, actions)", "controller": "controller(step, observation)"}
Index = Annotated[int, Meta(ge=0)]
Indices = Annotated[tuple[Index, ...], described("a list of coordinates, such as [2]")]
Rate = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Cost = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
PER_ACTION = "rate_limit", "move_cost"


@dataclass(frozen=True, kw_only=True)
class Plant:
    """What is known of a real system before any trial. Indices count into the flattened observation.

    angles: coordinates in radians, in which the dynamics are periodic.
    setpoints: coordinates that are commanded from outside. They are not modelled, and plans take them to hold.
    history: that many earlier observations and actions join the state, for hidden velocities and delays. By default
        it is chosen from the data.
    physics: a batched, rough `physics(states, actions)` that gives next states. The GP learns what it gets wrong.
    limits: {coordinate: (lowest, highest)}, with None for no limit on that side.
    risk: the accepted chance that a plan crosses a limit, under the posterior and the noise.
    controller: `controller(step, observation)` gives an action. It plays until there are data to plan on, with a
        small dither except in service; and where it keeps to the limits and no plan does. It is called at every step.
    rate_limit: the most that an action may change from one step to the next; one number, or one per action.
    move_cost: the cost of a squared change of action, in the reward's units; one number, or one per action.
    """

    angles: Indices = ()
    setpoints: Indices = ()
    history: Annotated[Index | Literal["auto"], described('"auto" or an integer of at least 0')] = "auto"
    physics: Callable[[Array, Array], Any] | None = None
    limits: Annotated[
        dict[Index, tuple[float | None, float | None]],
        described("a dict such as {1: (None, 345.0)}, of coordinates and (lowest, highest), each a number or None"),
    ] = dataclasses.field(default_factory=dict)
    risk: Annotated[float, Meta(gt=0, le=0.5), described("a chance above 0 and up to 0.5, such as 0.01")] = 0.01
    controller: Callable[[int, Array], Any] | None = None
    rate_limit: Annotated[Rate | tuple[Rate, ...] | None, described("a number above 0, or one per action")] = None
    move_cost: Annotated[Cost | tuple[Cost, ...] | None, described("a number from 0 up, or one per action")] = None

    def __post_init__(self) -> None:
        fields = vars(self)
        fields |= {
            name: none for name, none in (("angles", ()), ("setpoints", ()), ("limits", {})) if fields[name] is None
        }
        validate(self)
        fields |= {name: tuple(sorted(set(fields[name]))) for name in ("angles", "setpoints")}
        fields |= {name: tuple(np.ravel(fields[name]).tolist()) for name in PER_ACTION if fields[name] is not None}
        for name, form in FUNCTIONS.items():
            if fields[name] is not None:
                checks.function(fields[name], form)
        for i, (low, high) in self.limits.items():
            if not (-math.inf if low is None else low) < (math.inf if high is None else high):
                raise ValueError(f"limits[{i}] must have its lowest value below its highest, got {(low, high)}")
            if i in self.setpoints:
                raise ValueError(f"limits has coordinate {i}, which is among setpoints, so no plan can change it")
            self.limits[i] = None if low == -math.inf else low, None if high == math.inf else high

    @property
    def sides(self) -> tuple[Limit, ...]:
        pairs = sorted(self.limits.items())
        return tuple(
            Limit(i, sign, end) for i, ends in pairs for sign, end in zip((-1, 1), ends, strict=True) if end is not None
        )

    @property
    def needs_mpc(self) -> bool:
        return bool(self.sides or self.rate_limit or np.any(self.move_cost or 0))

    def require_fit(self, task: Task) -> None:
        if task.is_bandit:
            raise ValueError("plant describes a system with states, and a bandit has none; leave it out")
        for name in ("angles", "setpoints", "limits"):
            if (last := max(getattr(self, name), default=0)) >= task.state_dim:
                raise ValueError(
                    f"{name} has coordinate {last}, but the observation's run from 0 to {task.state_dim - 1}"
                )
        if len(self.setpoints) == task.state_dim:
            raise ValueError("setpoints has every coordinate, which leaves nothing to control")
        if self.history != "auto" and self.history > (most := (LARGEST_DIM - task.state_dim) // task.input_dim):
            raise ValueError(
                f"history may be {most} at most here, for a state of {LARGEST_DIM} numbers; got {self.history}"
            )
        for name in PER_ACTION:
            if (value := getattr(self, name)) is not None and (task.discrete or len(value) not in (1, task.action_dim)):
                raise ValueError(
                    f"{name} is for Box actions, and must be one number or one for each of the {task.action_dim}; "
                    f"got {value}"
                )


def as_plant(value: Any) -> Plant | None:
    """A command line or a config gives the fields as a dict."""
    if isinstance(value, Mapping):
        for key in value:
            checks.one_of("a key of plant", key, [field.name for field in dataclasses.fields(Plant)])
        return Plant(**value)
    if value is not None and not isinstance(value, Plant):
        raise ValueError(f"plant must be a Plant, or a dict of its fields, got {value!r}")
    return value
