"""The Gymnasium environment whose dynamics are a draw from a GP prior."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Function
from gp_mdp_envs.prior import Prior
from gp_mdp_envs.rewards import Bump, Bumps, Reward
from gp_mdp_envs.seeding import Stream, generator
from gp_mdp_envs.task import MDP, Task

LARGEST_DIM = 64
LONGEST_HORIZON = 100_000


class DrawnEnv(gym.Env[Array, Array]):
    """What the MDP and the bandit share: a task, one hidden function, checked actions and rendering."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, task: Task, *, mdp_seed: int, render_mode: str | None) -> None:
        if render_mode is not None:
            checks.one_of("render_mode", render_mode, self.metadata["render_modes"])
        self.task, self.render_mode = task, render_mode
        self.mdp_seed = checks.integer("mdp_seed", mdp_seed, least=0)
        self._function: Function = task.prior.draw(
            generator(self.mdp_seed, Stream.DYNAMICS), input_dim=task.input_dim, output_dim=task.state_dim or 1
        )
        self.action_space = gym.spaces.Box(task.action_low.astype("f"), task.action_high.astype("f"))
        self._bound = task.action_bound
        self._step: int | None = None
        self._trail: list[Array] = []  # the inputs played, for scoring and drawing
        self._renderer: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_renderer": None}

    @property
    def mdp(self) -> MDP:
        """The task and the true function, for oracles and plots. A learner must not read it."""
        return MDP(self.task, self._function)

    def episode_inputs(self) -> Array:
        """The (state, action) rows of the present episode so far."""
        return np.reshape(self._trail[len(self._trail) - (self._step or 0) :], (-1, self.task.input_dim))

    def _clipped_action(self, action: Any) -> list[float]:
        """The action as plain floats, which are quicker than a small array. Changes nothing if it raises."""
        if self._step is None:
            raise gym.error.ResetNeeded("step() was called before reset()")
        if self._step == self.task.horizon:
            raise EpisodeOver(f"step() was called after the episode ended at step {self._step}; call reset()")
        try:
            array = np.asarray(action, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"action must be an array of numbers, got {action!r}") from error
        if array.shape != self.task.action_low.shape:
            raise ValueError(f"action must have shape {self.task.action_low.shape}, got shape {array.shape}")
        values, bound = array.tolist(), self._bound
        if not all(map(math.isfinite, values)):
            raise ValueError(f"action must be finite, got NaN or infinity in {values}")
        return [bound if value > bound else -bound if value < -bound else value for value in values]

    def render(self) -> Any:
        if self.render_mode is None:
            return gym.logger.warn('render() needs gym.make(..., render_mode="rgb_array") or "human"')
        if self._renderer is None:
            from gp_mdp_envs.render import Renderer  # Matplotlib is slow to import

            self._renderer = Renderer(self.mdp, window=self.render_mode == "human")
        return self._renderer.frame(self._points_to_draw(), seconds=1 / self.metadata["render_fps"])

    def _points_to_draw(self) -> Array:
        return np.reshape(self._trail, (-1, self.task.input_dim))

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
        self._renderer = None


class EpisodeOver(gym.error.ResetNeeded, RuntimeError):
    pass


def action_box(action_dim: int, action_bound: float) -> tuple[Array, Array]:
    size = checks.integer("action_dim", action_dim, most=LARGEST_DIM)
    bound = checks.positive("action_bound", action_bound)
    return np.full(size, -bound), np.full(size, bound)


def kernel_scales(kernel: Any, usual: Mapping[str, Any], **given: Any) -> dict[str, Any]:
    """An id's usual scales complete a kernel's name. They do not apply to a GPyTorch kernel, which has its own."""
    scales = dict(usual) if isinstance(kernel, str) else {}
    return scales | {name: value for name, value in given.items() if value is not None}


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
    ) -> None:
        state_dim = checks.integer("state_dim", state_dim, most=LARGEST_DIM)
        noise_std = checks.positive("noise_std", noise_std)
        low, high = action_box(action_dim, action_bound)
        function = Bumps((Bump((1.0,) * state_dim),)) if reward is None else reward
        self._reward = Reward(function, state_dim=state_dim, action_dim=action_dim)
        scales = kernel_scales(kernel, _scales or {}, lengthscale=lengthscale, signal_std=signal_std)
        task = Task(
            state_dim=state_dim,
            horizon=checks.integer("horizon", horizon, most=LONGEST_HORIZON),
            action_low=low,
            action_high=high,
            prior=Prior(kernel, mean=mean, noise_std=noise_std, **scales).frozen(state_dim + action_dim),
            noise_std=noise_std,
            reward=self._reward,
            reward_bound=checks.positive("reward_bound", reward_bound),
            time_aware=checks.flag("time_aware", time_aware),
        )
        super().__init__(task, mdp_seed=mdp_seed, render_mode=render_mode)
        lowest = np.array([-np.inf] * state_dim + [0.0] * time_aware)
        highest = np.array([np.inf] * state_dim + [1.0] * time_aware)
        self.observation_space = gym.spaces.Box(lowest, highest, dtype=np.float64)
        self._state = np.zeros(state_dim)

    def dynamics(self, states: Any, actions: Any) -> Array:
        """The true mean next state, for oracles and plots. Actions are clipped as in `step`."""
        return self._function(self.task.inputs_of(states, actions))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._step, self._trail = 0, []
        return self._arrive(np.zeros(self.task.state_dim), 0), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        x = np.array(self._state.tolist() + self._clipped_action(action))
        reward = self._reward.at_point(x)
        if abs(reward) > self.task.reward_bound:
            require_bounded(np.array([reward]), self.task)
        mean = self._function.at_point(x)
        if not math.isfinite(sum(mean.tolist())):
            raise state_overflow()
        self._trail.append(x)
        self._step = len(self._trail)
        return self._arrive(mean, self._step), reward, self._step == self.task.horizon, False, {}

    def _arrive(self, mean: Array, step: int) -> Array:
        self._state = self.task.add_noise(mean, self.np_random.standard_normal(len(mean)))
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
