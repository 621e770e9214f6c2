"""The optimal control problem that is solved at each step. x is the state with its history, and then the controls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gp_control.checks import Array, BatchFunction, Box
from gp_control.observer import Uncertainty

Reward = Callable[[Array], Array]
"""From rows x [n, state and action] to [n]: minus the cost of a step."""


class Tracking(NamedTuple):
    """A step's cost Σ weight · |error|. The errors are linear in the observation, but for whole periods."""

    matrix: Array
    weights: Array
    periods: Array
    """0 for none."""

    def errors(self, observations: Array) -> Array:
        errors = observations @ self.matrix.T
        if self.periods.any():
            errors -= self.periods * np.round(errors / np.where(self.periods, self.periods, np.inf))
        return np.asarray(errors)


class Aims(NamedTuple):
    """A `Controller`'s rewards, of observations and actions."""

    reward: BatchFunction
    """Of a step. The next two are its parts."""
    tracking: Tracking | None = None
    other_reward: BatchFunction | None = None
    final_reward: BatchFunction | None = None


class Batch(NamedTuple):
    """A run of known length, with a reward at its end."""

    steps: int
    final_reward: Reward


@dataclass(frozen=True, eq=False, kw_only=True)
class ControlProblem:
    state_dim: int
    action_dim: int
    control_box: Box
    """Of the actions, and then of any further controls that only the dynamics read."""
    noise_std: Array
    reward: Reward
    tracking: Tracking | None = None
    """The part of the reward that is known to have this form."""
    other_reward: Reward | None = None
    """With `tracking`, all the rest of it."""
    batch: Batch | None = None
    discrete: bool = False
    """Whether the one action's values are whole numbers, in no order."""
    state_bounds: Box | None = None
    continuation: Callable[[Array], Array] | None = None
    """From states [..., ds] to the weight of all that is paid after them, where a run can end."""

    @property
    def input_dim(self) -> int:
        return self.state_dim + self.action_dim

    @property
    def control_dim(self) -> int:
        return len(self.control_box[0])


class InitialCondition(NamedTuple):
    """What is known when an action is due."""

    step: int
    state: Array
    previous: Array | None
    """The last action, or where the actuator stands."""
    disturbance: Array
    """The estimated unmeasured disturbance on each observed coordinate, which plans take to last."""
    recent: Array
    """The run's latest rows x, the present one first."""
    preview: Array | None = None
    """The exogenous coordinates after each step, [steps, coordinates]. The last row holds."""
    uncertainty: Uncertainty | None = None
    """Of the state and the disturbance, if they are filtered."""
    held: Array | None = None
    """The steps for which each of the previous actions has stayed the same."""
    is_disturbance_settled: bool = True
    """While it is still being estimated, gentle moves would leave an offset."""
    action_bounds: Array | None = None
    """The lowest and highest actions for now, as two rows. They are equal for one that an operator holds."""


class Trajectories(NamedTuple):
    """At step t, plan i plays the action of x[t, i], plus gains[t, i] times how far it is from x."""

    x: Array
    gains: Array
    back_offs: Array
    """From each limit."""

    def first(self, count: int) -> "Trajectories":
        return Trajectories(*(part[:, :count] for part in self))

    def shifted(self, steps: int | None = None) -> "Trajectories":
        """One step later, and by default as long. The last step repeats."""
        rows = np.arange(1, (steps or len(self.gains)) + 2)
        x, gains, back_offs = (part.take(rows, 0, mode="clip") for part in self)
        return Trajectories(x, gains[:-1], back_offs[:-1])


class Solution(NamedTuple):
    plan: Trajectories
    infeasibility: float
    """0 if the plan is safe."""
    risk: float


class WarmStart(NamedTuple):
    """What one step hands to the next."""

    plan: Trajectories | None = None
    memory: Array | None = None
    """Of a policy other than the MPC."""


class Decision(NamedTuple):
    action: Array
    proposal: Array | None
    """The one that was taken; None for the policy's own choice."""
    is_safe: bool
    risk: float
    """The chance that the action's plan crosses a limit."""
    predict: Callable[[], Array]
    """The plan's next states, which few callers ask for."""
    warm_start: WarmStart


class Policy(Protocol):
    def decide(self, now: InitialCondition, last: WarmStart, proposals: Sequence[Array | None]) -> Decision:
        """The first of the proposed actions that is safe. None stands for the policy's own choice."""
