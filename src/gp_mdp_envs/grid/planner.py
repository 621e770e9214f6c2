"""The grid planner, and how it sizes its grid from the task."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.grid.extent import state_box
from gp_mdp_envs.grid.layout import Layout, Resolution, require_support
from gp_mdp_envs.grid.policy import GridPolicy
from gp_mdp_envs.task import MDP, Task


@dataclass(kw_only=True)
class GridPlanner:
    """Backward induction over a grid of states, for up to three state and three action dimensions.

    state_points, action_points: per axis; by default from the task's noise and lengthscales.
    radius: half the width of the grid; by default from the prior.
    lookahead: plan at most this many steps ahead; by default to the end of the episode.
    """

    state_points: int | None = None
    action_points: int | None = None
    radius: float | None = None
    lookahead: int | None = None
    device: str = "cpu"
    _layouts: dict[tuple[Task, int], Layout] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("state_points", "action_points", "lookahead"):
            if getattr(self, name) is not None:
                checks.integer(name, getattr(self, name), least=2)
        if self.radius is not None:
            checks.positive("radius", self.radius)

    def plan(self, mdp: MDP, rng: np.random.Generator | None = None) -> GridPolicy:
        key = mdp.task, mdp.extra_controls
        if key not in self._layouts:
            self._layouts = {key: self._layout(mdp)}
        return GridPolicy(mdp, self._layouts[key])

    def _layout(self, mdp: MDP) -> Layout:
        require_support(mdp)
        task = mdp.task
        if self.radius is None:
            box = state_box(mdp, deviations=3.5)
        else:
            box = np.full(task.state_dim, -self.radius), np.full(task.state_dim, self.radius)
        ds, da, optimistic = task.state_dim, task.action_dim, mdp.extra_controls > 0
        spacing = 0.5 if ds == 1 else 1.75 if optimistic else 1.5
        state_points = self.state_points or state_points_for(task, box, spacing, most=(401, 101, 33)[ds - 1])
        # A rough draw costs far more per pair, and leaves far more to learn than a lattice loses.
        smooth = task.prior.smoothness(task.input_dim) == np.inf
        usual = (9, 7, 3) if optimistic else (33, 13, 5) if smooth else (33, 9, 5)
        action_points = self.action_points or action_points_for(task, usual[da - 1], most=(65, 17, 7)[da - 1])
        search_points = (33, 11, 5) if optimistic else (65, 21, 9) if smooth else (65, 11, 7)
        resolution = Resolution(
            state_points=state_points,
            action_points=action_points,
            backup_zooms=0,
            search_points=max(action_points, action_points_for(task, search_points[da - 1], most=256 // da**2)),
            search_starts=1,
            search_zooms=3 if optimistic else 1 if smooth else 2,
            zoom_points=3 if optimistic else 7 if smooth else 5,
            upsampling=(8, 4, 3)[ds - 1],
            extra_control_points=(9, 5, 3)[ds - 1],
            settled=0.02,
        )
        steps = min(task.horizon, self.lookahead or task.horizon)
        return Layout(mdp, box, resolution, steps=steps, device=torch.device(self.device))


def state_points_for(task: Task, box: tuple[Array, Array], spacing: float, *, most: int) -> int:
    """Points per axis for a spacing given in units of the noise, or of a tenth of the finest lengthscale."""
    unit = np.minimum(task.noise_std, _finest_lengthscales(task)[: task.state_dim] / 10)
    cells = float(np.max((box[1] - box[0]) / (spacing * unit)))
    return min(max(2 * round(cells / 2) + 1, 25), most)


def action_points_for(task: Task, usual: int, *, most: int) -> int:
    """`usual` points for actions that span two lengthscales, and more for those that span more."""
    spans = (task.action_high - task.action_low) / _finest_lengthscales(task)[task.state_dim :]
    return min(2 * math.ceil((usual - 1) * max(1.0, spans.max() / 2) / 2) + 1, max(most, usual))


def _finest_lengthscales(task: Task) -> Array:
    terms = [term for term in task.prior.terms(task.input_dim) if term.stationary]
    return np.min([np.full(task.input_dim, np.inf), *(t.lengthscales(task.input_dim) for t in terms)], axis=0)
