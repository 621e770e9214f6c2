"""What makes a plan good, and its quadratic expansion. Time is the first axis of x = (state, action)."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from gp_control.checks import Array
from gp_control.mpc.problem import ControlProblem

# Finite-difference steps, in scales: for the reward's Hessian, its gradient, and the width of a kink.
DIFFERENCE_STEPS = np.array([0.05, 0.01, 0.3])
TRUST_RADIUS = 2.0  # scales, the most over which a gradient of the reward is taken to hold
MOST_CROSS_TERMS = 12  # of the reward's inputs; with more, only the diagonal of its Hessian is found


@dataclass(frozen=True, eq=False, kw_only=True)
class Structure:
    """What the plant's description and its data say about the coordinates of x."""

    scales: Array
    """How far each state coordinate ranges."""
    wraps: Array
    """Whether it is an angle that may jump by a turn."""
    angles: list[int]
    endogenous: Array
    """The state coordinates that the dynamics move."""
    observed: Array
    """Those of them that are the present observation."""
    exogenous: list[int]
    """The present ones that they do not, in the order of a preview's columns."""
    read: Array
    """The columns of x that the reward depends on."""
    reward_range: tuple[float, float]
    move_costs: Array
    """Of a squared change of each action."""
    rises_when_settled: Array
    """Whether an action's does."""
    rate_limits: Array


