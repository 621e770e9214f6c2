"""Balancing tasks, which pay the same at every step until the episode ends.

There every short plan that survives scores the same, so a sampling planner drifts until it is too late. But any
policy that never ends is optimal, and a linear-quadratic regulator about an equilibrium often is one.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg, optimize

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.planning import Planner, Policy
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


@dataclass(frozen=True)
class RegulatorFirst:
    """A regulator, if the task is to balance and the regulator survives in the MDP; any other task goes on."""

    inputs: Array
    otherwise: Planner

    def plan(self, mdp: MDP, rng: np.random.Generator) -> Policy:
        if mdp.task.terminal is not None and not mdp.extra_controls and self._pays_for_survival(mdp):
            regulator = self._regulator(mdp)
            if regulator is not None and self._survives(mdp, regulator, rng):
                return regulator
        return self.otherwise.plan(mdp, rng)

    def _pays_for_survival(self, mdp: MDP) -> bool:
        rewards = mdp.reward.evaluate(torch.from_numpy(self.inputs[-1000:]))
        # Quantiles, as learned termination can mistake a few safe states for terminal ones.
        low, high = np.quantile(rewards.numpy(), [0.05, 0.95])
        return bool(low > 0 and high - low < 1e-3 * high)

    def _regulator(self, mdp: MDP) -> Regulator | None:
        ds = mdp.task.state_dim
        centre, ranges = np.median(self.inputs, 0), np.ptp(self.inputs, axis=0)
        scale = np.where(ranges > 0, ranges, 1.0)  # the unit of each input, in which all cost the same

        def change(z: Array) -> Array:
            x = centre + scale * z
            return (_mean_next_state(mdp, x) - x[..., :ds]) / scale[:ds]

        def slopes(z: Array) -> Array:
            nudges = 0.02 * np.eye(len(z))
            return (change(z + nudges) - change(z - nudges)).T / 0.04

        # The equilibrium nearest the middle of the data.
        pull = 0.01 * np.eye(len(centre))
        rest = optimize.least_squares(
            lambda z: np.concatenate([change(z), pull @ z]),
            np.zeros(len(centre)),
            jac=lambda z: np.vstack([slopes(z), pull]),
            max_nfev=20,
        ).x
        a, b = np.split(slopes(rest) + np.eye(ds, len(rest)), [ds], axis=1)
        effort = np.eye(b.shape[1])
        try:
            cost = linalg.solve_discrete_are(a, b, np.eye(ds), effort)
        except (linalg.LinAlgError, ValueError):
            return None
        gain = np.linalg.solve(effort + b.T @ cost @ b, b.T @ cost @ a)
        state, action = np.split(centre + scale * rest, [ds])
        return Regulator(state, action, scale[ds:, None] * gain / scale[:ds], mdp)

    def _survives(self, mdp: MDP, regulator: Regulator, rng: np.random.Generator) -> bool:
        """From most of the seen states that are nearest its equilibrium. Those far from it were falling already."""
        seen = self.inputs[:, : mdp.task.state_dim]
        distances = np.square((seen - regulator.state) / (seen.std(0) + 1e-12)).sum(1)
        states = seen[np.argsort(distances)[: min(8, len(seen) // 4 + 1)]]
        visited = []
        for _ in range(min(TRIAL_STEPS, mdp.task.horizon)):
            states = rollout.move(mdp, states, regulator.act(0, states), rng)
            visited.append(states)
        survival = mdp.continuation(torch.from_numpy(np.array(visited))) / mdp.task.discount
        return float(survival.prod(0).mean()) >= 0.5


def _mean_next_state(mdp: MDP, x: Array) -> Array:
    """Between two discrete actions, that of switching between them: the model has seen nothing there."""
    if not mdp.task.discrete:
        return mdp.dynamics(x)
    states, actions = np.split(x, [mdp.task.state_dim], axis=-1)
    below = np.floor(actions).clip(mdp.task.action_low, mdp.task.action_high - 1)
    first, second = (mdp.dynamics(np.concatenate([states, each], -1)) for each in (below, below + 1))
    return first + (actions - below) * (second - first)
