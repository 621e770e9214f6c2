"""The search for one step's plan: wide on the posterior mean, then narrow on several draws at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.planners.icem import coloured_noise
from psrl_agent.planning.receding.feedback import improvements
from psrl_agent.planning.receding.objective import Objective

WIDE, KEPT, ROUNDS = 192, 3, 3  # plans tried on the mean, those that are refined, and how often
# A kept plan's variants: as it is, with new gains, with shares of the LQR step, and with noise from tiny to large.
STEP_SHARES = np.array([0, 0, 1, 0.5, 0.25, 0.1, 0, 0, 0, 0, 0, 0], dtype=np.float32)
NOISE_SIZES = np.r_[np.zeros(6), np.geomspace(0.03, 0.4, 6)].astype(np.float32)
COLOUR, DAMPING = 1.5, 0.005
REACH = 30  # scales from the start. A model that runs away is held there, so that users' functions see sane states


class Plans(NamedTuple):
    """At step t, plan i plays units[t, i] + gains[t, i] · (state − states[t, i])."""

    states: Array
    units: Array
    gains: Array
    margins: Array

    def take(self, chosen: Sequence[int] | Array) -> "Plans":
        return Plans(*(part[:, chosen] for part in self))

    def later(self) -> "Plans":
        return Plans(*(np.concatenate([part[1:], part[-1:]]) for part in self))


@dataclass(frozen=True)
class Search:
    objective: Objective
    mean: MDP
    members: MDP
    """Side by side: the mean, the functions that plans are scored on, and the draws that limits are judged on."""
    scored: int
    normals: Array
    """[steps, members, ds], the same for all plans, so that luck does not decide between them."""
    start: Array
    previous: Array | None
    largest_change: Array | None
    unexplored: Array
    first: Array | None
    """An action that all plans must begin with."""

    def best(self, last: Plans, rng: np.random.Generator) -> tuple[Plans, bool]:
        """One plan, and whether it keeps to the limits. If none does, it has the least overshoot, summed over steps."""
        kept = self._widely(last, rng)
        for _ in range(ROUNDS):
            kept, scores, dangers = self._refined(kept, rng)
        winner = _ranked(scores, dangers)[0]
        return kept.take([winner]), bool(dangers[winner] == 0)

    def _widely(self, last: Plans, rng: np.random.Generator) -> Plans:
        """The last plan, the best of its variants, and the best fresh ones."""
        near, noise, plans = WIDE // 3, self._noise(WIDE, rng), last.take([0] * WIDE)
        plans.units[:, 1:near] += np.geomspace(0.03, 1, near - 1, dtype=np.float32)[:, None] * noise[:, 1:near]
        plans.units[:, near:] = 0.9 * noise[:, near:]
        plans.gains[:, near:] = plans.gains[:, 1::2] = 0  # feedback would pull them back
        plans, states, scores = self._played(self.mean, plans, self.normals[:, :1])
        dangers = np.maximum(0, self.objective.overshoots(states[1:, 0]) + plans.margins).sum((0, 2))
        order = _ranked(scores[0], dangers)
        return plans.take([0, order[(order > 0) & (order < near)][0], *order[order >= near][: KEPT - 2]])

    def _refined(self, kept: Plans, rng: np.random.Generator) -> tuple[Plans, Array, Array]:
        damping, variants = DAMPING * np.exp(rng.standard_normal(KEPT)), len(STEP_SHARES)
        steps, gains = improvements(
            self.objective,
            self.mean.dynamics,
            kept.states,
            kept.units,
            kept.margins,
            previous=self.previous,
            damping=damping,
        )
        parents = np.repeat(np.arange(KEPT), variants)
        plans = kept._replace(gains=gains).take(parents)
        plans.gains[:, ::variants] = kept.gains
        plans.units[:] += np.tile(STEP_SHARES, KEPT)[:, None] * steps[:, parents]
        plans.units[:] += np.tile(NOISE_SIZES, KEPT)[:, None] * self._noise(len(parents), rng)
        plans, states, each = self._played(self.members, plans, self.normals)
        scores, dangers = each[: 1 + self.scored].mean(0), np.zeros(len(parents))
        if self.objective.limits:
            dangers, margins = self.objective.dangers(states[1:, 0], states[1:, 1 + self.scored :])
            plans.margins[:] = np.maximum(margins, self.unexplored)
            scores -= self.objective.trespass(states[1:, 0], self.unexplored)
        order = _ranked(scores, dangers)
        chosen = [order[parents[order] == parent][0] for parent in range(KEPT)]
        return plans.take(chosen), scores[chosen], dangers[chosen]

    def _played(self, mdp: MDP, plans: Plans, normals: Array) -> tuple[Plans, Array, Array]:
        """The plans as they turn out on the first member, and all members' states [H + 1, m, n, ds] and scores."""
        objective, shape = self.objective, (normals.shape[1], plans.units.shape[1])
        states = np.empty((len(plans.states), *shape, len(self.start)), dtype=np.float32)
        units = np.empty((len(plans.units), *shape, plans.units.shape[-1]), dtype=np.float32)
        states[0], continuations = self.start, []
        low, high = self._reach()
        for t in range(len(units)):
            wanted = plans.units[t] + np.einsum(
                "nad,mnd->mna", plans.gains[t], objective.gap(states[t], plans.states[t])
            )
            if t == 0 and self.first is not None:
                wanted[:] = self.first
            if self.largest_change is not None and (before := units[t - 1] if t else self.previous) is not None:
                wanted = wanted.clip(before - self.largest_change, before + self.largest_change)
            units[t] = wanted.clip(-1, 1)
            actions = mdp.allowed(torch.from_numpy(objective.actions(units[t])))
            if mdp.task.discrete:
                units[t] = objective.units(actions.numpy())
            reached, goes_on = mdp.step(torch.from_numpy(states[t]), actions, torch.from_numpy(normals[t, :, None]))
            states[t + 1] = reached.numpy().clip(low, high)
            continuations.append(goes_on)
        if np.isnan(states).any():
            raise ValueError("the dynamics returned NaN in the planner's rollouts")
        scores = objective.scores(states, units, continuations, self.previous)
        return plans._replace(states=states[:, 0], units=units[:, 0]), states, scores

    def _reach(self) -> tuple[Array, Array]:
        room = REACH * self.objective.scales
        for i, _, value in self.objective.limits:  # or a plan could never be seen to cross
            room[i] = max(room[i], 2 * abs(value - self.start[i]))
        return self.start - room, self.start + room

    def _noise(self, count: int, rng: np.random.Generator) -> Array:
        shape = count, len(self.normals), self.mean.task.action_dim
        return coloured_noise(rng, shape, COLOUR).swapaxes(0, 1).astype(np.float32)


def _ranked(scores: Array, dangers: Array) -> Array:
    return np.lexsort((-scores, dangers))
