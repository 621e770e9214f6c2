"""The grid planner."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np
import torch

from gp_mdp_envs import checks
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import WithBonus
from gp_mdp_envs.mdp.scales import Scales
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.grid.layout import Layout, planning_resolution, require_support
from gp_mdp_envs.planners.grid.policy import GridPolicy


@dataclass(kw_only=True)
class GridPlanner:
    """Backward induction over a grid of states, for up to three state and three action dimensions.

    Args:
        state_points: Per axis; by default from the noise and the MDP's scales.
        action_points: Likewise.
        radius: Half the width of the grid, in the states' units; by default the grid is the scales' box.
        lookahead: The most steps to plan ahead; by default to the end of the episode.
        device: "cpu" or "cuda".
    """

    state_points: int | None = None
    action_points: int | None = None
    radius: float | None = None
    lookahead: int | None = None
    device: str = "cpu"
    _layouts: dict[tuple[Task, Scales, int], Layout] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        for name in ("state_points", "action_points", "lookahead"):
            if getattr(self, name) is not None:
                checks.integer(name, getattr(self, name), least=2)
        if self.radius is not None:
            checks.positive("radius", self.radius)

    def plan(self, mdp: MDP, rng: np.random.Generator | None = None) -> GridPolicy:
        task = cast(Task, mdp.reward.plain_task) if isinstance(mdp.reward, WithBonus) else mdp.task
        key = task, mdp.scales, mdp.extra_controls
        if key not in self._layouts:
            self._layouts = {key: self.layout_for(MDP(task, mdp.dynamics, mdp.scales))}
        return GridPolicy(mdp, self._layouts[key])

    def layout_for(self, mdp: MDP) -> Layout:
        require_support(mdp)
        task, box = mdp.task, mdp.scales.box
        if self.radius is not None:
            box = np.full(task.state_dim, -self.radius), np.full(task.state_dim, self.radius)
        if box is None or task.noise_std is None:
            raise ValueError("a grid needs the task's noise_std, and its prior, its state_bounds or radius=")
        resolution = planning_resolution(mdp, box, state_points=self.state_points, action_points=self.action_points)
        steps = min(task.horizon, self.lookahead or task.horizon)
        return Layout(mdp, box, resolution, steps=steps, device=torch.device(self.device))
