"""The quadratic programme of one SQP iteration. Its variables are the actions at a few knots, in scales."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import daqp
import numpy as np
from scipy import linalg, optimize

from gp_control.checks import Array

KNOTS, SINGLE_STEPS = 16, 4  # of each action; and those of them that are one step apart
DAMPING = 1e-7  # of the largest curvature. An action that nothing depends on then stays where it is
# A slack of this share of the largest row or violation costs as much as the stiffest variable. With less, or with
# less damping beside it, the solver would take rows for parallel.
SLACK, DAMPING_WITH_SLACKS = 1e-3, 1e-3


@functools.lru_cache(maxsize=256)
def knots(steps: int) -> Array:
    """Move blocking: they are a step apart at first, and then ever further, so a long plan costs little more."""
    if steps <= KNOTS:
        return np.arange(steps)
    powers = np.maximum(0, np.arange(KNOTS) - SINGLE_STEPS + 1)
    growth = optimize.brentq(lambda ratio: (ratio**powers).sum() - steps, 1, steps)
    return np.unique(np.append(0, np.cumsum(growth ** powers[:-1]).round())).astype(int)


@functools.lru_cache(maxsize=256)
def segments(steps: int) -> Array:
    """For each step, the number of its last knot."""
    return np.searchsorted(knots(steps), np.arange(steps), "right") - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Blocking:
    """An action is linear between its knots. One that must hold its value is constant from each to the next."""

    basis: Array
    """[steps + 1, actions, variables]: the actions at each step."""
    actions: Array
    """For each variable, its action; like `steps` and `lengths`."""
    steps: Array
    lengths: Array
    """The moves that lead to it from the variable before."""
    move_hessian: Array
    """Of the discounted squared changes after the first step."""
    differences: Array
    """[variables, variables]: each less the one before of the same action, or a row of zeros."""


@functools.lru_cache(maxsize=16)
def blocking(steps: int, holds: tuple[int, ...], waits: tuple[int, ...], discount: float) -> Blocking:
    """`waits` are the steps until each action may change."""
    each_knots = [_held_knots(steps, hold, wait) for hold, wait in zip(holds, waits, strict=True)]
    actions = np.repeat(range(len(holds)), list(map(len, each_knots)))
    times, stages = np.concatenate(each_knots), np.minimum(np.arange(steps + 1), steps - 1)
    basis = np.zeros((steps + 1, len(holds), len(times)))
    for action, own in enumerate(each_knots):
        units = np.eye(len(own))
        hats = np.transpose([np.interp(stages, own, unit) for unit in units])
        basis[:, action, actions == action] = (
            hats if holds[action] == 1 else units[np.searchsorted(own, stages, "right") - 1]
        )
    moves = np.diff(basis, axis=0)
    return Blocking(
        basis=basis,
        actions=actions,
        steps=times,
        lengths=np.where(np.take(holds, actions) == 1, np.diff(times, prepend=0), 1),
        move_hessian=2 * np.einsum("t,tai,taj->ij", discount ** np.arange(1, steps + 1), moves, moves, optimize=True),
        differences=(np.eye(len(times)) - np.eye(len(times), k=-1)) * (times > 0)[:, None],
    )


def _held_knots(steps: int, hold: int, wait: int) -> Array:
    found = [0, wait] if 0 < wait < steps else [0]
    for knot in knots(steps).tolist():
        if found[-1] < knot and wait < steps and (later := max(knot, found[-1] + hold)) < steps:
            found.append(later)
    return np.array(found)


class Rows(NamedTuple):
    """Limits: matrix · z ≤ room."""

    matrix: Array
    room: Array
    slacks: Array
    """For each row, the number of the slack that it shares with its neighbours in time."""


class Programme(NamedTuple):
    """Minimise ½ zᵀ hessian z + gradient · z, with lowest ≤ (z, rates · z) ≤ highest, and within the limits."""

    hessian: Array
    gradient: Array
    rates: Array
    lowest: Array
    highest: Array
    limits: Rows

    def solve(self) -> tuple[Array, float]:
        """And the sum of the limits' multipliers. If they cannot be kept, their squared slacks come before the cost."""
        size = len(self.gradient)
        is_free = self.highest[:size] - self.lowest[:size] > 1e-12
        if is_free.all():
            return self._solved()
        z, multipliers = np.where(is_free, 0, self.lowest[:size]), 0.0
        if is_free.any():  # with equal bounds the solver may cycle
            z[is_free], multipliers = self._in(is_free, z)._solved()
        return z, multipliers

    def _in(self, is_free: Array, z: Array) -> "Programme":
        """In some variables, with the others at their values in z."""
        is_kept = np.concatenate([is_free, self.rates[:, is_free].any(1)])
        shifts, (matrix, room, slacks) = np.concatenate([z, self.rates @ z]), self.limits
        return Programme(
            hessian=self.hessian[is_free][:, is_free],
            gradient=(self.gradient + self.hessian @ z)[is_free],
            rates=self.rates[is_kept[len(z) :]][:, is_free],
            lowest=(self.lowest - shifts)[is_kept],
            highest=(self.highest - shifts)[is_kept],
            limits=Rows(matrix[:, is_free], room - matrix @ z, slacks),
        )

    def _solved(self) -> tuple[Array, float]:
        size, limits = len(self.gradient), self.limits
        unit = max(self.hessian.diagonal().max(), 1e-3 * np.abs(self.gradient).max()) or 1.0
        hessian, gradient = np.ascontiguousarray(self.hessian / unit), self.gradient / unit
        hessian.flat[:: size + 1] += DAMPING
        rows = np.ascontiguousarray(np.concatenate([self.rates, limits.matrix]))
        highest = np.concatenate([self.highest, limits.room])
        lowest = np.concatenate([self.lowest, np.full(len(limits.room), -np.inf)])
        z, _, flag, info = daqp.solve(hessian, gradient, rows, highest, lowest)
        if flag < 0 and len(limits.room):
            slack = SLACK * max(np.abs(limits.matrix).max(), -limits.room.min())
            slacks = slack * np.equal.outer(limits.slacks, np.unique(limits.slacks))
            count = slacks.shape[1]
            hessian = linalg.block_diag(hessian + DAMPING_WITH_SLACKS * np.eye(size), np.eye(count))
            rows = np.column_stack([rows, np.pad(-slacks, ((len(self.rates), 0), (0, 0)))])
            z, _, flag, info = daqp.solve(hessian, np.pad(gradient, (0, count)), rows, highest, lowest)
        if flag < 0 or not np.isfinite(z).all():
            raise ArithmeticError(f"the quadratic programme has no solution (DAQP's exit flag is {flag})")
        return np.asarray(z[:size]), unit * float(np.abs(info["lam"][len(self.lowest) :]).sum())
