"""What the names that `planner=` takes stand for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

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


def choose_planner(choice: str | Planner, situation: Situation) -> Planner:
    if situation.task.is_bandit:
        return BestArm()
    return PLANNERS[choice](situation) if isinstance(choice, str) else choice
