"""Balancing tasks, which pay the same at every step until the episode ends.

There all short plans that survive score alike, so MPC drifts until it is too late. But any policy that never ends is
optimal, and a linear-quadratic regulator about an equilibrium often is one.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg, optimize

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.process import MDP

TRIAL_STEPS = 100


@dataclass(frozen=True)
class Regulator:
    """a = action − gain · (s − state), within the bounds, and rounded if actions are discrete."""

    state: Array
    action: Array
    gain: Array
    mdp: MDP

    def act(self, step: int, states: Array) -> Array:
        actions = (self.action - (states - self.state) @ self.gain.T).clip(*self.mdp.control_box)
        return self.mdp.allowed(torch.from_numpy(actions)).numpy()


def surviving_regulator(mdp: MDP, seen: Array, rng: np.random.Generator) -> Regulator | None:
    """About the equilibrium nearest the middle of the rows `seen`, if it survives from most of the nearest states."""
    ds, centre, ranges = mdp.task.state_dim, np.median(seen, 0), np.ptp(seen, axis=0)
    scale, identity = np.where(ranges > 0, ranges, 1.0), np.eye(len(centre))  # in these units all inputs cost the same

    def change(z: Array) -> Array:
        x = centre + scale * z
        return (_mean_next_state(mdp, x) - x[..., :ds]) / scale[:ds]

    def slopes(z: Array) -> Array:
        return (change(z + 0.02 * identity) - change(z - 0.02 * identity)).T / 0.04

    rest = optimize.least_squares(
        lambda z: np.r_[change(z), 0.01 * z], 0 * centre, jac=lambda z: np.r_[slopes(z), 0.01 * identity], max_nfev=20
    ).x
    (a, b), effort = np.split(slopes(rest) + identity[:ds], [ds], axis=1), identity[ds:, ds:]
    try:
        cost = linalg.solve_discrete_are(a, b, identity[:ds, :ds], effort)
    except (linalg.LinAlgError, ValueError):
        return None
    gain = np.linalg.solve(effort + b.T @ cost @ b, b.T @ cost @ a)
    state, action = np.split(centre + scale * rest, [ds])
    regulator = Regulator(state, action, scale[ds:, None] * gain / scale[:ds], mdp)
    distances = np.square((seen[:, :ds] - state) / (seen[:, :ds].std(0) + 1e-12)).sum(1)
    visited = [seen[np.argsort(distances)[: min(8, len(seen) // 4 + 1)], :ds]]
    for _ in range(min(TRIAL_STEPS, mdp.task.horizon)):
        visited.append(rollout.move(mdp, visited[-1], regulator.act(0, visited[-1]), rng))
    survival = mdp.continuation(torch.from_numpy(np.array(visited[1:]))) / mdp.task.discount
    return regulator if survival.prod(0).mean() >= 0.5 else None


def _mean_next_state(mdp: MDP, x: Array) -> Array:
    """Between two discrete actions, that of switching between them: the model has seen nothing there."""
    if not mdp.task.discrete:
        return mdp.dynamics(x)
    states, actions = np.split(x, [mdp.task.state_dim], axis=-1)
    below = np.floor(actions).clip(mdp.task.action_low, mdp.task.action_high - 1)
    first, second = (mdp.dynamics(np.concatenate([states, each], -1)) for each in (below, below + 1))
    return first + (actions - below) * (second - first)
