"""A plant's limits and constraints, as the one function that the MPC keeps at or below 0."""

import functools

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.experience import Transitions
from psrl_agent.agents.plant import Plant
from psrl_agent.models.learned.lags import Lags
from psrl_agent.models.learned.rows import spread, thinned
from psrl_agent.planning.mpc.limits import Limits

PROBES = 200


def limits_of(plant: Plant, task: Task, lags: Lags, data: Transitions, *, scales: Array, steps: int) -> Limits:
    """`scales` are the observation's. A constraint's is its spread over the states seen, under any actions."""
    rng, sides = np.random.default_rng(0), [side.coordinate for side in plant.sides]
    states = np.resize(thinned(data.next_states, PROBES), (PROBES, task.state_dim))
    first, second = (
        plant.overshoots(states, rng.uniform(task.action_low, task.action_high, (PROBES, task.action_dim)))
        for _ in range(2)
    )
    units = spread(first, np.maximum(1e-2 * np.abs(first[0]), 1e-2))
    units[: len(sides)] = scales[sides]
    seen = (
        plant.overshoots(np.r_[data.states, data.next_states], np.r_[data.actions, data.actions]) / units
        if data.size
        else first[:0]
    )
    return Limits(
        function=functools.partial(_overshoots, plant, lags, units),
        columns=lags.present if plant.constraints else np.unique(sides).astype(int),
        reads_action=(first != second).any(0),
        seen=np.array([seen.min(0), seen.max(0)]) if data.size else seen,
        risk=plant.risk,
        steps=steps,
    )


def _overshoots(plant: Plant, lags: Lags, units: Array, x: Array) -> Array:
    states, actions = x[..., : lags.observation_dim], x[..., lags.state_dim : lags.state_dim + lags.action_dim]
    return plant.overshoots(states, actions) / units
