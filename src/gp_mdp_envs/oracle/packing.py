"""A grid solution as plain arrays, from which it is made again without solving."""

import dataclasses
import json
from collections.abc import Mapping

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.process import MDP, Embedded
from gp_mdp_envs.oracle.on_grid import restored_policy
from gp_mdp_envs.oracle.solutions import EmbeddedSolution, FactoredSolution, GridSolution, Solution
from gp_mdp_envs.oracle.solving import blocks_of
from gp_mdp_envs.planners.extent import sized
from gp_mdp_envs.planners.grid.layout import Layout, Resolution


def as_arrays(solution: Solution) -> dict[str, Array] | None:
    """Of a solve at the default resolution. None unless it is made of grids."""
    if isinstance(solution, EmbeddedSolution):
        return as_arrays(solution.latent)
    grids = solution.blocks if isinstance(solution, FactoredSolution) else [solution]
    arrays = {}
    for block, grid in enumerate(grids):
        if not isinstance(grid, GridSolution):
            return None
        layout = grid.policy.layout
        facts = {"value": grid.value, "error": grid.error, "doubt": grid.doubt}
        arrays[f"facts-{block}"] = np.array(json.dumps(facts))
        arrays[f"resolution-{block}"] = np.array(json.dumps(dataclasses.asdict(layout.resolution), default=bool))
        arrays[f"box-{block}"] = np.array(layout.grid.box)
        arrays[f"values-{block}"] = grid.policy.values.numpy()
        if layout.reward_detail is not None:
            arrays[f"reward-detail-{block}"] = layout.reward_detail.numpy()
    return arrays


def from_arrays(mdp: MDP, arrays: Mapping[str, Array]) -> Solution:
    if isinstance(mdp, Embedded):
        return EmbeddedSolution(mdp, from_arrays(mdp.latent, arrays))
    if (blocks := blocks_of(mdp)) is None:
        return _grid_solution(mdp, arrays, 0)
    return FactoredSolution(mdp, [_grid_solution(each, arrays, block) for block, each in enumerate(blocks)])


def _grid_solution(mdp: MDP, arrays: Mapping[str, Array], block: int) -> GridSolution:
    mdp, (low, high) = sized(mdp), arrays[f"box-{block}"]
    resolution = Resolution(**json.loads(arrays[f"resolution-{block}"].item()))
    layout = Layout(mdp, (low, high), resolution, steps=mdp.task.horizon, device=torch.device("cpu"))
    if (detail := arrays.get(f"reward-detail-{block}")) is not None:
        layout.reward_detail = torch.from_numpy(detail)
    policy = restored_policy(mdp, layout, torch.from_numpy(arrays[f"values-{block}"]))
    return GridSolution(policy, **json.loads(arrays[f"facts-{block}"].item()))
