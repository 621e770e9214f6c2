"""What an agent reads from an environment before playing: its spaces, its horizon and perhaps a task."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.drawn import LARGEST_DIM
from gp_mdp_envs.task import Task
from psrl_agent.agents.transitions import Transitions

SUPPORTED = (
    f"supported are Box observations and bounded floating-point Box actions, of up to {LARGEST_DIM} numbers each"
)
_CHANGE_MEANING = (
    *(gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper),
    *(gym.vector.VectorObservationWrapper, gym.vector.VectorActionWrapper, gym.vector.VectorRewardWrapper),
)


@dataclass(frozen=True)
class World:
    observation_space: gym.spaces.Box
    action_space: gym.spaces.Box
    horizon: int
    task: Task | None = None

    @property
    def state_dim(self) -> int:
        return self.task.state_dim if self.task else math.prod(self.observation_space.shape)

    @property
    def action_box(self) -> tuple[Array, Array]:
        return self.action_space.low.ravel().astype(float), self.action_space.high.ravel().astype(float)

    @property
    def state_box(self) -> tuple[Array, Array]:
        """Infinite where the space is unbounded, or marks that with a huge number."""
        low, high = (bound.ravel().astype(float) for bound in (self.observation_space.low, self.observation_space.high))
        return np.where(low < -1e30, -np.inf, low), np.where(high > 1e30, np.inf, high)

    def states(self, observations: Any, name: str = "observation") -> Array:
        """One observation or a batch, as rows [n, state_dim]."""
        if self.task:
            states = self.task.states_of(observations, name)
            return states.reshape(math.prod(states.shape[:-1]), self.state_dim)
        return _rows(name, observations, self.observation_space.shape)

    def actions(self, actions: Any) -> Array:
        rows = _rows("actions", actions, self.action_space.shape)
        return rows.clip(self.task.action_low, self.task.action_high) if self.task else rows

    def playable(self, actions: Any, count: int) -> Array:
        """A policy's `count` actions as members of the action space."""
        space = self.action_space
        rows = _rows("the policy's actions", actions, (math.prod(space.shape),))
        return rows.reshape(count, *space.shape).astype(space.dtype).clip(space.low, space.high)

    def with_horizon(self, horizon: int | None) -> "World":
        _require_tasks_horizon(self.task, horizon)
        return replace(self, horizon=horizon or self.horizon)

    def warn_of_other_units(self, log: Transitions) -> None:
        """A task's states have no bounds, and its actions are clipped as its environment clips them."""
        states = np.concatenate([log.states, log.next_states])
        columns = () if self.task else (("state", states, self.state_box), ("action", log.actions, self.action_box))
        for name, rows, (low, high) in columns:
            slack = 0.05 * (high - low)  # for a sensor's noise
            for row, i in np.argwhere((rows < low - slack) | (rows > high + slack))[:1]:
                warnings.warn(
                    f"{name} coordinate {i} is {rows[row, i]:g} in these data, but its space runs from {low[i]:g} "
                    f"to {high[i]:g}; are the units the same?",
                    stacklevel=4,
                )

    def require_same(self, other: "World") -> None:
        """Data from one environment would be wrong in another."""
        differences = [
            f"{name} was {old} and is now {new}"
            for (name, old), new in zip(self._facts().items(), other._facts().values(), strict=True)
            if old != new
        ]
        if differences:
            raise ValueError(f"this agent has learned another environment ({differences[0]}); make a new agent")

    def _facts(self) -> dict[str, Any]:
        return {
            "the state dimension": self.state_dim,
            "the action space": self.action_space,
            "the prior": self.task and self.task.prior,
            "the observation space": None if self.task else self.observation_space,
        }


def _rows(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    size = math.prod(shape)
    if len(shape) != 1 and np.shape(value)[np.ndim(value) - len(shape) :] == shape:
        value = np.reshape(value, (-1, size))
    return checks.vectors(name, value, size).reshape(-1, size)


def is_sb3_vector(env: Any) -> bool:
    return hasattr(env, "step_wait") and hasattr(env, "env_method")


def read_world(env: Any, *, horizon: int | None) -> World:
    if not isinstance(env, gym.Env | gym.vector.VectorEnv) and not is_sb3_vector(env):
        raise TypeError(f"env must be a Gymnasium environment or a vector of them, such as gym.make(...), got {env!r}")
    for layer in _layers(env):
        if type(layer).__name__ in ("VecNormalize", "NormalizeObservation", "NormalizeReward"):
            raise ValueError(
                f"{type(layer).__name__} changes its units as it runs, which would make old transitions wrong; "
                "remove it, since the agent scales its data itself"
            )
    single = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
    spaces = getattr(env, f"{single}observation_space"), getattr(env, f"{single}action_space")
    check_spaces(*spaces)
    task = _attribute(env, "task")
    task = task if isinstance(task, Task) else None
    _require_tasks_horizon(task, horizon)
    if horizon is None:
        horizon = task.horizon if task else getattr(_attribute(env, "spec"), "max_episode_steps", None)
    if horizon is None:
        raise ValueError("the environment's spec has no max_episode_steps; pass horizon= to the agent")
    if task and (wrapper := _wrapper_that_changes(task, env, *spaces)):
        warnings.warn(f"{wrapper} changes what the task describes, so the agent learns without the task", stacklevel=4)
        task = None
    return World(*spaces, horizon, task)


def _require_tasks_horizon(task: Task | None, horizon: int | None) -> None:
    if task and horizon not in (None, task.horizon):
        raise ValueError(f"horizon={horizon} contradicts the environment's horizon, {task.horizon}; leave it out")


def check_spaces(observation_space: Any, action_space: Any) -> None:
    for name, space in (("observation", observation_space), ("action", action_space)):
        fits = isinstance(space, gym.spaces.Box) and 0 < math.prod(space.shape) <= LARGEST_DIM + (name != "action")
        if fits and name == "action":
            fits = np.issubdtype(space.dtype, np.floating) and max(abs(space.low).max(), abs(space.high).max()) < 1e30
        if not fits:
            raise ValueError(f"the {name} space {space} is not supported; {SUPPORTED}")


def _attribute(env: Any, name: str) -> Any:
    """An attribute of the environment, or of the first copy in a vector. None if it has none."""
    if is_sb3_vector(env):
        return env.get_attr(name, 0)[0] if env.has_attr(name) else None
    if isinstance(env, gym.Env):
        return env.spec if name == "spec" else getattr(env.unwrapped, name, None)
    core = env.unwrapped
    if hasattr(core, "call"):  # a missing attribute would kill a subprocess
        return core.call(name)[0] if core.call("has_wrapper_attr", name)[0] else None
    return getattr(core, name, None)


def _wrapper_that_changes(task: Task, env: Any, observations: gym.spaces.Box, actions: gym.spaces.Box) -> str | None:
    for layer in _layers(env):
        if isinstance(layer, _CHANGE_MEANING):
            return type(layer).__name__
    same_actions = actions.shape == task.action_high.shape and np.allclose(actions.high, task.action_high)
    same_observations = observations.shape == (task.state_dim + (task.time_aware or task.is_bandit),)
    return None if same_actions and same_observations else "A wrapper"


def _layers(env: Any) -> Iterator[Any]:
    while env is not None:
        yield env
        inner = vars(env)
        env = inner.get("env", inner.get("venv", inner.get("envs", [None])[0]))
