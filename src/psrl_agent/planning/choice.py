"""What the names that `planner=` takes stand for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import Planner
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.grid.planner import GridPlanner
from gp_mdp_envs.planners.mpc import SamplingPlanner
from gp_mdp_envs.planners.value.planner import ValuePlanner
from psrl_agent.planning.open_loop import BestArm
from psrl_agent.planning.regulator import RegulatorFirst

LONGEST_GRID_PLAN = 1000


@dataclass(frozen=True)
class Situation:
    task: Task
    device: str = "cpu"
    seen: Array | None = None
    """The (state, action) rows so far, where the task is learned from them."""
    bounded: bool = True
    """Whether there is a box that a grid could cover."""
    seeks_goal: bool = False
    """Whether steps pay alike and lasting earns nothing. All that matters is then far off, beyond a short plan."""
    mpc: Planner | None = None
    """What "auto" takes in place of the sampling planner."""


def _grid(situation: Situation) -> Planner:
    return GridPlanner(lookahead=LONGEST_GRID_PLAN, device=situation.device)


def _mpc(situation: Situation) -> Planner:
    task, device = situation.task, situation.device
    if situation.seen is None:
        return SamplingPlanner(device=device)
    states = situation.seen[:, : task.state_dim]
    noisy = not len(states) or np.any(task.noise_std > 0.05 * states.std(0) + 1e-5)
    # Physical systems take small steps, so plans are long and smooth.
    return SamplingPlanner(
        lookahead=20, population=64, iterations=4, elites=8, particles=4 if noisy else 1, colour=2.0, device=device
    )


def _value(situation: Situation) -> Planner:
    return ValuePlanner(device=situation.device)


def _auto(situation: Situation) -> Planner:
    task, seen = situation.task, situation.seen
    if situation.bounded and task.state_dim <= 3 and task.input_dim <= 4:
        return _grid(situation)
    if seen is None or situation.seeks_goal:
        return _value(situation)
    mpc = situation.mpc or _mpc(situation)
    return RegulatorFirst(seen, otherwise=mpc) if len(seen) else mpc


PLANNERS: dict[str, Callable[[Situation], Planner]] = {"auto": _auto, "grid": _grid, "mpc": _mpc, "value": _value}


CLASSES: dict[str, Any] = {"grid": GridPlanner, "mpc": SamplingPlanner, "value": ValuePlanner}
ARGUMENTS = {name: [field.name for field in fields(kind) if field.init] for name, kind in CLASSES.items()}


def checked_changes(given: Mapping[str, Any]) -> dict[str, Any]:
    """A planner's `name` and changes to its arguments. The name may be left out if they tell it."""
    changes = {key: value for key, value in given.items() if key != "name"}
    for key in changes:
        checks.one_of("a key of planner", key, dict.fromkeys(each for names in ARGUMENTS.values() for each in names))
    suited = [name for name, known in ARGUMENTS.items() if set(changes) <= set(known)]
    name = given.get("name", suited[0] if len(suited) == 1 else None)
    if name not in suited:
        hint = f"must have the name {' or '.join(map(repr, suited))}" if suited else "has arguments of several planners"
        raise ValueError(f"planner {hint}; got {dict(given)!r}")
    CLASSES[name](**changes)
    return {"name": name} | changes


def choose_planner(choice: str | dict[str, Any] | Planner, situation: Situation) -> Planner:
    if situation.task.is_bandit:
        return BestArm()
    if isinstance(choice, dict):
        planner: Any = PLANNERS[choice["name"]](situation)
        return replace(planner, **{key: value for key, value in choice.items() if key != "name"})
    return PLANNERS[choice](situation) if isinstance(choice, str) else choice
