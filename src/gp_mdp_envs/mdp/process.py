"""An MDP, and the one rule by which it moves."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import Function, as_function
from gp_mdp_envs.functions.of_arrays import OfArrays
from gp_mdp_envs.mdp.rewards import Reward
from gp_mdp_envs.mdp.scales import Scales, scales_of
from gp_mdp_envs.mdp.task import Task


class MDP:
    """A task, and its mean next state as a function of state and action.

    Args:
        task: What is known of the problem.
        dynamics: `dynamics(states, actions)`, from arrays [n, ds] and [n, da] to [n, ds]; or a function of one
            tensor x [n, ds + da]. Any further inputs of a `Function` are extra controls in [−1, 1]. The planner
            chooses them with the action, and the reward and the real environment never see them.
        scales: Where states lie and how fast the dynamics change, for planners; by default the task's.
    """

    def __init__(self, task: Task, dynamics: Callable[..., ArrayLike], scales: Scales | None = None) -> None:
        self.task, self._scales = task, scales
        sizes = {"input_dim": task.input_dim, "output_dim": task.output_dim}
        self.dynamics = (
            OfArrays("dynamics", dynamics, **sizes) if _takes_two(dynamics) else as_function(dynamics, **sizes)
        )

    def with_clock(self, *, horizon: int, time_aware: bool) -> "MDP":
        if (horizon, time_aware) == (self.task.horizon, self.task.time_aware):
            return self
        return MDP(replace(self.task, horizon=horizon, time_aware=time_aware), self.dynamics)

    @functools.cached_property
    def scales(self) -> Scales:
        return self._scales or scales_of(self.task)

    @property
    def extra_controls(self) -> int:
        return self.dynamics.input_dim - self.task.input_dim

    @property
    def reward(self) -> Reward:
        if self.task.reward is None:
            raise ValueError("planning needs a reward, and this task has none")
        return self.task.reward

    @property
    def control_box(self) -> Box:
        """The lowest and the highest controls, each [da + extra controls]."""
        ones = np.ones(self.extra_controls)
        return np.concatenate([self.task.action_low, -ones]), np.concatenate([self.task.action_high, ones])

    def allowed(self, controls: Tensor) -> Tensor:
        """Controls in their box, with any discrete actions rounded."""
        if not self.task.discrete:
            return controls
        return torch.cat([controls[..., : self.task.action_dim].round(), controls[..., self.task.action_dim :]], -1)

    def stand_in(self, box: Box | None) -> Function:
        """The dynamics, in a form that may be cheaper for states in `box`."""
        if box is None:
            return self.dynamics
        low, high = (np.concatenate(bounds) for bounds in zip(box, self.control_box, strict=True))
        room = 1e-3 * np.maximum(1, np.abs(low)) * (low == high)  # a box needs some width to interpolate in
        return self.dynamics.within(low - room, high + room, state_dim=self.task.state_dim)

    def step(self, states: Tensor, controls: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """One step of many episodes, on tensors.

        Args:
            states: [..., ds].
            controls: [..., da + extra controls].
            normals: Standard normal numbers, which are broadcast against `states`.

        Returns:
            The next states [..., ds], and the weight [...] of all that is paid after them.
        """
        means = self.dynamics.evaluate(torch.cat([states, controls], -1).flatten(0, -2))
        reached = self.task.arrive(means.reshape(states.shape), normals)
        return reached, self.continuation(reached)

    def continuation(self, states: Tensor) -> Tensor:
        """The chance that an episode goes on from these states, times the discount: [..., ds] -> [...]."""
        if self.task.terminal is None:
            return states.new_full(states.shape[:-1], self.task.discount)
        return self.task.discount * (1 - self.task.terminal(states.flatten(0, -2))).view(states.shape[:-1])

    def total(self, rewards: Tensor, continuations: Sequence[Tensor]) -> Tensor:
        """r₀ + r₁ + c₁·r₂ + c₁·c₂·r₃ + …, from rewards [steps, ...] and the weights c that `step` gave in turn."""
        weights = [torch.ones_like(rewards[0])] * 2 + list(continuations)
        return (rewards * torch.stack(weights[: len(rewards)]).cumprod(0)).sum(0)


class Embedded(MDP):
    """It is `latent` in the states s · `projection`. No other direction of the state matters, so its values are that
    one's.
    """

    def __init__(self, task: Task, dynamics: Function, *, latent: MDP, projection: Array) -> None:
        super().__init__(task, dynamics)
        self.latent, self.projection = latent, projection
        if isinstance(latent, Embedded):
            self.latent, self.projection = latent.latent, projection @ latent.projection

    def with_clock(self, *, horizon: int, time_aware: bool) -> "Embedded":
        task = super().with_clock(horizon=horizon, time_aware=time_aware).task
        latent = self.latent.with_clock(horizon=horizon, time_aware=time_aware)
        return Embedded(task, self.dynamics, latent=latent, projection=self.projection)

    def latent_of(self, rows: Array) -> Array:
        """Of states, or of states and actions."""
        states, actions = np.split(rows, [self.task.state_dim], axis=-1)
        return np.concatenate([states @ self.projection, actions], -1)


def _takes_two(function: Callable[..., ArrayLike]) -> bool:
    if isinstance(function, Function):
        return False
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) == 2