@dataclass(frozen=True, eq=False)
class Objective:
    """Σ γᵗ [rₜ − move_costs · (aₜ − aₜ₋₁)²], with two penalties.

    Terminal velocity: a short plan cannot tell passing through a good state from staying there. So what a late step
    earns above the usual lowest reward counts by 1 / (1 + velocity_cost · speed²), with the speed in scales per step.

    Angular rate: each radian past a quarter turn that an angle moves in a step costs `angular_rate_cost` times the
    rewards' range.
    """

    problem: ControlProblem
    structure: Structure
    discount: float
    velocity_cost: float
    angular_rate_cost: float

    @functools.cached_property
    def scales(self) -> Array:
        """Of x."""
        half = np.ptp(self.problem.control_box, axis=0) / 2
        return np.concatenate([self.structure.scales, np.where(half > 0, half, 1)])

    def gap(self, states: Array, others: Array) -> Array:
        """states − others, the short way round."""
        gap, wraps = states - others, self.structure.wraps
        if wraps.any():
            gap[..., wraps] = (gap[..., wraps] + math.pi) % math.tau - math.pi
        return gap

    def rewards(self, x: Array) -> Array:
        rows = x.reshape(-1, x.shape[-1])[:, : self.problem.input_dim]
        return np.array(self.problem.reward(rows), dtype=np.float64).reshape(x.shape[:-1])

    def scores(self, x: Array, previous: Array) -> Array:
        """[steps + 1, ..., inputs] -> [...], after the action `previous`, which is NaN if it is not known."""
        rewards, states = self.rewards(x), x[..., : self.problem.state_dim]
        speeds, stakes = self._speeds(x), self._stakes(rewards)
        rewards[1:] -= stakes * (1 - 1 / (1 + _squared_norm(speeds)))
        if self.angular_rate_cost and self.structure.angles:
            turns = np.abs(self.gap(states[1:], states[:-1])[..., self.structure.angles])
            cost = self.angular_rate_cost * np.ptp(self.structure.reward_range)
            rewards[1:] -= cost * np.maximum(0, turns - math.pi / 2).sum(-1)
        if self.problem.continuation:  # a terminal state pays once
            rewards[2:] *= self.problem.continuation(states[1:-1]).cumprod(0)
        rewards -= _squared_norm(self._moves(x, previous))
        return np.einsum("t,t...", self.discount ** np.arange(len(x)), rewards)

    def expansion(self, x: Array, previous: Array, jacobians: Array) -> tuple[Array, Array]:
        """Along plans x, each step's gradient g and negated Hessian G in z = (state, previous action, action).

        They are in scales, and relative to the largest gradient. `jacobians` are the model's. Moves and speeds are
        the residuals that `scores` squares, with their Gauss–Newton Hessians. The angular rate is left to sampling.
        """
        ds, dx, read = self.problem.state_dim, x.shape[-1], self.structure.read
        g, G = self._move_expansion(x, previous)

        rewards, gradient, hessian = self._reward_expansion(x)
        in_z = read + (dx - ds) * (read >= ds)
        g[..., in_z] += gradient
        G[:, :, in_z[:, None], in_z] += hessian
        unit = np.abs(g).max((0, 2)) + 0.1 * np.abs(hessian).max((0, 2, 3), initial=0) + 1e-30

        speeds, observed = self._speeds(x), self.structure.observed
        weights = 2 * self.discount * self._stakes(rewards) / np.square(1 + np.square(speeds).sum(-1))
        of_speeds = np.zeros((*speeds.shape, 2 * dx - ds))
        x_in_z = np.r_[:ds, dx : 2 * dx - ds]
        of_speeds[..., x_in_z] = (jacobians[:, :, observed] - np.eye(ds, dx)[observed]) * self._speed_factor
        weighted = weights[..., None, None] * of_speeds.mT
        g[:-1] -= (weighted @ speeds[..., None])[..., 0]
        G[:-1] += weighted @ of_speeds
        return g / unit[:, None], np.divide(G, unit[:, None, None], out=G)

    def _moves(self, x: Array, previous: Array) -> Array:
        """Changes of action, times the roots of their costs."""
        problem, roots = self.problem, np.sqrt(self.structure.move_costs)
        moves, before = x[..., problem.state_dim : problem.input_dim] * roots, previous[: problem.action_dim]
        moves[1:] -= moves[:-1].copy()
        moves[0] = 0 if math.isnan(before[0]) else moves[0] - before * roots
        return moves

    def _move_expansion(self, x: Array, previous: Array) -> tuple[Array, Array]:
        ds = self.problem.state_dim
        roots = np.sqrt(self.structure.move_costs)[:, None] * np.eye(self.problem.action_dim, x.shape[-1] - ds)
        roots *= self.scales[ds:]
        jacobian = np.column_stack([np.zeros((len(roots), ds)), -roots, roots])
        return -2 * self._moves(x, previous) @ jacobian, np.tile(2 * jacobian.T @ jacobian, (*x.shape[:2], 1, 1))

    @property
    def _speed_factor(self) -> float:
        return math.sqrt(self.velocity_cost / len(self.structure.observed))

    def _speeds(self, x: Array) -> Array:
        """[steps, ..., observed]: each step's change in scales, times the root of its cost."""
        observed, ds = self.structure.observed, self.problem.state_dim
        if self.structure.wraps.any():
            changes = self.gap(x[1:, ..., :ds], x[:-1, ..., :ds])[..., observed]
        else:
            changes = np.diff(x[..., observed], axis=0)
        return changes * (self._speed_factor / self.scales[observed])

    def _stakes(self, rewards: Array) -> Array:
        """[steps, ...]: the reward that speed can forfeit."""
        lateness = np.square(np.arange(1, len(rewards)) / (len(rewards) - 1))
        above_lowest = np.maximum(0, rewards[1:] - self.structure.reward_range[0])
        return (above_lowest.T * lateness).T

    def _reward_expansion(self, x: Array) -> tuple[Array, Array, Array]:
        """The reward, its gradient and its negated Hessian, by central differences.

        The Hessian is made that of a peak, and its diagonal is the largest over several steps. For −|e| that gives
        about 1 / |e|, with which the solver's steps are those of iteratively reweighted least squares.
        """
        read, count, sizes = self.structure.read, len(self.structure.read), len(DIFFERENCE_STEPS)
        stencil, pairs = _stencil(count)
        values = self.rewards(x[:, :, None] + stencil @ np.diag(self.scales)[read])
        here, up, down = np.split(values, [1, 1 + len(stencil) // 2], axis=-1)
        gradient = (up - down)[..., count : 2 * count] / (2 * DIFFERENCE_STEPS[1])

        second = up + down - 2 * here
        along_axes = second[..., : sizes * count].reshape(*x.shape[:2], sizes, count) / DIFFERENCE_STEPS[:, None] ** 2
        along_diagonals = second[..., sizes * count :].reshape(*x.shape[:2], 2, len(pairs[0]))
        mixed = along_diagonals[:, :, 0] - along_diagonals[:, :, 1]
        hessian = along_axes[:, :, 0, :, None] * np.eye(count)
        if np.abs(mixed).max(initial=0) > 1e-9 * np.abs(values).max():
            hessian[:, :, pairs[0], pairs[1]] = mixed / (4 * DIFFERENCE_STEPS[0] ** 2)
            eigenvalues, vectors = np.linalg.eigh(hessian, UPLO="U")
            hessian = (vectors * np.abs(eigenvalues)[..., None, :]) @ vectors.mT

        # A gradient is taken to hold until it would reach the best reward seen.
        to_best = (self.structure.reward_range[1] - here) / (np.abs(gradient).sum(-1, keepdims=True) + 1e-300)
        radius = np.where(to_best > 0, to_best.clip(DIFFERENCE_STEPS[-1], TRUST_RADIUS), TRUST_RADIUS)
        least = np.maximum(-along_axes.min(2), np.abs(gradient) / radius)
        diagonal = np.arange(count)
        hessian[..., diagonal, diagonal] = np.maximum(np.abs(hessian[..., diagonal, diagonal]), least)
        return here[..., 0], gradient, hessian


def _squared_norm(vectors: Array) -> Array:
    return np.einsum("...i,...i", vectors, vectors)


@functools.cache
def _stencil(dim: int) -> tuple[Array, tuple[Array, ...]]:
    """The centre, the offsets and their negatives; and the pairs of axes that have a mixed derivative."""
    axes, pairs = np.eye(dim), np.triu_indices(dim, 1 if dim <= MOST_CROSS_TERMS else dim)
    diagonals = np.concatenate([axes[pairs[0]] + axes[pairs[1]], axes[pairs[0]] - axes[pairs[1]]])
    half = np.concatenate([*(step * axes for step in DIFFERENCE_STEPS), DIFFERENCE_STEPS[0] * diagonals])
    return np.concatenate([np.zeros((1, dim)), half, -half]), pairs
