"""What makes a plan allowed. An overshoot is how far a limit is passed, in the scale of what it limits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from gp_mdp_envs.checks import Array

JUDGES = 12  # posterior draws that a plan's risk is judged on
CAUTION = 2.0  # times the draws' spread. They take the fitted kernel for certain, which few trials do not warrant
STIFFNESS, CLEARANCE = 30.0, 0.05  # of the penalty that stands for a limit in the LQR step, and its distance
VENTURE = 0.1  # a step's advance past the data, towards a limit: a share of the way left, or of the data's range
NUDGE = 0.01  # for slopes, in scales


class Risks(NamedTuple):
    """Of each plan."""

    chances: Array
    dangers: Array
    """By how much it is too risky, or 0."""
    margins: Array
    """[steps, plans, limits], with which it would about do."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Limits:
    """A plant's limits and constraints alike, as one function that is to stay at or below 0."""

    function: Callable[[Array], Array]
    """x [..., inputs] -> overshoots [..., limits]."""
    columns: Array
    """Those of x that it may read."""
    reads_action: Array
    """For each limit. Such a one binds a plan from its first step, and any other from the state after that."""
    seen: Array
    """Each one's lowest and highest overshoot in the data, as two rows; or no rows."""
    risk: float
    steps: int
    """The first ones of a plan, over which its risk is summed. Later ones will be planned again before they count."""

    @property
    def count(self) -> int:
        return len(self.reads_action)

    def overshoots(self, x: Array) -> Array:
        """[steps + 1, ..., inputs] -> [steps, ..., limits]."""
        values = self.function(x)
        return np.where(self.reads_action, values[:-1], values[1:])

    def unexplored(self, lately: Array, steps: int) -> Array:
        """[steps, 1, limits]: the stretch before each limit that is too far past the data, and the rows x `lately`.

        What is dangerous often grows steeply, and a model that has not been there does not expect it.
        """
        overshoots = np.concatenate([self.seen, self.function(lately)])
        left = -overshoots.max(0) * ~self.reads_action
        advance = VENTURE * np.maximum(left, np.ptp(overshoots, axis=0))
        return np.maximum(0, left - advance * np.arange(1, steps + 1)[:, None, None])

    def risks(self, nominal: Array, draws: Array) -> Risks:
        """From overshoots [steps, plans, limits] on the mean, and [steps, draws, plans, limits] on draws with noise.

        A step's chance of crossing is Student's t from the draws. A plan's is at most the sum over steps and limits.
        """
        count, centre, each = draws.shape[1], nominal[: self.steps], draws[: self.steps]
        mean, std = np.maximum(centre, each.mean(1)), CAUTION * each.std(1, ddof=1) * math.sqrt(1 + 1 / count) + 1e-9
        chances = (special.stdtr(count - 1, mean / std) * ((std > 2e-9) | (mean > 0))).sum((0, 2))
        margins = mean - centre - special.stdtrit(count - 1, min(0.5, 3 * self.risk / centre[:, 0].size)) * std
        dangers = np.where(chances > self.risk, excess(centre, margins).sum(0) + chances, 0.0)
        return Risks(chances, dangers, margins.take(np.arange(len(nominal)), 0, mode="clip"))

    def penalise(self, x: Array, scales: Array, margins: Array, g: Array, G: Array) -> None:
        """Add a stiff penalty near the margins to the slopes g and the negated curvatures G of plans x.

        Farther off, add the curvature with which a step that the reward pulls towards a margin ends there.
        """
        nudges = np.eye(x.shape[-1])[self.columns] * scales * NUDGE
        near = self.function(x[:, :, None] + np.concatenate([0 * nudges[:1], nudges]))
        in_z = self.columns + (g.shape[-1] - x.shape[-1]) * (self.columns >= 2 * x.shape[-1] - g.shape[-1])
        for i, is_now in enumerate(self.reads_action):
            rows = np.s_[:-1] if is_now else np.s_[1:]
            depth, slope = (
                near[rows, :, 0, i] + margins[..., i] + CLEARANCE,
                near[rows, :, 1:, i] - near[rows, :, :1, i],
            )
            slope /= NUDGE
            pull = np.maximum(0, (g[rows, :, in_z] * slope).sum(-1)) / (np.square(slope).sum(-1) + 1e-12)
            stiffness = np.where(depth > 0, STIFFNESS, pull / (CLEARANCE + np.abs(depth)))
            G[rows, :, in_z[:, None], in_z] += stiffness[..., None, None] * slope[..., None] * slope[..., None, :]
            g[rows, :, in_z] -= STIFFNESS * np.maximum(depth, 0)[..., None] * slope


def excess(overshoots: Array, margins: Array) -> Array:
    """[steps, plans, limits] -> [steps, plans]: how far plans are inside the margins, or past the limits."""
    return np.maximum(0, overshoots + margins).sum(2)
