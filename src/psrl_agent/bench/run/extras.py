"""Trajectories, and the columns that users compute from them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from psrl_agent.bench.specs.spec import Extras, refuse_past
from psrl_agent.bench.store.trajectories import Trajectory, packed
from psrl_agent.importing import import_named
from psrl_agent.reporting.frames import EXPLOIT

MOST_NUMBERS = 2**25  # in one run's trajectories


class Recorder(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.trajectories: list[Trajectory] = []

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self._so_far: tuple[list, list, list] = [self._flat(observation)], [], []
        return observation, info

    def step(self, action: Any) -> Any:
        played, outcome = np.array(action).ravel(), self.env.step(action)
        for part, value in zip(
            self._so_far, (self._flat(outcome[0]), played, np.asarray(outcome[1]).item()), strict=True
        ):
            part.append(value)
        if outcome[2] or outcome[3]:
            self.trajectories.append(Trajectory(*(np.array(part, dtype=float) for part in self._so_far)))
        return outcome

    def _flat(self, observation: Any) -> Any:
        return gym.spaces.flatten(self.observation_space, observation)


def imported(extras: Extras) -> Extras:
    columns = {name: each if callable(each) else import_named(each) for name, each in extras.columns.items()}
    return dataclasses.replace(extras, columns=columns)


def require_room(extras: Extras, env: Any, episodes: int) -> None:
    if imported(extras):
        size = gym.spaces.flatdim(env.observation_space) + int(np.prod(env.action_space.shape)) + 1
        refuse_past("numbers in one run's trajectories", episodes * env.horizon * size, MOST_NUMBERS)


def record_of_extras(
    extras: Extras, trajectories: Sequence[Trajectory], exploit_regrets: list[float]
) -> dict[str, Any]:
    """It is made after the run, so that a user's function takes neither the agent's time nor its random numbers."""
    record: dict[str, Any] = {"trajectories": packed(trajectories)} if extras.trajectories else {}
    if extras.evaluate_every:
        record |= {"evaluate_every": extras.evaluate_every, "columns": {EXPLOIT: exploit_regrets}}
    for name, function in imported(extras).columns.items():
        try:
            values = [
                np.asarray(function(Trajectory(*map(np.copy, each))), dtype=float).item() for each in trajectories
            ]
        except Exception as error:
            raise ValueError(f"the column {name!r} must give one number per episode, but: {error!r}") from error
        record.setdefault("columns", {})[name] = values
    return record
