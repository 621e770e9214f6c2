"""A reward that was learned, in the form that planners take; and a known one, in the form of a posterior."""

import numpy as np
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Function, as_function
from gp_mdp_envs.mdp.rewards import Reward, Terminal
from psrl_agent.models.posterior import Posterior


class LearnedReward(Reward):
    """A function from the reward's posterior. A terminal state pays `bonus` instead."""

    def __init__(self, function: Function, state_dim: int, terminal: Terminal | None, bonus: float) -> None:
        self.state_dim, self.action_dim, self.ignores_actions = state_dim, function.input_dim - state_dim, False
        self._learned, self._terminal, self._bonus = function, terminal, bonus

    def with_function(self, function: Function) -> "LearnedReward":
        return LearnedReward(function, self.state_dim, self._terminal, self._bonus)

    def evaluate(self, x: Tensor) -> Tensor:
        return self._with_bonus(self._learned.evaluate(x), x[:, : self.state_dim])[:, 0]

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._with_bonus(self._learned.tabulate(states, actions)[0], states)

    def _with_bonus(self, rewards: Tensor, states: Tensor) -> Tensor:
        if self._terminal is None:
            return rewards
        return rewards.lerp(rewards.new_tensor(self._bonus), self._terminal(states)[:, None])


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
