"""What a learner may know (a task), and what a planner needs (a task and a function)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Function
from gp_mdp_envs.prior import Prior
from gp_mdp_envs.rewards import Reward

ArrayOrTensor = TypeVar("ArrayOrTensor", Array, Tensor)


@dataclass(frozen=True, eq=False)
class Task:
    """All that is known about an environment before the first episode. It holds no way to the dynamics.

    A bandit has `state_dim` 0, and its `reward` is None because that is what must be learned.
    """

    state_dim: int
    horizon: int
    action_low: Array
    action_high: Array
    prior: Prior
    noise_std: Any
    """One number, or one per state coordinate."""
    reward: Reward | None
    reward_bound: float = np.inf
    time_aware: bool = False
    terminal: Callable[[Tensor], Tensor] | None = None
    """The chance that the episode ends on reaching each state. Planners pay that state's reward once."""
    patience: float = 1.0
    """A discount per step that grid planners apply along with `terminal`."""
    state_box: tuple[Array, Array] | None = None
    """Bounds that the states keep to, where there are any."""

    @property
    def action_dim(self) -> int:
        return len(self.action_low)

    @property
    def input_dim(self) -> int:
        return self.state_dim + self.action_dim

    @property
    def action_bound(self) -> float:
        return float(max(np.abs(self.action_low).max(), np.abs(self.action_high).max()))

    @property
    def is_bandit(self) -> bool:
        return self.state_dim == 0

    def states_of(self, observations: Any, name: str = "states") -> Array:
        """States, given states or observations: without the time left, and without a bandit's constant."""
        padded = (self.time_aware or self.is_bandit) and np.shape(observations)[-1:] == (self.state_dim + 1,)
        return checks.vectors(name, observations, self.state_dim + padded)[..., : self.state_dim]

    def inputs_of(self, states: Any, actions: Any) -> Array:
        """x = (state, action), with the actions clipped as the environment clips them."""
        x = checks.pairs(self.states_of(states), actions, state_dim=self.state_dim, action_dim=self.action_dim)
        x[..., self.state_dim :] = x[..., self.state_dim :].clip(self.action_low, self.action_high)
        return x

    def add_noise(self, means: ArrayOrTensor, normals: ArrayOrTensor) -> ArrayOrTensor:
        """The transition rule: the next states, given their means and standard normal numbers."""
        if isinstance(means, Tensor):
            return means + normals * means.new_tensor(self.noise_std)
        return means + normals * self.noise_std


@dataclass(frozen=True, eq=False)
class MDP:
    """A task and its mean next state as a function of state and action.

    Any inputs of the function beyond state and action are extra controls in [−1, 1]. The planner chooses
    them along with the action; the reward and the real environment never see them.
    """

    task: Task
    dynamics: Function

    @property
    def extra_controls(self) -> int:
        return self.dynamics.input_dim - self.task.input_dim

    @property
    def reward(self) -> Reward:
        if self.task.reward is None:
            raise ValueError("planning needs a reward, and this task has none")
        return self.task.reward

    @property
    def control_box(self) -> tuple[Array, Array]:
        ones = np.ones(self.extra_controls)
        return np.concatenate([self.task.action_low, -ones]), np.concatenate([self.task.action_high, ones])


class Policy(Protocol):
    def act(self, step: int, states: Array) -> Array:
        """[n, state_dim] -> [n, action_dim]. Steps count from 0."""


class Planner(Protocol):
    def plan(self, mdp: MDP, rng: np.random.Generator) -> Policy:
        """A time-indexed policy for `mdp`."""
