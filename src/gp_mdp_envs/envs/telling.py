"""The part of a task that an environment tells."""

import functools
from dataclasses import replace

import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.mdp.task import Task

ALL = "prior", "reward"


def checked_tell(given: object) -> frozenset[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple | set | frozenset | np.ndarray):
        raise ValueError(f'tell must be a list of some of "prior" and "reward", or () for neither; got {given!r}')
    return frozenset(checks.one_of("an entry of tell", name, ALL) for name in names)


@functools.lru_cache(maxsize=8)
def told(task: Task, tell: frozenset[str]) -> Task:
    """The noise and the reward's prior go with the prior of the dynamics, and so are never told where there is none."""
    if "prior" not in tell or task.prior is None:
        task = replace(task, prior=None, noise_std=None, reward_prior=None)
    return task if "reward" in tell else replace(task, reward=None)
