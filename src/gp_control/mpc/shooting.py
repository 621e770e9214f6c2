"""The dynamics of one step's problem: rollouts of plans within the actuators' rules, and Jacobians along them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.excitation import colouring
from gp_control.model.dynamics import Ensemble
from gp_control.model.paths import Paths
from gp_control.mpc.compiled import roll, steer
from gp_control.mpc.objective import Objective
from gp_control.mpc.problem import Trajectories

COLOUR = 1.5  # the noise's power falls as 1 / frequency to this
DIFFERENCE_STEP, LARGEST_DERIVATIVE = 0.01, 100.0  # of the model, in scales


class Actuators(NamedTuple):
    """Each field has an entry for each control. `steer` takes them as the rows of one array."""

    previous: Array
    """NaN where it is not known."""
    rates: Array
    first: Array
    """The action that a plan must begin with, or NaN."""
    is_integer: Array
    holds: Array
    """The fewest steps between two changes."""
    held: Array
    """The steps for which `previous` has been applied."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Shooting:
    objective: Objective
    nominal: Ensemble
    start: Array
    disturbances: Array
    """[steps, ds]: what is added to the model's next state."""
    bounds: Array
    """The lowest and highest x."""
    actuators: Actuators

    @property
    def steps(self) -> int:
        return len(self.disturbances)

    def relaxed(self) -> "Shooting":
        """With integer actions free to lie between their values, and to change at any step."""
        actuators = self.actuators
        holds = np.where(actuators.is_integer, 1, actuators.holds)
        return replace(self, actuators=actuators._replace(is_integer=0 * holds, holds=holds))

    def rollouts(self, plans: Trajectories, parents: Array, offsets: Array) -> Array:
        """x [steps + 1, plans, inputs] on the nominal function. `steer` explains the arguments."""
        return self.rollouts_on(self.nominal, self.disturbances[:, None], plans, parents, offsets)[:, 0]

    def replayed(self, x: Array, offsets: Array) -> Array:
        """One plan x [steps + 1, inputs] with no feedback, and with each of `offsets` [steps, n, controls] added."""
        no_gains = np.zeros((0, 0, 0, 0))
        parents = np.zeros((offsets.shape[1], 2), dtype=np.int64)
        return self.rollouts(Trajectories(x[:, None], no_gains, no_gains), parents, offsets)

    def rollouts_on(
        self, members: Ensemble, shocks: Array, plans: Trajectories, parents: Array, offsets: Array
    ) -> Array:
        """x [steps + 1, members, plans, inputs], with `shocks` [steps, members, ds]."""
        x = np.empty((len(plans.x), shocks.shape[1], len(parents), plans.x.shape[-1]))
        x[0, ..., : len(self.start)] = self.start
        rules = self.bounds, self.objective.structure.wraps, self.actuators
        steering = list(map(np.ascontiguousarray, (plans.x, plans.gains, parents, offsets, shocks, *rules)))
        if isinstance(members, Paths) and not members.regressors.physics:
            roll(x, *steering, *members.tables)
        else:
            for t in range(len(x)):
                if t:
                    members.advance(x[t - 1], x[t])
                steer(x, t, *steering)
        if math.isnan(x.sum()):
            raise ValueError("the dynamics returned NaN in the planner's rollouts")
        return x

    def jacobians(self, x: Array) -> Array:
        """[..., inputs] -> [..., ds, inputs], in scales. They come from forward differences, so any model will do."""
        objective, ds, scales = self.objective, len(self.start), self.objective.scales
        columns = np.concatenate([objective.structure.endogenous, np.arange(ds, x.shape[-1])])
        # Towards the middle, and for an integer action to the next value, since the model has seen nothing between.
        sizes = DIFFERENCE_STEP * scales
        sizes[ds:][self.actuators.is_integer > 0] = 1
        offsets = np.where(2 * x > self.bounds[0] + self.bounds[1], -sizes, sizes)[..., columns]
        points = x[..., None, :].repeat(len(columns) + 1, -2)
        points[..., np.arange(1, len(columns) + 1), columns] += offsets
        reached = np.empty((*points.shape[:-1], ds))
        self.nominal.advance(points.reshape(1, -1, x.shape[-1]), reached.reshape(1, -1, ds))

        rises = objective.gap(reached[..., 1:, :], reached[..., :1, :]) * (scales[columns] / offsets)[..., None]
        jacobians = np.zeros((*x.shape[:-1], ds, x.shape[-1]))
        jacobians[..., columns] = (rises / scales[:ds]).mT.clip(-LARGEST_DERIVATIVE, LARGEST_DERIVATIVE)
        return jacobians

    def noise(self, count: int, rng: np.random.Generator) -> Array:
        """[steps, count, controls], correlated in time."""
        scales = self.objective.scales[len(self.start) :]
        coloured = colouring(self.steps, COLOUR) @ rng.standard_normal((self.steps, count * len(scales)))
        return coloured.reshape(self.steps, count, -1) * scales
