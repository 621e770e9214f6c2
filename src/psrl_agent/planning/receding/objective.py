"""What makes a plan good, and what makes it allowed."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.process import MDP

DISCOUNT = 0.9  # a model that has seen a few trials says little about later steps
SMOOTHNESS = 0.05  # the cost of moving an action by half its range, as a share of the rewards' range
WHIRL = 0.2  # the same for each radian past a quarter turn in one step, where steps are too long to steer by
CAUTION = 2.0  # times the draws' spread. They take the fitted kernel for certain, which few trials do not warrant
VENTURE = 0.1  # a step's advance past the data, towards a limit: a share of the way left, or of the data's range
TRESPASS = 3.0  # what a step pays for each scale that it goes further, in the rewards' range
REST = 10.0  # half of what a last step earns is lost if it moves the state by 1 / √REST of its scale


class Limit(NamedTuple):
    """sign · state[coordinate] may not exceed sign · value."""

    coordinate: int
    sign: int
    value: float


@dataclass(frozen=True, eq=False)
class Objective:
    """Actions are in units in which each spans [−1, 1]. Time is the first axis of every array."""

    mdp: MDP
    scales: Array
    """How far each state coordinate ranges."""
    observed: int
    """The state's first coordinates, which are the present observation."""
    wraps: Array
    """Whether a coordinate is an angle that may jump by a turn."""
    angles: tuple[int, ...]
    reward_range: tuple[float, float]
    limits: tuple[Limit, ...]
    risk: float

    @functools.cached_property
    def _middle_and_half(self) -> Array:
        low, high = self.mdp.task.action_low, self.mdp.task.action_high
        return np.array([high + low, high - low], dtype=np.float32) / 2

    @property
    def change_cost(self) -> float:
        return SMOOTHNESS * (self.reward_range[1] - self.reward_range[0])

    def actions(self, units: Array) -> Array:
        return self._middle_and_half[0] + self._middle_and_half[1] * units

    def units(self, actions: Array) -> Array:
        middle, half = self._middle_and_half
        return ((actions - middle) / np.where(half > 0, half, 1)).astype(np.float32)

    def gap(self, states: Array, others: Array) -> Array:
        """states − others, the short way round."""
        gap = states - others
        return np.where(self.wraps, (gap + math.pi) % math.tau - math.pi, gap) if self.wraps.any() else gap

    def rewards(self, states: Array, units: Array) -> Array:
        x = torch.from_numpy(np.concatenate([states, self.actions(units)], -1))
        return self.mdp.reward.evaluate(x.flatten(0, -2)).numpy().reshape(x.shape[:-1])

    def unrest(self, states: Array, rewards: Array) -> tuple[Array, Array]:
        """For each move: its size in scales [steps, ..., observed], and the reward at stake on it [steps, ...].

        A short plan cannot tell passing through a good state from staying there, so its later steps are paid in full
        only at rest. Where nothing is earned nothing is at stake, and standing still gains nothing.
        """
        moves = (self.gap(states[1:], states[:-1]) / self.scales)[..., : self.observed] / math.sqrt(self.observed)
        lateness = np.square(np.arange(1, len(states)) / (len(states) - 1))
        return moves, (np.maximum(0, rewards[1:] - self.reward_range[0]).T * lateness).T

    def scores(self, states: Array, units: Array, continuations: list[torch.Tensor], previous: Array | None) -> Array:
        """Of states [steps + 1, ..., ds] and actions [steps, ..., da], after the action `previous` -> [...]."""
        rewards = self.rewards(states, np.concatenate([units, units[-1:]]))
        moves, stakes = self.unrest(states, rewards)
        rewards[1:] -= stakes * (1 - 1 / (1 + REST * np.square(moves).sum(-1)))
        rewards[:-1] -= self.change_cost * np.square(changes(units, previous)).sum(-1)
        if self.angles:
            turns = np.abs(moves[..., self.angles]) * math.sqrt(self.observed)
            rewards[1:] -= WHIRL * np.ptp(self.reward_range) * np.maximum(0, turns - math.pi / 2).sum(-1)
        discounted = (rewards.T * DISCOUNT ** np.arange(len(rewards))).T
        return self.mdp.total(torch.from_numpy(np.ascontiguousarray(discounted)), continuations).numpy()

    def overshoots(self, states: Array) -> Array:
        """[..., ds] -> [..., limits]: how far past each limit, in scales."""
        columns, signs, values = np.array(self.limits, dtype=float).reshape(-1, 3).T
        return signs * (states[..., columns.astype(int)] - values) / self.scales[columns.astype(int)]

    def unexplored(self, seen: Array, steps: int) -> Array:
        """[n, ds] -> [steps, 1, limits]: the stretch before each limit, in scales, too far past these states.

        What is dangerous often grows steeply, and a model that has not been there does not expect it.
        """
        overshoots = self.overshoots(seen)
        left = -overshoots.max(0)
        advance = VENTURE * np.maximum(left, np.ptp(overshoots, axis=0))
        return np.maximum(0, left - advance * np.arange(1, steps + 1)[:, None, None])

    def trespass(self, states: Array, unexplored: Array) -> Array:
        """[steps, plans, ds] -> [plans]."""
        depths = np.maximum(0, self.overshoots(states) + unexplored).sum(2)
        return np.asarray(TRESPASS * np.ptp(self.reward_range) * DISCOUNT ** np.arange(1, len(states) + 1) @ depths)

    def dangers(self, nominal: Array, draws: Array) -> tuple[Array, Array]:
        """From states [steps, plans, ds] on the mean and [steps, draws, plans, ds] on posterior draws with noise:
        by how much each plan is too risky, and margins [steps, plans, limits] with which it would about do.

        A step's chance of crossing is Student's t from the draws. A plan's is at most the sum over steps and limits.
        """
        count, centre, each = draws.shape[1], self.overshoots(nominal), self.overshoots(draws)
        mean, std = np.maximum(centre, each.mean(1)), CAUTION * each.std(1, ddof=1) * math.sqrt(1 + 1 / count) + 1e-9
        chance = special.stdtr(count - 1, mean / std).sum((0, 2))
        margins = mean - centre - special.stdtrit(count - 1, self.risk / (4 * len(self.limits))) * std
        depth = np.maximum(0, centre + margins).sum((0, 2))
        return np.where(chance > self.risk, depth + chance, 0.0), margins


def changes(units: Array, previous: Array | None) -> Array:
    return np.diff(units, axis=0, prepend=units[:1] if previous is None else np.broadcast_to(previous, units[:1].shape))
