"""What makes a plan good, and its quadratic expansion. Time is the first axis of x = (state, action)."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from gp_control.checks import Array
from gp_control.model.bounds import or_infinite
from gp_control.mpc import differences
from gp_control.mpc.problem import ControlProblem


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
    is_integer: Array
    holds: Array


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

    @functools.cached_property
    def domain(self) -> Array:
        """The lowest and highest x at which a user's function may be called."""
        problem = self.problem
        return np.column_stack([or_infinite(problem.state_bounds, problem.state_dim), problem.control_box])

    @functools.cached_property
    def noisy_coordinates(self) -> tuple[Array, Array]:
        """The observed ones that the reward reads, if all have noise; and offsets of x by that much, up and down."""
        read = np.intersect1d(self.structure.read, self.structure.observed)
        read = read if self.problem.noise_std[read].all() else read[:0]
        offsets = np.eye(len(self.scales))[read] * self.problem.noise_std[read, None]
        return read, np.concatenate([offsets, -offsets])

    def with_move_costs(self, move_costs: Array) -> "Objective":
        """It keeps all that has been cached, none of which depends on them."""
        new = object.__new__(Objective)
        vars(new).update(vars(self), structure=replace(self.structure, move_costs=move_costs))
        return new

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
        rewards -= self.move_costs(x, previous)
        return np.einsum("t,t...", self.discount ** np.arange(len(x)), rewards)

    def move_costs(self, x: Array, previous: Array) -> Array:
        """[steps + 1, ..., inputs] -> [steps + 1, ...]."""
        return _squared_norm(self._moves(x, previous))

    def expansion(self, x: Array, previous: Array, jacobians: Array) -> tuple[Array, Array]:
        """Along plans x, each step's gradient g and negated Hessian G in z = (state, previous action, action).

        They are in scales, and relative to the largest gradient. `jacobians` are the model's. Moves and speeds are
        the residuals that `scores` squares, with their Gauss–Newton Hessians. The angular rate is left to sampling.
        """
        ds, dx, read = self.problem.state_dim, x.shape[-1], self.structure.read
        g, G = self._move_expansion(x, previous)

        rewards, gradient, hessian = differences.expansion(
            self.rewards, x, read, scales=self.scales, domain=self.domain, best=self.structure.reward_range[1]
        )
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


def _squared_norm(vectors: Array) -> Array:
    return np.einsum("...i,...i", vectors, vectors)
