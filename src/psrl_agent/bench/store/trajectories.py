"""A run's steps, and their file."""

import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gp_mdp_envs.checks import Array


class Trajectory(NamedTuple):
    """One episode of T steps.

    Attributes:
        observations: [T + 1, size], flattened, as the agent saw them.
        actions: [T, actions].
        rewards: [T].
    """

    observations: Array
    actions: Array
    rewards: Array


def packed(trajectories: Sequence[Trajectory]) -> bytes:
    file, (observations, actions, rewards) = io.BytesIO(), map(np.concatenate, zip(*trajectories, strict=True))
    ends = np.cumsum([len(each.rewards) for each in trajectories])
    np.savez_compressed(file, ends=ends, observations=observations, actions=actions, rewards=rewards)
    return file.getvalue()


def read_trajectories(path: Path, episodes: dict[str, Any]) -> list[Trajectory] | None:
    """None if the file is missing, damaged, or not of these episodes."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            ends, observations, actions, rewards = (arrays[name] for name in ("ends", *Trajectory._fields))
        found = [
            Trajectory(observations[start + i : end + i + 1], actions[start:end], rewards[start:end])
            for i, (start, end) in enumerate(itertools.pairwise([0, *ends[: len(episodes["steps"])]]))
        ]
    except Exception:  # a damaged zip fails in a dozen ways
        return None
    if [[len(part) for part in each] for each in found] != [[steps + 1, steps, steps] for steps in episodes["steps"]]:
        return None
    return found if np.allclose([each.rewards.sum() for each in found], episodes["return"]) else None
