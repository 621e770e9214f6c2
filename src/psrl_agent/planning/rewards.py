"""A reward that was learned, in the form that planners take; and a known one, in the form of a posterior."""

import numpy as np
from torch import Tensor

from gp_control.model.regressors import Lags
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Function, as_function
from gp_mdp_envs.functions.factors import Factored
from gp_mdp_envs.mdp.rewards import Reward, Terminal
from gp_mdp_envs.mdp.task import Task
from psrl_agent.models.posterior import Posterior


class LearnedReward(Reward):
    """A function from the reward's posterior, less `level`. A terminal state pays `bonus` instead."""

    def __init__(
        self, function: Function, state_dim: int, terminal: Terminal | None = None, bonus: float = 0, level: float = 0
    ) -> None:
        self.state_dim, self.action_dim, self.ignores_actions = state_dim, function.input_dim - state_dim, False
        self._learned, self._terminal, self._bonus, self._level = function, terminal, bonus, level

    def evaluate(self, x: Tensor) -> Tensor:
        rewards = (self._learned.evaluate(x.double())[:, 0] - self._level).to(x)
        if self._terminal is None:
            return rewards
        return rewards.lerp(rewards.new_tensor(self._bonus), self._terminal(x[:, : self.state_dim]))


class BoundedReward(Reward):
    """A function from the posterior of a stated task's reward, clipped to that task's bound."""

    def __init__(self, function: Function, task: Task) -> None:
        self.state_dim, self.action_dim = task.state_dim, task.action_dim
        self._learned, self._bound = function, task.reward_bound
        reads = function.dependence[0] if isinstance(function, Factored) else np.ones(task.input_dim, dtype=bool)
        self.inputs = tuple(np.flatnonzero(reads).tolist())
        self.ignores_actions = not reads[task.state_dim :].any()

    def evaluate(self, x: Tensor) -> Tensor:
        return self._learned.evaluate(x)[:, 0].clamp(-self._bound, self._bound)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        if self.ignores_actions:
            return super().tabulate(states, actions)
        return self._learned.tabulate(states, actions)[0].clamp(-self._bound, self._bound)


def is_of_states(reward: object) -> bool:
    """Whether it is a learned reward that no action changes."""
    return isinstance(reward, BoundedReward) and reward.ignores_actions


class OfPresent(Reward):
    """A reward of the observation and the action, as one of a state with a history."""

    def __init__(self, reward: Reward, lags: Lags) -> None:
        self.state_dim, self.action_dim, self.ignores_actions = lags.state_dim, lags.action_dim, False
        self._reward, self._columns = reward, lags.present

    def evaluate(self, x: Tensor) -> Tensor:
        return self._reward.evaluate(x[:, self._columns])


class KnownReward(Posterior):
    """Its mean and every draw are the reward itself."""

    def __init__(self, reward: Reward) -> None:
        inputs = reward.state_dim + reward.action_dim
        self.function = as_function(lambda x: reward.evaluate(x)[:, None], input_dim=inputs, output_dim=1)

    def conditioned(self, inputs: Array, targets: Array) -> "KnownReward":
        return self

    def draw(self, rng: np.random.Generator) -> Function:
        return self.function

    def mean_function(self) -> Function:
        return self.function

    def std_function(self) -> Function:
        return Affine(np.zeros((self.function.input_dim, 1)))
