"""Chance constraints. A violation is how far a limit is passed, in the scale of what it limits."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from gp_control.checks import Array
from gp_control.data.rows import spread, thinned
from gp_control.model.plant_model import PlantData
from gp_control.model.regressors import Lags
from gp_control.plant import PlantSpec

SCENARIOS = 12  # posterior samples that a plan's risk is judged on
INFLATION = 2.0  # of their spread. They take the fitted kernel for certain, which few trials do not warrant
STIFFNESS, CLEARANCE = 30.0, 0.05  # of the penalty that stands for a limit in the LQR step, and its distance
TRUST_REGION = 0.1  # a step's advance past the data towards a limit: a share of the way left, or of the data's range
DIFFERENCE_STEP = 0.01  # in scales
PROBES = 200  # rows on which a constraint's scale is found


class Risks(NamedTuple):
    """Of each plan."""

    chances: Array
    infeasibilities: Array
    """By how much it is too risky, or 0."""
    back_offs: Array
    """[steps, plans, limits], with which it would about do."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Limits:
    """A plant's limits and constraints alike, as one function that is to stay at or below 0."""

    function: Callable[[Array], Array]
    """x [..., inputs] -> violations [..., limits]."""
    columns: Array
    """Those of x that it may read."""
    state_dim: int
    reads_action: Array
    """For each limit, at the present state. Such a one binds a plan from its first step, and any other after that."""
    seen: Array
    """Each one's lowest and highest violation in the data, as two rows; or no rows."""
    risk: float
    steps: int
    """The first ones of a plan, over which its risk is summed. Later ones will be planned again before they count."""

    @property
    def count(self) -> int:
        return len(self.reads_action)

    @property
    def allowance(self) -> float:
        """The chance of crossing that each limit may have at each step. Some is spare, for the solver's errors."""
        return min(0.25, 0.8 * self.risk / (self.steps * max(1, self.count)))

    def at(self, x: Array, bounds: Array) -> "Limits":
        """For plans from this row. `bounds` has the lowest and highest x, and any further controls."""
        actions = self.columns[self.columns >= self.state_dim]
        if not len(actions):
            return self
        points = np.tile(x, (2, len(actions) + 1, 1))
        points[:, range(len(actions)), actions] = bounds[:, actions]
        values = self.function(points)
        return replace(self, reads_action=(values != values[0, -1]).any((0, 1)))

    def linearised(self, x: Array, scales: Array, domain: Array) -> tuple[Array, Array]:
        """Violations [..., limits], and their gradients [..., limits, inputs] in scales, by forward differences."""
        normals = np.zeros((*x.shape[:-1], self.count, x.shape[-1]))
        if not self.count:
            return normals[..., 0], normals
        sizes = DIFFERENCE_STEP * scales[self.columns]
        signs = np.where(x[..., self.columns] + sizes > domain[1, self.columns], -1, 1)
        points = np.repeat(x[..., None, :], len(self.columns) + 1, -2)
        points[..., np.arange(1, len(self.columns) + 1), self.columns] += signs * sizes
        values = self.function(points)
        normals[..., self.columns] = (values[..., 1:, :] - values[..., :1, :]).mT * (signs / DIFFERENCE_STEP)[
            ..., None, :
        ]
        return values[..., 0, :], normals

    def violations(self, x: Array) -> Array:
        """[steps + 1, ..., inputs] -> [steps, ..., limits]."""
        values = self.function(x)
        return np.where(self.reads_action, values[:-1], values[1:])

    def unexplored(self, recent: Array, steps: int) -> Array:
        """[steps, 1, limits]: the distance before each limit that is too far past the data and the `recent` rows x.

        What is dangerous often grows steeply, and a model that has not been there does not expect it.
        """
        violations = np.concatenate([self.seen, self.function(recent)])
        left = -violations.max(0) * ~self.reads_action
        advance = TRUST_REGION * np.maximum(left, np.ptp(violations, axis=0))
        return np.maximum(0, left - advance * np.arange(1, steps + 1)[:, None, None])

    def risks(self, nominal: Array, scenarios: Array) -> Risks:
        """From violations [steps, plans, limits] on the mean, and [steps, scenarios, plans, limits] with noise.

        A step's chance of crossing is Student's t from the scenarios. A plan's is at most the sum over steps and
        limits, by Boole's inequality.
        """
        count, centre, each = scenarios.shape[1], nominal[: self.steps], scenarios[: self.steps]
        mean = np.maximum(centre, each.mean(1))
        std = INFLATION * each.std(1, ddof=1) * math.sqrt(1 + 1 / count) + 1e-9
        can_cross = (std > 2e-9) | (mean > 0)
        chances = (special.stdtr(count - 1, mean / std) * can_cross).sum((0, 2))
        allowance = min(0.5, 3 * self.risk / centre[:, 0].size)
        back_offs = mean - centre - special.stdtrit(count - 1, allowance) * std
        infeasibilities = np.where(chances > self.risk, excess(centre, back_offs).sum(0) + chances, 0.0)
        return Risks(chances, infeasibilities, back_offs.take(np.arange(len(nominal)), 0, mode="clip"))

    def penalise(self, x: Array, scales: Array, domain: Array, back_offs: Array, g: Array, G: Array) -> None:
        """Add a stiff penalty near the back-offs to the gradients g and the negated Hessians G of plans x.

        Farther off, add the curvature with which a step that the reward pulls towards a back-off ends there.
        """
        violations, normals = self.linearised(x, scales, domain)
        controls = g.shape[-1] - x.shape[-1]
        in_z = self.columns + controls * (self.columns >= x.shape[-1] - controls)
        for i, reads_action in enumerate(self.reads_action):
            rows = np.s_[:-1] if reads_action else np.s_[1:]
            depth = violations[rows, :, i] + back_offs[..., i] + CLEARANCE
            normal = normals[rows, :, i][..., self.columns]
            pull = np.maximum(0, (g[rows, :, in_z] * normal).sum(-1)) / (np.square(normal).sum(-1) + 1e-12)
            stiffness = np.where(depth > 0, STIFFNESS, pull / (CLEARANCE + np.abs(depth)))
            G[rows, :, in_z[:, None], in_z] += stiffness[..., None, None] * normal[..., None] * normal[..., None, :]
            g[rows, :, in_z] -= STIFFNESS * np.maximum(depth, 0)[..., None] * normal


