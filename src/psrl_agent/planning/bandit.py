"""The planner of a bandit."""

from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.planners.search import maximise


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
