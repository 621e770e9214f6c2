"""What makes a plan good. Time is the first axis of x = (state, action)."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.process import MDP

NUDGES = np.array([0.05, 0.01, 0.3])  # in scales: for the reward's curvature, its slope, and its width
TRUST = 2.0  # scales, the most over which a slope of the reward is taken to hold
MOST_CROSS_TERMS = 12  # of the reward's inputs; with more, only its curvature along each is found


@dataclass(frozen=True, eq=False, kw_only=True)
class Conditions:
    """What the MPC is told of the plant, beside the MDP."""

    scales: Array
    """How far each state coordinate ranges."""
    wraps: Array
    """Whether it is an angle that may jump by a turn."""
    angles: list[int]
    moving: Array
    """The coordinates that do not come from outside."""
    observed: Array
    """Those of them that are the present observation."""
    outside: list[int]
    """The present ones that do, in the order of a preview's columns."""
    read: Array
    """The columns of x that the reward depends on."""
    reward_range: tuple[float, float]
    move_costs: Array
    """Of a squared change of each action."""
    settles_moves: bool
    """Whether those rise once the plant has settled."""
    rate_limits: Array


@dataclass(frozen=True, eq=False)
class Objective:
    """Σ γᵗ [rₜ − move_costs · (aₜ − aₜ₋₁)²], with a terminal value.

    Each radian past a quarter turn that an angle moves in a step costs `whirl` times the rewards' range.

    A short plan cannot tell passing through a good state from staying there. So what a late step earns above the usual
    lowest reward counts by 1 / (1 + rest · speed²), with the speed in scales per step, and in full only at rest.
    """

    mdp: MDP
    conditions: Conditions
    discount: float
    rest: float
    whirl: float

    @functools.cached_property
    def scales(self) -> Array:
        """Of x."""
        half = np.ptp(self.mdp.control_box, axis=0) / 2
        return np.concatenate([self.conditions.scales, np.where(half > 0, half, 1)])

    def gap(self, states: Array, others: Array) -> Array:
        """states − others, the short way round."""
        gap, wraps = states - others, self.conditions.wraps
        if wraps.any():
            gap[..., wraps] = (gap[..., wraps] + math.pi) % math.tau - math.pi
        return gap

    def scores(self, x: Array, previous: Array) -> Array:
        """[steps + 1, ..., inputs] -> [...], after the action `previous`, which is NaN if it is not known."""
        rewards, states = self.rewards(x), x[..., : self.mdp.task.state_dim]
        speeds, stakes = self._speeds(x, rewards)
        rewards[1:] -= stakes * (1 - 1 / (1 + np.einsum("...i,...i", speeds, speeds)))
        if self.whirl and self.conditions.angles:
            turns = np.abs(self.gap(states[1:], states[:-1])[..., self.conditions.angles])
            cost = self.whirl * np.ptp(self.conditions.reward_range)
            rewards[1:] -= cost * np.maximum(0, turns - math.pi / 2).sum(-1)
        if self.mdp.task.terminal:  # a terminal state pays once
            rewards[2:] *= self.mdp.continuation(torch.from_numpy(states[1:-1])).numpy().cumprod(0)
        moves = self._moves(x, previous)
        rewards -= np.einsum("...i,...i", moves, moves)
        return np.einsum("t,t...", self.discount ** np.arange(len(x)), rewards)

    def expansion(self, x: Array, previous: Array, slopes: Array) -> tuple[Array, Array]:
        """Along plans x, each step's slope and negated curvature in z = (state, previous action, action).

        They are in scales, and relative to the largest slope. `slopes` are the model's. Moves and speeds are
        the residuals that `scores` squares, with their Gauss–Newton curvature. Whirling is left to the sampling.
        """
        ds, dx, read = self.mdp.task.state_dim, x.shape[-1], self.conditions.read
        roots = np.sqrt(self.conditions.move_costs)[:, None] * np.eye(self.mdp.task.action_dim, dx - ds)
        roots *= self.scales[ds:]
        of_moves = np.column_stack([np.zeros((len(roots), ds)), -roots, roots])
        g, G = -2 * self._moves(x, previous) @ of_moves, np.tile(2 * of_moves.T @ of_moves, (*x.shape[:2], 1, 1))
        in_z, (rewards, slope, curvature) = read + (dx - ds) * (read >= ds), self._reward_expansion(x)
        g[..., in_z] += slope
        G[:, :, in_z[:, None], in_z] += curvature
        unit = np.abs(g).max((0, 2)) + 0.1 * np.abs(curvature).max((0, 2, 3), initial=0) + 1e-30
        (speeds, stakes), observed = self._speeds(x, rewards), self.conditions.observed
        weights = (2 * self.discount * stakes / np.square(1 + np.square(speeds).sum(-1)))[..., None, None]
        of_speeds = np.zeros((*speeds.shape, 2 * dx - ds))
        of_speeds[..., np.r_[:ds, dx : 2 * dx - ds]] = (slopes[:, :, observed] - np.eye(ds, dx)[observed]) * self._pace
        g[:-1] -= (weights * of_speeds.mT @ speeds[..., None])[..., 0]
        G[:-1] += weights * of_speeds.mT @ of_speeds
        return g / unit[:, None], np.divide(G, unit[:, None, None], out=G)

    def rewards(self, x: Array) -> Array:
        rows = x.reshape(-1, x.shape[-1])[:, : self.mdp.task.input_dim]
        return self.mdp.reward.evaluate(torch.from_numpy(rows)).numpy().reshape(x.shape[:-1])

    def _moves(self, x: Array, previous: Array) -> Array:
        """Changes of action, times the roots of their costs."""
        task, roots = self.mdp.task, np.sqrt(self.conditions.move_costs)
        actions, before = x[..., task.state_dim : task.input_dim] * roots, previous[: task.action_dim]
        actions[1:] -= actions[:-1].copy()
        actions[0] = 0 if math.isnan(before[0]) else actions[0] - before * roots
        return actions

    @property
    def _pace(self) -> float:
        return math.sqrt(self.rest / len(self.conditions.observed))

    def _speeds(self, x: Array, rewards: Array) -> tuple[Array, Array]:
        """For each step: √rest times its move [steps, ..., observed], and the reward at stake on it [steps, ...]."""
        observed, ds = self.conditions.observed, self.mdp.task.state_dim
        moves = (
            self.gap(x[1:, ..., :ds], x[:-1, ..., :ds])[..., observed]
            if self.conditions.wraps.any()
            else np.diff(x[..., observed], axis=0)
        )
        lateness = np.square(np.arange(1, len(x)) / (len(x) - 1))
        return moves * (self._pace / self.scales[observed]), (
            np.maximum(0, rewards[1:] - self.conditions.reward_range[0]).T * lateness
        ).T

    def _reward_expansion(self, x: Array) -> tuple[Array, Array, Array]:
        """By differences. Every curvature is made that of a peak, and along each axis it is the largest over several
        distances: for −|e| that gives about 1 / |e|, with which the steps are those of reweighted least squares.
        """
        read, count = self.conditions.read, len(self.conditions.read)
        stencil, pairs = _stencil(count)
        values = self.rewards(x[:, :, None] + stencil @ np.diag(self.scales)[read])
        here, up, down = values[..., :1], values[..., 1 : 1 + len(stencil) // 2], values[..., 1 + len(stencil) // 2 :]
        bends, diagonal = up + down - 2 * here, np.arange(count)
        axes = bends[..., : len(NUDGES) * count].reshape(*x.shape[:2], len(NUDGES), count) / NUDGES[:, None] ** 2
        crossed = bends[..., len(NUDGES) * count :].reshape(*x.shape[:2], 2, len(pairs[0]))
        crossed, curvature = crossed[:, :, 0] - crossed[:, :, 1], axes[:, :, 0, :, None] * np.eye(count)
        if np.abs(crossed).max(initial=0) > 1e-9 * np.abs(values).max():
            curvature[:, :, pairs[0], pairs[1]] = crossed / (4 * NUDGES[0] ** 2)
            roots, vectors = np.linalg.eigh(curvature, UPLO="U")
            curvature = (vectors * np.abs(roots)[..., None, :]) @ vectors.mT
        slope = (up - down)[..., count : 2 * count] / (2 * NUDGES[1])
        # A slope is taken to hold until it would reach the best reward seen.
        reach = (self.conditions.reward_range[1] - here) / (np.abs(slope).sum(-1, keepdims=True) + 1e-300)
        least = np.maximum(-axes.min(2), np.abs(slope) / np.where(reach > 0, reach.clip(NUDGES[-1], TRUST), TRUST))
        curvature[..., diagonal, diagonal] = np.maximum(np.abs(curvature[..., diagonal, diagonal]), least)
        return here[..., 0], slope, curvature


@functools.cache
def _stencil(dim: int) -> tuple[Array, tuple[Array, ...]]:
    axes, pairs = np.eye(dim), np.triu_indices(dim, 1 if dim <= MOST_CROSS_TERMS else dim)
    crossed = np.concatenate([axes[pairs[0]] + axes[pairs[1]], axes[pairs[0]] - axes[pairs[1]]])
    half = np.concatenate([*(nudge * axes for nudge in NUDGES), NUDGES[0] * crossed])
    return np.concatenate([np.zeros((1, dim)), half, -half]), pairs
