"""Stable-Baselines3's `predict` on top of a time-indexed policy."""

from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.sampling import SamplingPolicy
from gp_mdp_envs.task import Policy
from psrl_agent.agents.world import World


def predict(
    world: World, policy: Policy, observation: Any, state: Any, episode_start: Any
) -> tuple[Array, tuple[Array, ...]]:
    """`state` is (steps,), or (steps, plans) where a sampling planner starts from its last plans."""
    states = world.states(observation)
    count = len(states)
    steps = np.zeros(count, dtype=np.int64) if state is None else _per_row("state[0]", state[0], count, np.int64)
    if episode_start is not None:
        steps[_per_row("episode_start", episode_start, count, bool)] = 0
    steps %= world.horizon
    actions = np.zeros((count, len(world.action_box[0])))
    memory: tuple[Array, ...] = ()
    if isinstance(policy, SamplingPolicy):
        plans = policy.blank_plans(count)
        if state is not None and len(state) > 1 and np.shape(state[1]) == plans.shape:
            plans[steps > 0] = state[1][steps > 0]
        memory = (plans,)
    for step in np.unique(steps).tolist():
        rows = steps == step
        if isinstance(policy, SamplingPolicy):
            actions[rows], plans[rows] = policy.replan(step, states[rows], plans[rows])
        else:
            actions[rows] = policy.act(step, states[rows])
    batch = np.shape(observation)[: np.ndim(observation) - len(world.observation_space.shape)]
    return world.playable(actions, count).reshape(*batch, *world.action_space.shape), (steps + 1, *memory)


def _per_row(name: str, value: Any, count: int, dtype: type) -> Array:
    array: Array = np.array(value, dtype=dtype).ravel()
    if len(array) not in (1, count):
        raise ValueError(f"{name} must have one entry per observation ({count}), got {len(array)}")
    return np.resize(array, count)
