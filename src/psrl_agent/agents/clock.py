"""Telling an environment's own time limit, which it reports as `terminated`, from a state that ends episodes."""

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.experience import Transitions
from psrl_agent.models.learned.ending import LearnedEnding
from psrl_agent.models.learned.rows import depths


def ended_by_state(data: Transitions, horizon: int) -> Array:
    """`data.terminated`, less the endings that a clock explains.

    Those come at a step that no trajectory has outlived, so a wrong guess does not last. One alone may be a fall or a
    goal. It counts only at the horizon, or as the first ending and at a state within the range of the others; and not
    where all steps pay alike, since endings are then all that there is to plan for. Nor is it a clock if earlier
    endings show that states end episodes, and every one of these is like them or lies beyond all states passed.
    """
    steps = 1 + depths(data.states, np.where(data.terminated[:, None], np.nan, data.next_states))
    longest = steps == steps.max()
    if not data.terminated[longest].all() or data.terminated.all():
        return data.terminated
    ends, passed = data.next_states[longest], data.next_states[~data.terminated]
    within = ((passed.min(0) <= ends) & (ends <= passed.max(0))).all(1)
    if (earlier := data.terminated[~longest]).any():
        alike = LearnedEnding(data.next_states[~longest], earlier)(ends) > 0.5
        if (alike | ~within).all():
            return data.terminated
    is_ordinary = data.terminated.sum() == 1 and within.all()
    pays_alike = np.ptp(data.rewards[~data.terminated]) == 0
    is_clock = longest.sum() > 1 or ((steps.max() >= horizon - 1 or is_ordinary) and not pays_alike)
    return data.terminated & ~longest if is_clock else data.terminated
