"""Stable-Baselines3's `predict` on top of a time-indexed policy."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import Policy, act_with_memory
from psrl_agent.agents.adapters.interface import EnvInterface
from psrl_agent.agents.plants.policy import PlantPolicy

NO_STATE = "a plant's history and rate_limit need the earlier steps: pass back to predict the state that it returned"


@dataclass
class Predictor:
    interface: EnvInterface
    policy: Policy
    has_warned: bool = False
    calls_without_state: int = 0

    def __call__(self, observation: Any, state: Any, episode_start: Any) -> tuple[Array, tuple[Array, ...]]:
        """`state` is (steps,), or (steps, memory) where the policy has one."""
        given, observation = observation, self.interface.in_order(observation)
        interface, states = self.interface, self.interface.states(observation)
        if not self.has_warned and (doubt := interface.doubt_of_units(states)):
            warnings.warn(doubt, stacklevel=3)
            self.has_warned = True
        self.calls_without_state = self.calls_without_state + 1 if state is None else 0
        if self.calls_without_state == 3 and isinstance(self.policy, PlantPolicy) and self.policy.needs_memory:
            warnings.warn(NO_STATE, stacklevel=3)
        count = len(states)
        steps = np.zeros(count, dtype=np.int64) if state is None else _per_row("state[0]", state[0], count, np.int64)
        if episode_start is not None:
            steps[_per_row("episode_start", episode_start, count, bool)] = 0
        if not (isinstance(self.policy, PlantPolicy) and interface.task.outlasts_horizon):
            steps %= interface.horizon
        before = np.asarray(state[1]) if state is not None and len(state) > 1 and len(state[1]) == count else None
        actions = np.zeros((count, interface.task.action_dim))
        after: tuple[Array, ...] = ()
        for step in np.unique(steps).tolist():
            rows = steps == step
            earlier = before[rows] if step and before is not None else None
            actions[rows], memory = act_with_memory(self.policy, step, states[rows], earlier)
            if memory is not None:
                after = after or (np.zeros((count, *memory.shape[1:])),)
                after[0][rows] = memory
        interface.labels.remember(observation=given)
        batch = np.shape(observation)[: np.ndim(observation) - len(interface.observation_shape)]
        return interface.playable(actions, count).reshape((*batch, *interface.action_space.shape)), (steps + 1, *after)


def _per_row(name: str, value: Any, count: int, dtype: type) -> Array:
    array: Array = np.array(value, dtype=dtype).ravel()
    if len(array) not in (1, count):
        raise ValueError(f"{name} must have one entry per observation ({count}), got {len(array)}")
    return np.resize(array, count)
