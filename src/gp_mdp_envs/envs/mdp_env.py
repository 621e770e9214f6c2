"""The Gymnasium environment of an MDP."""

import math
from collections.abc import Mapping

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import TaskEnv, checked_options
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import LARGEST_DIM, Task


class MDPEnv(TaskEnv):
    """A Gymnasium environment for any `MDP`: s₁ from the task's start, and s′ ~ N(f(s, a), σ²).

    A step pays r(s, a), and step H sets `terminated`.

    Args:
        mdp: Its task needs a reward and a `noise_std`.
        time_aware: Whether the share of the episode that is left is appended to the observation.
        render_mode: None, "rgb_array" or "human".
    """

    success_reward: float | None = None
    """If set, `info["is_success"]` says whether any step of the episode so far has paid that much."""

    def __init__(self, mdp: MDP, *, time_aware: bool = False, render_mode: str | None = None) -> None:
        require_playable(mdp)
        if mdp.task.is_bandit:
            raise ValueError("MDPEnv needs a task with states, and this one has state_dim=0")
        super().__init__(mdp, render_mode=render_mode)
        self.show_time(checks.flag("time_aware", time_aware) or mdp.task.time_aware)
        self._state, self._best_reward = np.zeros(mdp.task.state_dim), -math.inf

    def show_time(self, time_aware: bool) -> None:
        self._become(self._mdp.with_clock(horizon=self.task.horizon, time_aware=time_aware))
        low, high = self.task.state_bounds or np.outer([-np.inf, np.inf], np.ones(self.task.state_dim))
        if time_aware:
            low, high = np.append(low, 0.0), np.append(high, 1.0)
        self.observation_space = gym.spaces.Box(low, high, dtype=np.float64)

    def dynamics(self, states: ArrayLike, actions: ArrayLike) -> Array:
        """The true mean next states [..., ds], for oracles and plots.

        Args:
            states: [..., ds].
            actions: [..., da]. They are clipped as in `step`.
        """
        return self._mdp.dynamics(self.task.inputs_of(states, actions))

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Array, dict[str, bool]]:
        """Start an episode.

        Args:
            seed: Of start states and noise.
            options: `mdp_seed` changes the MDP from now on, and `state` [ds] is where this episode starts.
        """
        known = ("state",) if self.mdp_seed is None else ("mdp_seed", "state")
        options = checked_options(options, *known)
        start = checked_start(options["state"], self.task) if "state" in options else None
        super().reset(seed=seed)
        self._use_mdp(options)
        self._step, self._trail, self.start_was_given = 0, [], start is not None
        self._best_reward = -math.inf
        if start is None:
            start = self._mdp.task.first_states(self.np_random.standard_normal(self.task.state_dim))
        return self._arrive(start, 0), self._info()

    def step(self, action: ArrayLike) -> tuple[Array, float, bool, bool, dict[str, bool]]:
        x = np.array(self._state.tolist() + self._clipped_action(action))
        task = self._mdp.task
        reward = task.reward.at_point(x)
        if abs(reward) > task.reward_bound:
            require_bounded(np.array([reward]), task)
        mean = self._mdp.dynamics.at_point(x)
        if not math.isfinite(sum(mean.tolist())):
            raise not_finite(mean, x)
        self._trail.append(x)
        self._step = len(self._trail)
        observation = self._arrive(task.arrive(mean, self.np_random.standard_normal(len(mean))), self._step)
        self.gp_mdp_receipt = self._step, x, reward, self._state
        self._best_reward = max(self._best_reward, reward)
        return observation, reward, self._step == self.task.horizon, False, self._info()

    def _info(self) -> dict[str, bool]:
        return {} if self.success_reward is None else {"is_success": self._best_reward >= self.success_reward}

    def _arrive(self, state: Array, step: int) -> Array:
        self._state = state
        if self.render_mode == "human":
            self.render()
        if self.task.time_aware:
            return np.array([*self._state.tolist(), 1 - step / self.task.horizon])
        return self._state.copy()

    def _points_to_draw(self) -> Array:
        return np.vstack([super()._points_to_draw()[:, : self.task.state_dim], self._state])


def require_playable(mdp: MDP) -> None:
    """Refuses by name what the environment and the oracle would get wrong."""
    if not isinstance(mdp, MDP):
        raise TypeError(f"mdp must be an MDP(task, dynamics), got {mdp!r}")
    task = mdp.task
    if task.noise_std is None or (task.reward is None and not task.is_bandit):
        raise ValueError("the task needs a reward and a noise_std, which may be 0")
    unsupported = {
        "terminal": task.terminal is not None,
        "discount": task.discount != 1,
        "discrete": task.discrete,
        "outlasts_horizon": task.outlasts_horizon,
        "extra controls": mdp.extra_controls > 0,
    }
    if name := next((name for name, is_set in unsupported.items() if is_set), None):
        raise ValueError(
            f"MDPEnv and solve do not support {name}: every episode has `horizon` steps of continuous actions, and "
            "all count alike. Write an ending as a state that the dynamics never leave"
        )
    checks.integer("state_dim", task.state_dim, least=0, most=LARGEST_DIM)
    checks.integer("the number of actions", task.action_dim, most=LARGEST_DIM)
    if task.state_bounds is not None and not np.less(*task.state_bounds).all():
        raise ValueError(f"state_bounds must have each lowest value below its highest, got {task.state_bounds}")
    x = np.r_[task.bounded(task.start[0]), (task.action_low + task.action_high) / 2]
    if not np.isfinite(mean := mdp.dynamics(np.tile(x, (task.input_dim + 1, 1)))[0]).all():
        raise not_finite(mean, x)


def checked_start(state: object, task: Task, *copies: int) -> Array:
    start = checks.vectors("state", state, task.state_dim)
    if start.shape not in (shapes := sorted({(task.state_dim,), (*copies, task.state_dim)})):
        raise ValueError(f"state must have shape {' or '.join(map(str, shapes))}, got shape {start.shape}")
    if not np.array_equal(start, task.bounded(start)):
        raise ValueError(f"state must lie within the state_bounds {task.state_bounds}, got {start}")
    return start


def require_bounded(rewards: Array, task: Task) -> None:
    largest = rewards[np.abs(rewards).argmax()]
    if abs(largest) > task.reward_bound * (1 + 1e-6):
        raise ValueError(
            f"reward returned {largest:g}, beyond reward_bound={task.reward_bound:g}; pass a larger reward_bound"
        )


def not_finite(means: Array, x: Array) -> Exception:
    if np.isnan(means).any() and np.abs(x).max() < 1e30:
        return ValueError(f"the dynamics returned NaN at (state, action) = {x.tolist()}")
    return OverflowError("the state overflowed: these dynamics are unstable; lower signal_std or horizon")
