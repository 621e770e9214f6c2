"""How many points a grid needs. Each table is a trade of time against regret, with one row per dimension."""

import math
from typing import NamedTuple

import numpy as np

from gp_mdp_envs.checks import Box
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.planners.grid.layout import Resolution

FEWEST_STATE_POINTS = 25


class StateSizes(NamedTuple):
    spacing: float
    """In units of the noise, which blurs whatever is finer, or of a tenth of the finest lengthscale."""
    most: int
    """Per axis, which holds a grid to some tens of thousands of nodes."""
    upsampling: int


class Effort(NamedTuple):
    """The lattices are per axis, by the number of actions, for actions that span two lengthscales."""

    backup_points: dict[int, int]
    search_points: dict[int, int]
    search_zooms: int
    zoom_points: int


STATES = {1: StateSizes(0.5, 801, 8), 2: StateSizes(1.5, 101, 4), 3: StateSizes(1.5, 33, 3)}
MOST_BACKUP_POINTS = {1: 65, 2: 17, 3: 7}
MOST_SEARCH_POINTS = {1: 256, 2: 64, 3: 28}
# Smooth dynamics are cheap to evaluate, so one wide zoom does.
SMOOTH = Effort({1: 33, 2: 13, 3: 5}, {1: 65, 2: 21, 3: 9}, search_zooms=1, zoom_points=7)
# Rough ones cost far more per pair, and leave far more to learn than a lattice loses.
ROUGH = Effort({1: 33, 2: 9, 3: 5}, {1: 65, 2: 11, 3: 7}, search_zooms=2, zoom_points=5)
# Extra controls multiply every lattice, so each is coarser and the zooms make up for it.
STEERED = Effort({1: 9, 2: 7, 3: 3}, {1: 33, 2: 11, 3: 5}, search_zooms=3, zoom_points=3)
STEERED_SPACING = {1: 0.5, 2: 1.75, 3: 1.75}
EXTRA_CONTROL_POINTS = {1: 9, 2: 5, 3: 3}


def planning_resolution(mdp: MDP, box: Box, *, state_points: int | None, action_points: int | None) -> Resolution:
    """For an agent, which plans every episode. The two counts replace those that the scales ask for."""
    ds, da = mdp.task.state_dim, mdp.task.action_dim
    states, effort = STATES[ds], SMOOTH if mdp.scales.smoothness == math.inf else ROUGH
    # With no derivative, the best action need not be near the best of a lattice.
    if (is_jagged := mdp.scales.smoothness < 1) and ds == 1:
        effort = effort._replace(backup_points=effort.backup_points | {1: MOST_BACKUP_POINTS[1]})
    if mdp.extra_controls:
        states, effort = states._replace(spacing=STEERED_SPACING[ds]), STEERED
    action_points = action_points or action_points_for(mdp, effort.backup_points[da], most=MOST_BACKUP_POINTS[da])
    return Resolution(
        state_points=state_points or state_points_for(mdp, box, states),
        action_points=action_points,
        backup_zooms=0,
        search_points=max(action_points, action_points_for(mdp, effort.search_points[da], most=MOST_SEARCH_POINTS[da])),
        search_starts=1,
        search_zooms=effort.search_zooms,
        zoom_points=effort.zoom_points,
        upsampling=states.upsampling,
        extra_control_points=EXTRA_CONTROL_POINTS[ds],
        searches_densely=is_jagged and da == 1,
        settled=0.02,
    )


def state_points_for(mdp: MDP, box: Box, sizes: StateSizes) -> int:
    unit = np.minimum(mdp.task.noise_std, mdp.scales.lengthscales[: mdp.task.state_dim] / 10)
    cells = float(np.max((box[1] - box[0]) / (sizes.spacing * np.maximum(unit, 1e-200))))
    return min(max(2 * round(cells / 2) + 1, FEWEST_STATE_POINTS), sizes.most)


def action_points_for(mdp: MDP, usual: int, *, most: int) -> int:
    """`usual` points for actions that span two lengthscales, and more for those that span more."""
    spans = (mdp.task.action_high - mdp.task.action_low) / mdp.scales.lengthscales[mdp.task.state_dim :]
    return min(2 * math.ceil((usual - 1) * max(1.0, spans.max() / 2) / 2) + 1, max(most, usual))
