"""`Plant`, checked, and as `gp_control` takes it."""

import dataclasses
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from gp_control.plant import PlantSpec
from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.task import LARGEST_DIM, Task
from psrl_agent.agents.fields import described, validate

FUNCTIONS = {
    "physics": "physics(states, actions)",
    "constraints": "constraints(states, actions)",
    "controller": "controller(step, observation)",
}
COORDINATES = "angles", "setpoints", "disturbances"
Index = Annotated[int, Meta(ge=0)]
Indices = Annotated[tuple[Index, ...], described("a list of coordinates, such as [2]")]
Rate = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Cost = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
PER_ACTION = "rate_limit", "move_cost"


@dataclass(frozen=True, kw_only=True)
class Plant:
    """What is known of a real system before any trial.

    Coordinates count from 0 into the flattened observation. Functions get arrays of states [n, size] and of actions
    [n, actions], in the plant's own units.

    Args:
        angles: Coordinates in radians, in which the dynamics are periodic.
        setpoints: Coordinates that are commanded from outside. Only the reward and constraints read them.
        disturbances: Measured coordinates that come from outside. The model reads them, and does not predict them.
            Plans take these and the set-points to hold, unless `act` is given a preview.
        history: That many earlier observations and actions join the state, for hidden velocities and dead time. By
            default it is chosen from the data.
        physics: A rough `physics(states, actions)` that gives the next states. The model learns what it gets wrong.
        limits: {coordinate: (lowest, highest)}, with None for no limit on that side.
        constraints: `constraints(states, actions)` gives [n] or [n, k] numbers, which are kept at or below 0.
        risk: The accepted chance that one plan crosses a limit or a constraint, under the posterior and the noise.
        controller: `controller(step, observation)` gives one action. It plays until there are data to plan on, where
            it is safe and no plan is, and after an alarm in service. It is called at every step.
        rate_limit: The most that an action may change in a step; one number, or one per action.
        move_cost: The cost of a squared change of action, in the reward's units; one number, or one per action. By
            default it is small while much is at stake, and large once the plant has settled.
    """

    angles: Indices = ()
    setpoints: Indices = ()
    disturbances: Indices = ()
    history: Annotated[Index | Literal["auto"], described('"auto" or an integer of at least 0')] = "auto"
    physics: Callable[[Array, Array], Any] | None = None
    limits: Annotated[
        dict[Index, tuple[float | None, float | None]],
        described("a dict such as {1: (None, 345.0)}, of coordinates and (lowest, highest), each a number or None"),
    ] = dataclasses.field(default_factory=dict)
    constraints: Callable[[Array, Array], Any] | None = None
    risk: Annotated[float, Meta(gt=0, le=0.5), described("a chance above 0 and up to 0.5, such as 0.01")] = 0.01
    controller: Callable[[int, Array], Any] | None = None
    rate_limit: Annotated[Rate | tuple[Rate, ...] | None, described("a number above 0, or one per action")] = None
    move_cost: Annotated[Cost | tuple[Cost, ...] | None, described("a number from 0 up, or one per action")] = None

    def __post_init__(self) -> None:
        fields = vars(self)
        fields |= {name: {} if name == "limits" else () for name in (*COORDINATES, "limits") if fields[name] is None}
        validate(self)
        fields |= {name: tuple(dict.fromkeys(fields[name])) for name in COORDINATES}  # a preview's order
        for i in set(self.setpoints) & set(self.disturbances):
            raise ValueError(
                f"coordinate {i} is in both setpoints and disturbances; it is a disturbance if it acts on the plant"
            )
        fields |= {name: tuple(np.ravel(fields[name]).tolist()) for name in PER_ACTION if fields[name] is not None}
        for name, form in FUNCTIONS.items():
            if fields[name] is not None:
                checks.function(fields[name], form)
        for i, (low, high) in self.limits.items():
            if not (-math.inf if low is None else low) < (math.inf if high is None else high):
                raise ValueError(f"limits[{i}] must have its lowest value below its highest, got {(low, high)}")
            if i in self.setpoints + self.disturbances:
                field = "setpoints" if i in self.setpoints else "disturbances"
                raise ValueError(f"limits has coordinate {i}, which is among {field}, so no plan can change it")
            self.limits[i] = None if low == -math.inf else low, None if high == math.inf else high

    @property
    def has_limits(self) -> bool:
        return bool(self.constraints) or any(ends != (None, None) for ends in self.limits.values())

    @property
    def needs_mpc(self) -> bool:
        return bool(self.has_limits or self.rate_limit or np.any(self.move_cost or 0))

    def spec(self, task: Task) -> PlantSpec:
        return PlantSpec(
            observation_dim=task.state_dim,
            action_low=task.action_low,
            action_high=task.action_high,
            discrete=task.discrete,
            observation_bounds=task.state_bounds,
            is_physical=task.outlasts_horizon,
            angles=self.angles,
            setpoints=self.setpoints,
            disturbances=self.disturbances,
            history=self.history,
            physics=self.physics,
            limits=self.limits,
            constraints=self.constraints,
            risk=self.risk,
            rate_limit=None if self.rate_limit is None else np.full(task.action_dim, self.rate_limit),
            move_cost=None if self.move_cost is None else np.full(task.action_dim, self.move_cost),
            fallback=self.controller,
        )

    def require_fit(self, task: Task) -> None:
        if task.is_bandit:
            raise ValueError("plant describes a system with states, and a bandit has none; leave it out")
        for name in (*COORDINATES, "limits"):
            if (last := max(vars(self)[name], default=0)) >= task.state_dim:
                raise ValueError(
                    f"{name} has coordinate {last}, but the observation's run from 0 to {task.state_dim - 1}"
                )
        if len(self.setpoints + self.disturbances) == task.state_dim:
            raise ValueError("setpoints and disturbances have every coordinate, which leaves nothing to control")
        if self.history != "auto" and self.history > (most := (LARGEST_DIM - task.state_dim) // task.input_dim):
            raise ValueError(
                f"history may be {most} at most here, for a state of {LARGEST_DIM} numbers; got {self.history}"
            )
        for name in PER_ACTION:
            if (value := vars(self)[name]) is not None and (task.discrete or len(value) not in (1, task.action_dim)):
                raise ValueError(
                    f"{name} is for Box actions, and must be one number or one for each of the {task.action_dim}; "
                    f"got {value}"
                )


def as_plant(value: object) -> Plant | None:
    """A command line or a config gives the fields as a dict."""
    if isinstance(value, Mapping):
        for key in value:
            checks.one_of("a key of plant", key, [field.name for field in dataclasses.fields(Plant)])
        return Plant(**value)
    if value is not None and not isinstance(value, Plant):
        raise ValueError(f"plant must be a Plant, or a dict of its fields, got {value!r}")
    return value
