"""A reward that was learned, in the form that planners take."""

from torch import Tensor

from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.mdp.rewards import Reward, Terminal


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
