"""Optimal values of the true MDP, with an estimate of their error."""

import math
from typing import Any

import numpy as np
import torch

from gp_mdp_envs import checks, rollout
from gp_mdp_envs.drawn import DrawnEnv
from gp_mdp_envs.grid.extent import state_box
from gp_mdp_envs.grid.layout import Layout, Resolution, grid_supports
from gp_mdp_envs.grid.planner import action_points_for, state_points_for
from gp_mdp_envs.grid.policy import GridPolicy
from gp_mdp_envs.sampling import SamplingPlanner
from gp_mdp_envs.search import maximise
from gp_mdp_envs.seeding import Stream, generator
from gp_mdp_envs.solutions import BanditSolution, GridSolution, ReferenceSolution, Solution
from gp_mdp_envs.task import MDP
from gp_mdp_envs.vector import GPMDPVectorEnv

COARSER = 0.6  # the resolution of the second solve, from which the error is estimated


def solve(env: Any, *, resolution: float = 1.0) -> Solution:
    """The best achievable values in one of this package's environments. The environment keeps the result.

    `resolution` multiplies the grid's points per axis, or the search's budget where there is no grid.
    """
    core = getattr(env, "unwrapped", env)
    if not isinstance(core, DrawnEnv | GPMDPVectorEnv):
        raise TypeError(f"env must be a gp_mdp_envs environment such as GPMDP-v0, got {env!r}")
    resolution = checks.positive("resolution", resolution)
    solutions = vars(core).setdefault("_solutions", {})
    if resolution not in solutions:
        mdp = core.mdp
        solver = _solve_bandit if mdp.task.is_bandit else _solve_on_grid if grid_supports(mdp) else _play_reference
        solutions[resolution] = solver(mdp, resolution)
    return solutions[resolution]


def _solve_on_grid(mdp: MDP, resolution: float) -> Solution:
    fine = _grid_policy(mdp, resolution, deviations=4.5)
    coarse = _grid_policy(mdp, COARSER * resolution, deviations=4.0)
    origin = np.zeros(mdp.task.state_dim)
    values, coarse_values = (
        np.array([policy.layout.grid.mean_around(v, origin) for v in policy.values]) for policy in (fine, coarse)
    )
    # The largest difference over all horizons, since at any one horizon errors can cancel by chance.
    difference = np.abs(values - coarse_values).max()
    # Errors shrink like spacing^order, so this much of the difference is still to come.
    order = min(1.0, mdp.task.prior.smoothness(mdp.task.input_dim))
    remaining = max(1.0, COARSER**order / (1 - COARSER**order))
    error = remaining * difference + 2 * _missed_by_backups(fine) + 1e-5 * np.abs(values).max()
    return GridSolution(fine, value=float(values[-1]), error=float(error))


def _grid_policy(mdp: MDP, resolution: float, *, deviations: float) -> GridPolicy:
    task = mdp.task
    ds, da, rough = task.state_dim, task.action_dim, task.prior.smoothness(task.input_dim) < 1

    def scaled(points: int) -> int:
        return max(3, 2 * round(resolution * (points - 1) / 2) + 1)

    box = state_box(mdp, deviations=deviations)
    state_points = state_points_for(task, box, (0.2, 0.8, 1.0)[ds - 1], most=(2001, 161, 45)[ds - 1])
    affordable = int((3e7 / state_points**ds) ** (1 / da))
    usual = ((513, 33, 11) if rough else (129, 25, 11))[da - 1]
    action_points = min(action_points_for(task, usual, most=affordable), affordable)
    settings = Resolution(
        state_points=scaled(state_points),
        action_points=scaled(action_points),
        backup_zooms=3,
        search_points=scaled(action_points),
        search_starts=3,
        search_zooms=2 if da < 3 else 4,
        zoom_points=(15, 5, 3)[da - 1],
        upsampling=(8, 6, 3)[ds - 1],
    )
    return GridPolicy(mdp, Layout(mdp, box, settings, steps=task.horizon, device=torch.device("cpu")))


def _missed_by_backups(policy: GridPolicy, episodes: int = 8) -> float:
    """How far a search on f itself is from the backups' interpolated one, summed along optimal episodes."""
    mdp, grid, rng = policy.mdp, policy.layout.grid, generator(0, Stream.ORACLE)
    total = 0.0
    for step, states, _ in rollout.play(mdp, policy, rollout.start_states(mdp, episodes, rng), rng):
        nodes = grid.nearest_(torch.tensor(states.T, dtype=torch.float32), fine=False)
        searched = policy.v(step, grid.states[nodes].numpy())
        total += abs(np.mean(searched - policy.values[mdp.task.horizon - step, nodes].numpy()))
    return total


def _play_reference(mdp: MDP, resolution: float, episodes: int = 16) -> Solution:
    rng = generator(0, Stream.ORACLE)
    planner = SamplingPlanner(population=max(32, round(256 * resolution)), elites=24)
    policy = planner.plan(mdp, rng)
    returns = rollout.returns(mdp, policy, rollout.start_states(mdp, episodes, rng), rng)
    error = 2 * returns.std(ddof=1) / math.sqrt(episodes)
    return ReferenceSolution(policy, value=float(returns.mean()), error=float(error))


def _solve_bandit(mdp: MDP, resolution: float) -> Solution:
    task, function = mdp.task, mdp.dynamics
    (best, value), (other, other_value) = (
        maximise(function, task.action_low, task.action_high, candidates=count, starts=32, precision=1e-6)
        for count in (max(128, round(2**15 * resolution)), max(32, round(2**13 * resolution)))
    )
    error = 2 * abs(value - other_value) + 1e-6
    best, value = (best, value) if value >= other_value else (other, other_value)
    solution = BanditSolution(task, function, best, value=value, error=error)
    solution.exact = task.action_dim <= 3  # beyond, a search can miss the highest peak altogether
    return solution
