"""What makes a plan allowed. Distances are in the coordinates' scales."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from gp_mdp_envs.checks import Array

JUDGES = 12  # posterior draws that a plan's risk is judged on
CAUTION = 2.0  # times the draws' spread. They take the fitted kernel for certain, which few trials do not warrant
STIFFNESS, CLEARANCE = 30.0, 0.05  # of the penalty that stands for a limit in the LQR step, and its distance
VENTURE = 0.1  # a step's advance past the data, towards a limit: a share of the way left, or of the data's range


class Limit(NamedTuple):
    """sign · state[coordinate] may not exceed sign · value."""

    coordinate: int
    sign: int
    value: float


@dataclass(frozen=True, eq=False)
class Limits:
    sides: tuple[Limit, ...]
    scales: Array
    risk: float
    steps: int
    """The first ones of a plan, over which its risk is summed. Later ones will be planned again before they count."""

    def overshoots(self, x: Array) -> Array:
        """[..., observation_dim or more] -> [..., limits]."""
        columns, signs, values = np.array(self.sides, dtype=float).reshape(-1, 3).T
        return signs * (x[..., columns.astype(int)] - values) / self.scales[columns.astype(int)]

    def excess(self, x: Array, margins: Array) -> Array:
        """[steps, plans, inputs] -> [steps, plans]: how far plans are inside the margins, or past the limits."""
        return np.maximum(0, self.overshoots(x) + margins).sum(2)

    def unexplored(self, seen: Array, steps: int) -> Array:
        """[steps, 1, limits]: the stretch before each limit that is too far past the lowest and highest observations.

        What is dangerous often grows steeply, and a model that has not been there does not expect it.
        """
        overshoots = self.overshoots(seen)
        left = -overshoots.max(0)
        advance = VENTURE * np.maximum(left, np.ptp(overshoots, axis=0))
        return np.maximum(0, left - advance * np.arange(1, steps + 1)[:, None, None])

    def dangers(self, nominal: Array, draws: Array) -> tuple[Array, Array]:
        """From x [steps, plans, inputs] on the mean and [steps, draws, plans, inputs] on posterior draws with noise:
        by how much each plan is too risky, and margins [steps, plans, limits] with which it would about do.

        A step's chance of crossing is Student's t from the draws. A plan's is at most the sum over steps and limits.
        """
        count, centre, each = (
            draws.shape[1],
            self.overshoots(nominal[: self.steps]),
            self.overshoots(draws[: self.steps]),
        )
        mean, std = np.maximum(centre, each.mean(1)), CAUTION * each.std(1, ddof=1) * math.sqrt(1 + 1 / count) + 1e-9
        chance = special.stdtr(count - 1, mean / std).sum((0, 2))
        margins = mean - centre - special.stdtrit(count - 1, min(0.5, 3 * self.risk / centre[:, 0].size)) * std
        depth = np.maximum(0, centre + margins).sum((0, 2))
        return np.where(chance > self.risk, depth + chance, 0.0), margins.take(np.arange(len(nominal)), 0, mode="clip")

    def penalise(self, x: Array, margins: Array, g: Array, G: Array) -> None:
        """Add a stiff penalty near the margins to the slopes g and the negated curvatures G of plans x.

        Farther off, add the curvature with which a step that the reward pulls towards a margin ends there.
        """
        depths = self.overshoots(x) + margins + CLEARANCE
        for (i, sign, _), depth in zip(self.sides, np.moveaxis(depths, -1, 0), strict=True):
            G[..., i, i] += np.where(
                depth > 0, STIFFNESS, np.maximum(0, sign * g[..., i]) / (CLEARANCE + np.abs(depth))
            )
            g[..., i] -= STIFFNESS * sign * np.maximum(depth, 0)
