"""Telling an environment's own time limit, which it reports as `terminated`, from a state that ends episodes."""

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.experience import Transitions


def ended_by_state(data: Transitions, horizon: int) -> Array:
    """`data.terminated`, less the endings that a clock explains.

    Those come at a step that no trajectory has outlived, so a wrong guess does not last. One alone may be a fall or a
    goal. It counts only at the horizon, or as the first ending and at a state within the range of the others; and not
    where all steps pay alike, since endings are then all that there is to plan for.
    """
    rows = np.arange(data.size)
    follows = np.r_[False, (data.states[1:] == data.next_states[:-1]).all(1) & ~data.terminated[:-1]]
    steps = 1 + rows - np.maximum.accumulate(np.where(follows, 0, rows))
    longest = steps == steps.max()
    if not data.terminated[longest].all() or data.terminated.all():
        return data.terminated
    end, passed = data.next_states[longest][0], data.next_states[~data.terminated]
    is_ordinary = data.terminated.sum() == 1 and ((passed.min(0) <= end) & (end <= passed.max(0))).all()
    pays_alike = np.ptp(data.rewards[~data.terminated]) == 0
    is_clock = longest.sum() > 1 or ((steps.max() >= horizon - 1 or is_ordinary) and not pays_alike)
    return data.terminated & ~longest if is_clock else data.terminated
