"""Policies that ignore the state."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.icem import coloured_noise
from gp_mdp_envs.planners.search import maximise


@dataclass(frozen=True)
class OpenLoop:
    """Actions fixed in advance, one row per step."""

    actions: Array
    endless = True

    def act(self, step: int, states: Array) -> Array:
        return np.tile(self.actions[step % len(self.actions)], (len(states), 1))


class BestArm:
    """The planner of a bandit, whose function is its reward."""

    def plan(self, mdp: MDP, rng: np.random.Generator) -> OpenLoop:
        low, high = mdp.control_box
        return OpenLoop(maximise(mdp.dynamics, low, high, candidates=256 * len(low), starts=4, precision=5e-4)[0][None])


def random_play(task: Task, rng: np.random.Generator) -> OpenLoop:
    """Actions that are correlated in time, which reach much further than independent ones."""
    low, high = task.action_low, task.action_high
    normals = coloured_noise(rng, (1, min(task.horizon, 1000), len(low)), colour=1.0)[0]
    if task.discrete:  # all values equally often
        return OpenLoop(np.minimum(high, low + np.floor(special.ndtr(normals) * (high - low + 1))))
    return OpenLoop(low + (normals.clip(-1, 1) + 1) / 2 * (high - low))
