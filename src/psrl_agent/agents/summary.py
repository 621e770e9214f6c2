"""What the transitions show without any model: where states lie, what steps pay, and what ends an episode."""

import functools
from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.mdp.rewards import Terminal
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.clock import ended_by_state
from psrl_agent.agents.experience import Experience, Transitions, logged
from psrl_agent.models.learned import bounds
from psrl_agent.models.learned.ending import LearnedEnding


@dataclass(frozen=True, eq=False)
class DataSummary:
    task: Task
    experience: Experience

    @functools.cached_property
    def data(self) -> Transitions:
        """The rows that the models have seen, in which only a state ends an episode."""
        task, experience = self.task, self.experience
        if not experience.size:
            states = np.zeros((0, task.state_dim))
            return logged(states, np.zeros((0, task.action_dim)), states, None, None)
        data = experience.data._replace(terminated=ended_by_state(experience.data, task.horizon))
        return data.where(~np.isin(np.arange(data.size), experience.outliers))

    @functools.cached_property
    def extremes(self) -> Array:
        """The lowest and highest observations, as two rows; or no rows."""
        both = np.concatenate([self.data.states, self.data.next_states])
        return np.array([both.min(0), both.max(0)]) if len(both) else both

    @property
    def space(self) -> Box:
        return bounds.or_infinite(self.task.state_bounds, self.task.state_dim)

    @functools.cached_property
    def terminal(self) -> Terminal | None:
        if self.task.terminal or not self.data.terminated.any():
            return self.task.terminal
        return Terminal(LearnedEnding(self.data.next_states, self.data.terminated))

    @functools.cached_property
    def rewards(self) -> Array:
        """Of the steps that did not end an episode."""
        usual, reward = self.data.where(~self.data.terminated), self.task.reward
        paid = reward(usual.states, usual.actions) if reward and usual.size else usual.rewards
        return paid[np.isfinite(paid)]

    @functools.cached_property
    def constant_reward(self) -> float | None:
        return float(self.rewards[0]) if len(self.rewards) and not np.ptp(self.rewards) else None
