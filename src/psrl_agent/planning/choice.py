"""The one place that chooses a planner."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from gp_mdp_envs import checks
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.grid.planner import GridPlanner
from gp_mdp_envs.planners.mpc import SamplingPlanner
from gp_mdp_envs.planners.value.planner import ValuePlanner
from psrl_agent.planning.mpc.planner import MPC
from psrl_agent.planning.open_loop import BestArm

LONGEST_GRID_PLAN = 1000
PLANNERS: dict[str, tuple[Any, ...]] = {"grid": (GridPlanner,), "mpc": (MPC, SamplingPlanner), "value": (ValuePlanner,)}
ARGUMENTS = {
    kind: {field.name for field in fields(kind) if field.init} for kinds in PLANNERS.values() for kind in kinds
}


@dataclass(frozen=True, kw_only=True)
class Situation:
    task: Task
    device: str = "cpu"
    is_stated: bool = False
    """Whether the task's prior says where states lie, and episodes end at the horizon."""
    needs_mpc: bool = False
    """Whether there are limits, which only the MPC keeps to."""
    suits_grid: bool = True
    seeks_goal: bool = False
    """Whether steps pay alike and lasting earns nothing. All that matters is then far off, beyond a short plan."""


def choose_planner(choice: Any, situation: Situation) -> Any:
    """`choice` is a name, a dict from `checked_changes`, or a planner."""
    task = situation.task
    if task.is_bandit:
        return BestArm()
    if not isinstance(choice, str | dict):
        return choice
    changes = {"name": choice} if isinstance(choice, str) else dict(choice)
    if (name := changes.pop("name")) == "auto":
        fits_grid = situation.suits_grid and task.state_dim <= 3 and task.input_dim <= 4
        is_far = situation.is_stated or situation.seeks_goal
        name = "mpc" if situation.needs_mpc else "grid" if fits_grid else "value" if is_far else "mpc"
    kinds = [kind for kind in PLANNERS[name] if changes.keys() <= ARGUMENTS[kind]]
    kind = kinds[-1 if situation.is_stated and not situation.needs_mpc else 0]
    defaults = {} if kind is MPC else {"device": situation.device}
    return kind(**defaults | ({"lookahead": LONGEST_GRID_PLAN} if kind is GridPlanner else {}) | changes)


def checked_changes(given: Mapping[str, Any]) -> dict[str, Any]:
    """A planner's `name` and changes to its arguments. The name may be left out if they tell it."""
    changes = {key: value for key, value in given.items() if key != "name"}
    for key in changes:
        checks.one_of("a key of planner", key, sorted(set().union(*ARGUMENTS.values())))
    suited = {
        name: kind for name, kinds in PLANNERS.items() for kind in kinds[::-1] if changes.keys() <= ARGUMENTS[kind]
    }
    name = given.get("name", next(iter(suited)) if len(suited) == 1 else None)
    if name not in list(suited):
        hint = f"must have the name {' or '.join(map(repr, suited))}" if suited else "has arguments of several planners"
        raise ValueError(f"planner {hint}; got {dict(given)!r}")
    suited[name](**changes)
    return {"name": name} | changes


def may_be_mpc(choice: Any) -> bool:
    if isinstance(choice, dict):
        return choice["name"] == "mpc" and choice.keys() - {"name"} <= ARGUMENTS[MPC]
    return choice in ("auto", "mpc")
