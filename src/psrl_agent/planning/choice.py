"""What `planner="auto"`, `"grid"` and `"mpc"` stand for."""

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.grid.planner import GridPlanner
from gp_mdp_envs.sampling import SamplingPlanner
from gp_mdp_envs.task import Planner, Task
from psrl_agent.planning.regulator import RegulatorFirst

LONGEST_GRID_PLAN = 1000


def _wants_grid(choice: str, task: Task, *, bounded: bool = True) -> bool:
    return choice == "grid" or (choice == "auto" and bounded and task.state_dim <= 3 and task.input_dim <= 4)


def choose_planner(choice: str | Planner, task: Task, *, device: str = "cpu") -> Planner:
    """For a task that the environment states."""
    if not isinstance(choice, str):
        return choice
    if _wants_grid(choice, task):
        return GridPlanner(lookahead=LONGEST_GRID_PLAN, device=device)
    return SamplingPlanner(device=device)


def choose_for_learned_task(choice: str | Planner, task: Task, inputs: Array, *, bounded: bool, device: str) -> Planner:
    """`inputs` are the pairs seen so far. `bounded` says whether the observation space can hold a grid."""
    if not isinstance(choice, str):
        return choice
    if _wants_grid(choice, task, bounded=bounded):
        return GridPlanner(lookahead=LONGEST_GRID_PLAN, device=device)
    states = inputs[:, : task.state_dim]
    noisy = not len(states) or np.any(task.noise_std > 0.05 * states.std(0) + 1e-5)
    # Physical systems take small steps, so plans are long and smooth.
    sampling = SamplingPlanner(
        lookahead=20, population=64, iterations=4, elites=8, particles=4 if noisy else 1, colour=2.0, device=device
    )
    return RegulatorFirst(inputs, otherwise=sampling) if choice == "auto" and len(inputs) else sampling
