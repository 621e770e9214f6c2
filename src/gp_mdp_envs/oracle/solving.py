"""Optimal values of the true MDP, with an estimate of their error."""

import math
import warnings

import gymnasium as gym
import numpy as np
import torch

from gp_mdp_envs import checks
from gp_mdp_envs.envs.layers import core_of, layers, truth_of
from gp_mdp_envs.envs.mdp_env import require_playable
from gp_mdp_envs.functions.blocks import Blockwise
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.process import MDP, Embedded
from gp_mdp_envs.mdp.rewards import NOT_REPEATABLE
from gp_mdp_envs.oracle.on_grid import solve_on_grid
from gp_mdp_envs.oracle.solutions import (
    BanditSolution,
    EmbeddedSolution,
    FactoredSolution,
    ReferenceSolution,
    Solution,
    probe_inputs,
)
from gp_mdp_envs.planners.extent import sized
from gp_mdp_envs.planners.grid.layout import grid_supports
from gp_mdp_envs.planners.search import maximise
from gp_mdp_envs.planners.value.planner import ValuePlanner
from gp_mdp_envs.planners.value.policy import Deeper
from gp_mdp_envs.seeding import Stream, generator

# A bandit's first candidates are to lie this many lengthscales apart, which puts some on the slopes of every peak.
ARM_SPACING, FEWEST_ARMS, MOST_ARMS = 0.25, 2**15, 2**19
_CHANGE_REWARDS = gym.RewardWrapper, gym.vector.VectorRewardWrapper
_CHANGE_RETURNS = "NormalizeReward", "RepeatAction", "MaxAndSkipObservation"  # by name, as older Gymnasium lacks some


def solve(env: MDP | gym.Env | gym.vector.VectorEnv, *, resolution: float = 1.0) -> Solution:
    """The best achievable values.

    Args:
        env: An `MDP`, or one of this package's environments, which keeps the result.
        resolution: Multiplies the grid's points per axis, or the search's budget where there is no grid.
    """
    resolution = checks.positive("resolution", resolution)
    if isinstance(env, MDP):
        require_playable(env)
        solution = _solve(env, resolution)
        solution.warn_of_doubt()
        return solution
    core, mdp = core_of(env), truth_of(env)
    if core is None or mdp is None:
        raise TypeError(f"env must be an MDP or a gp_mdp_envs environment such as GPMDP-v0, got {env!r}")
    for layer in layers(env):
        if isinstance(layer, _CHANGE_REWARDS) or type(layer).__name__ in _CHANGE_RETURNS:
            warnings.warn(
                f"{type(layer).__name__} changes returns; these values are of the unwrapped MDP", stacklevel=2
            )
    key = resolution, mdp.task.horizon
    kept = core._solutions.get(key)
    solution = kept if isinstance(kept, Solution) else _solve(mdp, resolution)
    core._solutions[key] = solution
    solution.warn_of_doubt()
    return solution


def _solve(mdp: MDP, resolution: float) -> Solution:
    if mdp.task.is_bandit:
        return _solve_bandit(mdp, resolution)
    if isinstance(mdp, Embedded):
        return EmbeddedSolution(mdp, _solve(mdp.latent, resolution))
    if blocks := blocks_of(mdp):
        return FactoredSolution(mdp, [_solve(block, resolution) for block in blocks])
    mdp = sized(mdp)
    _require_repeatable(mdp, probe_inputs(mdp, mdp.scales.box))
    if not grid_supports(mdp):
        return _play_reference(mdp, resolution)
    solution = solve_on_grid(mdp, resolution)
    _require_repeatable(mdp, probe_inputs(mdp, solution.box))
    return solution


def blocks_of(mdp: MDP) -> list[MDP] | None:
    """The independent MDPs that it is made of, if it is."""
    task = mdp.task
    if isinstance(mdp.dynamics, Blockwise) and task.prior and task.of_block.reward and not task.state_bounds:
        return [MDP(task.of_block, part) for part in mdp.dynamics.parts]
    return None


def _require_repeatable(mdp: MDP, x: torch.Tensor) -> None:
    if not mdp.reward.is_repeatable(x):
        raise ValueError(NOT_REPEATABLE)


def _play_reference(mdp: MDP, resolution: float, episodes: int = 32) -> Solution:
    rng, dim = generator(0, Stream.ORACLE), mdp.task.state_dim
    samples, waves = min(max(800, 200 * dim), 3200), min(max(256, 96 * dim), 768)
    policy = Deeper(ValuePlanner(samples=max(64, round(resolution * samples)), waves=waves).plan(mdp, rng))
    returns = rollout.returns(mdp, policy, rollout.start_states(mdp, episodes, rng), rng)
    error = 2 * returns.std(ddof=1) / math.sqrt(episodes)
    return ReferenceSolution(mdp, policy, value=float(returns.mean()), error=float(error))


def _solve_bandit(mdp: MDP, resolution: float) -> Solution:
    (low, high), rough = mdp.control_box, mdp.scales.smoothness < 1
    needed = float(np.prod(np.maximum(1, (high - low) / (ARM_SPACING * mdp.scales.lengthscales))))
    arms = resolution * min(
        max(needed * (16 if rough else 1), FEWEST_ARMS), MOST_ARMS if len(low) <= 3 else FEWEST_ARMS
    )
    (best, value), (other, other_value) = (
        maximise(mdp.dynamics, low, high, candidates=count, starts=32, precision=1e-6)
        for count in (max(128, round(arms)), max(32, round(arms / 4)))
    )
    error = 2 * abs(value - other_value) + 1e-6
    best, value = (best, value) if value >= other_value else (other, other_value)
    solution = BanditSolution(mdp, best, value=value, error=error)
    if len(low) <= 3 and needed > 8 * arms:
        solution.doubt = "the reward has more peaks than its search can try"
    solution.exact = len(low) <= 3 and not solution.doubt  # beyond, a search can miss the highest peak altogether
    return solution