def excess(violations: Array, back_offs: Array) -> Array:
    """[steps, plans, limits] -> [steps, plans]: how far plans are inside the back-offs, or past the limits."""
    return np.maximum(0, violations + back_offs).sum(2)


def limits_of(data: PlantData, *, scales: Array, steps: int) -> Limits:
    """`scales` are the state's. A constraint's is its spread over the observations seen, under any actions."""
    plant, rows, lags = data.plant, data.log, data.regressors.lags
    limited = [bound.coordinate for bound in plant.bounds]
    observations = np.resize(thinned(rows.targets, PROBES), (PROBES, plant.observation_dim))
    actions = np.random.default_rng(0).uniform(plant.action_low, plant.action_high, (PROBES, plant.action_dim))
    first = plant.violations(observations, plant.allowed(actions))
    units = spread(first, np.maximum(1e-2 * np.abs(first[0]), 1e-2))
    units[: len(limited)] = scales[limited]
    seen = first[:0]
    if len(rows):
        seen = plant.violations(np.r_[rows.observations, rows.targets], np.r_[rows.actions, rows.actions]) / units
        seen = np.array([seen.min(0), seen.max(0)])
    return Limits(
        function=functools.partial(_violations, plant, lags, units),
        columns=lags.present if plant.constraints else np.unique(limited).astype(int),
        state_dim=lags.state_dim,
        reads_action=np.zeros(len(units), dtype=bool),
        seen=seen,
        risk=plant.risk,
        steps=steps,
    )


def _violations(plant: PlantSpec, lags: Lags, units: Array, x: Array) -> Array:
    actions = x[..., lags.state_dim : lags.state_dim + lags.action_dim]
    return plant.violations(x[..., : lags.observation_dim], actions) / units
