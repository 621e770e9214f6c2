"""Choosing a planner, and the policies that need none."""

from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Function
from gp_mdp_envs.grid.planner import GridPlanner
from gp_mdp_envs.icem import coloured_noise
from gp_mdp_envs.sampling import SamplingPlanner
from gp_mdp_envs.search import maximise
from gp_mdp_envs.task import Planner, Task


def choose_planner(choice: str | Planner, task: Task, *, device: str = "cpu") -> Planner:
    if not isinstance(choice, str):
        return choice
    if choice == "grid" or (choice == "auto" and task.state_dim <= 3 and task.input_dim <= 4):
        return GridPlanner(device=device)
    return SamplingPlanner(device=device)


@dataclass(frozen=True)
class OpenLoop:
    """Actions fixed in advance, one row per step."""

    actions: Array

    def act(self, step: int, states: Array) -> Array:
        return np.tile(self.actions[step % len(self.actions)], (len(states), 1))


def best_arm(payoff: Function, low: Array, high: Array) -> OpenLoop:
    return OpenLoop(maximise(payoff, low, high, candidates=512 * len(low), starts=4)[0][None])


def random_play(low: Array, high: Array, *, steps: int, rng: np.random.Generator) -> OpenLoop:
    """Actions that are correlated in time, which reach much further than independent ones."""
    unit = coloured_noise(rng, (1, min(steps, 1000), len(low)), colour=1.0)[0].clip(-1, 1)
    return OpenLoop(low + (unit + 1) / 2 * (high - low))


def planner_for_learned_task(choice: str | Planner, task: Task, *, bounded: bool, device: str) -> Planner:
    if not isinstance(choice, str):
        return choice
    if choice == "grid" or (choice == "auto" and bounded and task.state_dim <= 3 and task.input_dim <= 4):
        return GridPlanner(device=device)
    return SamplingPlanner(device=device)
