"""Where an agent does what it was asked, and that is unlikely to be what was meant. Each gives a warning's text."""

import numpy as np
import torch

from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.adapters.labels import Names
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.clock import ended_by_state
from psrl_agent.agents.experience import Experience, Transitions

ENDS_ON_PURPOSE = (
    "steps cost more than ending the episode does, so the agent will end its episodes on purpose wherever it can. "
    "Unless ending is the goal, add a constant to the reward so that surviving pays, or make the terminal state pay "
    "less than the rest of an episode would"
)
NO_REWARD = "the agent knows nothing of the reward, so it acts at random; give it reward=, or give observe the rewards"
NO_SEQUENCES = (
    "history needs transitions in their order, each starting exactly where the last ended. Too few here do, so the "
    "agent cannot plan yet"
)


def cannot_plan(belief: Belief, names: Names) -> str | None:
    if not belief.seen.size:
        return None
    data = belief.seen.kept()
    if not belief.known.reward and np.isnan(data.rewards).all():
        return NO_REWARD
    if belief.has_model and belief.untried_actions:
        return f"{names.actions[belief.untried_actions[0]]} never moves in the data, so the agent cannot plan yet"
    return NO_SEQUENCES if len(belief.lags.windows(data.inputs, data.next_states)[0]) < 0.5 * data.size - 10 else None


def ending_pays(task: Task, experience: Experience) -> str | None:
    """If an episode ends in the last batch, and even the better steps so far would have cost more than that did."""
    batch = experience.kept(-1)
    if not (last := batch.where(_ends(task, batch))).size:
        return None
    if task.terminal is None and not ended_by_state(experience.data, task.horizon)[experience.starts[-2] :].any():
        return None
    usual = experience.kept().where(~_ends(task, experience.kept()))
    if not usual.size:
        return None
    paid = task.reward(usual.states, usual.actions) if task.reward else usual.rewards
    payoff = (task.reward(last.next_states, last.actions) if task.reward else last.rewards).max()
    paid = paid[np.isfinite(paid)]
    if len(np.unique(paid)) < 2:  # one cost for every step can only be meant to hurry the ending
        return None
    return ENDS_ON_PURPOSE if np.quantile(paid, 0.9) * task.horizon < payoff <= 0 else None


def _ends(task: Task, data: Transitions) -> np.ndarray:
    return data.terminated | (task.terminal is not None and task.terminal(torch.tensor(data.next_states)).numpy() > 0.5)
