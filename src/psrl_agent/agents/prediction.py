"""Stable-Baselines3's `predict` on top of an episode."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import act_with_memory
from psrl_agent.agents.adapters.interface import EnvInterface
from psrl_agent.agents.episode import Episode

NO_STATE = "a model's history needs the earlier steps: pass back to predict the state that it returned"
NO_STATE_FOR_LIMITS = (
    "this plant's limits cannot be kept without the earlier steps: pass back to predict the state that it returned. "
    "For an observation that begins an episode at rest, pass episode_start=True"
)


@dataclass
class Predictor:
    interface: EnvInterface
    episode: Episode
    """At its first step, which it never takes."""
    has_warned: bool = False
    calls_without_state: int = 0

    def __call__(self, observation: Any, state: Any, episode_start: Any) -> tuple[Array, tuple[Array, ...]]:
        """`state` is (steps,), or (steps, memory), where the memory has a row or an episode for each observation."""
        given, observation = observation, self.interface.in_order(observation)
        interface, is_feedback = self.interface, self.episode.strategy.is_feedback
        states = interface.states(observation, may_be_missing=state is not None and not is_feedback)
        if not self.has_warned and (doubt := interface.doubt_of_units(states)):
            warnings.warn(doubt, stacklevel=3)
            self.has_warned = True
        is_unsaid = state is None and not (episode_start is not None and np.all(episode_start))
        self.calls_without_state = self.calls_without_state + 1 if is_unsaid else 0
        if self.calls_without_state > 1 and self._limits_need_past:
            raise ValueError(NO_STATE_FOR_LIMITS)
        if self.calls_without_state == 3 and self._has_history:
            warnings.warn(NO_STATE, stacklevel=3)
        count = len(states)
        steps = np.zeros(count, dtype=np.int64) if state is None else _per_row("state[0]", state[0], count, np.int64)
        if episode_start is not None:
            steps[_per_row("episode_start", episode_start, count, bool)] = 0
        if is_feedback or not interface.task.outlasts_horizon:
            steps %= interface.horizon
        before = np.asarray(state[1]) if state is not None and len(state) > 1 and len(state[1]) == count else None
        if before is not None and (before.dtype == object) == is_feedback:  # from before the agent changed its planner
            before = None
        actions, after = (self._together if is_feedback else self._one_by_one)(steps, states, before)
        interface.labels.remember(observation=given)
        batch = np.shape(observation)[: np.ndim(observation) - len(interface.observation_shape)]
        return interface.playable(actions, count).reshape((*batch, *interface.action_space.shape)), (steps + 1, *after)

    @property
    def _has_history(self) -> bool:
        return bool(self.episode.strategy.knowledge.belief.lags.length)

    @property
    def _limits_need_past(self) -> bool:
        plant = self.episode.strategy.knowledge.belief.plant
        return plant.rate_limit is not None or (plant.has_limits and self._has_history)

    def _together(self, steps: Array, states: Array, before: Array | None) -> tuple[Array, tuple[Array, ...]]:
        actions = np.zeros((len(states), self.interface.task.action_dim))
        after: tuple[Array, ...] = ()
        assert self.episode.policy is not None
        for step in np.unique(steps).tolist():
            rows = steps == step
            earlier = before[rows] if step and before is not None else None
            actions[rows], memory = act_with_memory(self.episode.policy, step, states[rows], earlier)
            if memory is not None:
                after = after or (np.zeros((len(states), *memory.shape[1:])),)
                after[0][rows] = memory
        return actions, after

    def _one_by_one(self, steps: Array, states: Array, before: Array | None) -> tuple[Array, tuple[Array, ...]]:
        episodes = [
            copy.copy(before[i]) if step and before is not None else self.episode.fork(step)
            for i, step in enumerate(steps.tolist())
        ]
        actions = [np.ravel(each.act_at(row)) for each, row in zip(episodes, states, strict=True)]
        return np.array(actions), (np.array(episodes),)


def _per_row(name: str, value: Any, count: int, dtype: type) -> Array:
    array: Array = np.array(value, dtype=dtype).ravel()
    if len(array) not in (1, count):
        raise ValueError(f"{name} must have one entry per observation ({count}), got {len(array)}")
    return np.resize(array, count)
