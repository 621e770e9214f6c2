"""The Gymnasium environment whose dynamics are a draw from a GP prior."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import DrawnEnv, action_box, checked_options, kernel_scales
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.bumps import Bump, Bumps
from gp_mdp_envs.mdp.task import LARGEST_DIM, Task


class GPMDPEnv(DrawnEnv):
    """s₁ ~ N(0, σ²I) and s′ ~ N(f(s, a), σ²I), where `mdp_seed` picks f. See docs/environments.md."""

    def __init__(
        self,
        *,
        mdp_seed: int = 0,
        state_dim: int = 2,
        action_dim: int = 2,
        horizon: int = 20,
        noise_std: float = 0.1,
        action_bound: float = 1.0,
        kernel: Any = "rbf",
        lengthscale: Any = None,
        signal_std: float | None = None,
        mean: str = "zero",
        reward: Callable[[Array, Array], Any] | None = None,
        reward_bound: float = 1.0,
        time_aware: bool = False,
        render_mode: str | None = None,
        _scales: Mapping[str, Any] | None = None,
        _bumps: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        state_dim = checks.integer("state_dim", state_dim, most=LARGEST_DIM)
        noise_std = checks.positive("noise_std", noise_std)
        low, high = action_box(action_dim, action_bound)
        scales = kernel_scales(kernel, _scales or {}, lengthscale=lengthscale, signal_std=signal_std)
        bumps = tuple(Bump(**{**each, "centre": tuple(each["centre"])}) for each in _bumps)
        task = Task(
            state_dim=state_dim,
            horizon=checks.integer("horizon", horizon),
            action_low=low,
            action_high=high,
            prior=Prior(kernel, mean=mean, noise_std=noise_std, **scales).frozen(state_dim + action_dim),
            noise_std=noise_std,
            reward=Bumps(bumps or (Bump((1.0,) * state_dim),)) if reward is None else reward,
            reward_bound=checks.positive("reward_bound", reward_bound),
            time_aware=checks.flag("time_aware", time_aware),
        )
        super().__init__(self._whole(task), mdp_seed=mdp_seed, render_mode=render_mode)
        state_dim = self.task.state_dim
        lowest = np.array([-np.inf] * state_dim + [0.0] * time_aware)
        highest = np.array([np.inf] * state_dim + [1.0] * time_aware)
        self.observation_space = gym.spaces.Box(lowest, highest, dtype=np.float64)
        self._state = np.zeros(state_dim)

    def _whole(self, task: Task) -> Task:
        """The environment's task, given the one that its arguments describe."""
        return task

    def dynamics(self, states: Any, actions: Any) -> Array:
        """The true mean next state, for oracles and plots. Actions are clipped as in `step`."""
        return self._function(self.task.inputs_of(states, actions))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        """The option `mdp_seed` changes the MDP from now on, and `state` is where this episode starts."""
        options = checked_options(options, "mdp_seed", "state")
        start = None if "state" not in options else checks.vectors("state", options["state"], self.task.state_dim)
        if start is not None and start.ndim > 1:
            raise ValueError(f"state must have shape ({self.task.state_dim},), got shape {start.shape}")
        super().reset(seed=seed)
        self._use_mdp(options.get("mdp_seed", self.mdp_seed))
        self._step, self._trail, self.start_was_given = 0, [], start is not None
        return self._arrive(self._noisy(np.zeros(self.task.state_dim)) if start is None else start, 0), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        x = np.array(self._state.tolist() + self._clipped_action(action))
        reward = self.task.reward.at_point(x)
        if abs(reward) > self.task.reward_bound:
            require_bounded(np.array([reward]), self.task)
        mean = self._function.at_point(x)
        if not math.isfinite(sum(mean.tolist())):
            raise state_overflow()
        self._trail.append(x)
        self._step = len(self._trail)
        observation = self._arrive(self._noisy(mean), self._step)
        self.gp_mdp_receipt = self._step, x, reward, self._state
        return observation, reward, self._step == self.task.horizon, False, {}

    def _noisy(self, mean: Array) -> Array:
        return self.task.arrive(mean, self.np_random.standard_normal(len(mean)))

    def _arrive(self, state: Array, step: int) -> Array:
        self._state = state
        if self.render_mode == "human":
            self.render()
        if self.task.time_aware:
            return np.array([*self._state.tolist(), 1 - step / self.task.horizon])
        return self._state.copy()

    def _points_to_draw(self) -> Array:
        return np.vstack([super()._points_to_draw()[:, : self.task.state_dim], self._state])


def require_bounded(rewards: Array, task: Task) -> None:
    largest = rewards[np.abs(rewards).argmax()]
    if abs(largest) > task.reward_bound * (1 + 1e-6):
        raise ValueError(
            f"reward returned {largest:g}, beyond reward_bound={task.reward_bound:g}; pass a larger reward_bound"
        )


def state_overflow() -> OverflowError:
    return OverflowError("the state overflowed: these dynamics are unstable; lower signal_std or horizon")
