"""The one place that chooses a planner."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gp_control.mpc.design import MPC
from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import Planner
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.grid.planner import GridPlanner
from gp_mdp_envs.planners.mpc import SamplingPlanner
from gp_mdp_envs.planners.search import maximise
from gp_mdp_envs.planners.value.planner import ValuePlanner

Choice = str | dict[str, Any] | Planner
"""A name, a dict from `checked_changes`, or a planner."""
LONGEST_GRID_PLAN = 1000
PLANNERS: dict[str, tuple[type, ...]] = {
    "grid": (GridPlanner,),
    "mpc": (MPC, SamplingPlanner),
    "value": (ValuePlanner,),
}
ARGUMENTS = {
    kind: {field.name for field in fields(kind) if field.init} for kinds in PLANNERS.values() for kind in kinds
}


@dataclass(frozen=True)
class Arm:
    action: Array

    def act(self, step: int, states: Array) -> Array:
        return np.tile(self.action, (len(states), 1))


class BestArm:
    """A bandit's function is its reward."""

    def plan(self, mdp: MDP, rng: np.random.Generator) -> Arm:
        low, high = mdp.control_box
        return Arm(maximise(mdp.dynamics, low, high, candidates=256 * len(low), starts=4, precision=5e-4)[0])


@dataclass(frozen=True, kw_only=True)
class TaskTraits:
    task: Task
    device: str = "cpu"
    is_stated: bool = False
    """Whether the task's prior says where states lie, and episodes end at the horizon."""
    needs_mpc: bool = False
    """Whether there are limits, which only the MPC keeps to."""
    suits_grid: bool = True
    seeks_goal: bool = False
    """Whether steps pay alike and lasting earns nothing. All that matters is then far off, beyond a short plan."""


def choose_planner(choice: Choice, traits: TaskTraits) -> Planner | MPC:
    task = traits.task
    if task.is_bandit:
        return BestArm()
    if not isinstance(choice, str | dict):
        return choice
    changes: dict[str, Any] = {"name": choice} if isinstance(choice, str) else dict(choice)
    if (name := changes.pop("name")) == "auto":
        name = _best_suited(traits)
    kinds = [kind for kind in PLANNERS[name] if changes.keys() <= ARGUMENTS[kind]]
    kind = kinds[-1 if traits.is_stated and not traits.needs_mpc else 0]
    if kind is not MPC:
        changes.setdefault("device", traits.device)
    if kind is GridPlanner:
        changes.setdefault("lookahead", LONGEST_GRID_PLAN)
    return kind(**changes)


def _best_suited(traits: TaskTraits) -> str:
    if traits.needs_mpc:
        return "mpc"
    if traits.suits_grid and traits.task.state_dim <= 3 and traits.task.input_dim <= 4:
        return "grid"
    return "value" if traits.is_stated or traits.seeks_goal else "mpc"


def planner_for_truth(choice: Choice, task: Task) -> Planner:
    """Of an MDP that is known, so that there are no data."""
    planner = choose_planner(choice, TaskTraits(task=task, is_stated=True))
    if isinstance(planner, MPC):
        raise ValueError(f"the true MDP has no data for the learned model's MPC; got planner={choice!r}")
    return planner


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


def may_be_mpc(choice: Choice) -> bool:
    if isinstance(choice, dict):
        return choice["name"] == "mpc" and choice.keys() - {"name"} <= ARGUMENTS[MPC]
    return choice in ("auto", "mpc")
