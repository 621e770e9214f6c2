"""The optimal control problem that is solved at each step. x is the state with its history, and then the controls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gp_control.checks import Array, Box

Reward = Callable[[Array], Array]
"""From rows x [n, state and action] to [n]: minus the cost of a step."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ControlProblem:
    state_dim: int
    action_dim: int
    control_box: Box
    """Of the actions, and then of any further controls that only the dynamics read."""
    noise_std: Array
    reward: Reward
    discrete: bool = False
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
    surprise: Array
    """The part of the last innovation that the model had ruled out. Risks are judged with that much more noise."""
    recent: Array
    """The run's latest rows x, the present one first."""
    preview: Array | None = None
    """The exogenous coordinates after each step, [steps, coordinates]. The last row holds."""
    is_disturbance_settled: bool = True
    """While it is still being estimated, gentle moves would leave an offset."""
    manual: Array | None = None
    """The values of the actions that an operator holds, and NaN for the others."""


class Trajectories(NamedTuple):
    """At step t, plan i plays the action of x[t, i], plus gains[t, i] times how far it is from x."""

    x: Array
    gains: Array
    back_offs: Array
    """From each limit."""

    def first(self, count: int) -> "Trajectories":
        return Trajectories(*(part[:, :count] for part in self))

    def shifted(self) -> "Trajectories":
        """One step later."""
        return Trajectories(*(part.take([*range(1, len(part)), -1], 0) for part in self))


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
