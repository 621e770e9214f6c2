"""What `solve` returns: optimal values on a grid, a strong planner's return, or a bandit's best arm."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gp_mdp_envs import checks, rollout
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Function
from gp_mdp_envs.grid.policy import GridPolicy
from gp_mdp_envs.sampling import SamplingPolicy
from gp_mdp_envs.seeding import Stream, generator
from gp_mdp_envs.task import Task


class Solution(ABC):
    """The best that can be done in an environment. Steps count from 0; arrays are batched over leading axes.

    value: the mean of V*₁ over start states.
    error: the estimated absolute error of `value`.
    exact: False where `value` is only a strong planner's return.
    """

    exact = True

    def __init__(self, task: Task, *, value: float, error: float) -> None:
        self._task, self.value, self.error = task, value, error

    def __repr__(self) -> str:
        return f"Solution(value={self.value:.4f}, error={self.error:.2g}, exact={self.exact})"

    def v(self, step: int, states: Any) -> Array:
        """The best expected return from `states` at `step`. It is 0 at the horizon."""
        rows, batch = _rows(self._task.states_of(states))
        if checks.integer("step", step, least=0, most=self._task.horizon) == self._task.horizon or not len(rows):
            return np.zeros(batch)
        return self._v(step, rows).reshape(batch)

    def q(self, step: int, states: Any, actions: Any) -> Array:
        """The expected return of `actions` followed by the best play."""
        rows, batch = _rows(self._task.inputs_of(states, actions))
        return self._q(self._checked(step), rows).reshape(batch) if len(rows) else np.zeros(batch)

    def act(self, step: int, states: Any) -> Array:
        """The best actions."""
        rows, batch = _rows(self._task.states_of(states))
        actions = self._act(self._checked(step), rows) if len(rows) else np.zeros(0)
        return actions.reshape(*batch, self._task.action_dim).astype(np.float32)

    @abstractmethod
    def episode_regret(self, inputs: Array) -> float:
        """An unbiased estimate of an episode's regret, from its (state, action) rows."""

    def _checked(self, step: int) -> int:
        return checks.integer("step", step, least=0, most=self._task.horizon - 1)

    @abstractmethod
    def _v(self, step: int, states: Array) -> Array: ...

    @abstractmethod
    def _q(self, step: int, inputs: Array) -> Array: ...

    @abstractmethod
    def _act(self, step: int, states: Array) -> Array: ...


def _rows(array: Array) -> tuple[Array, tuple[int, ...]]:
    batch = array.shape[:-1]
    return array.reshape(int(np.prod(batch)), array.shape[-1]), batch


class GridSolution(Solution):
    def __init__(self, policy: GridPolicy, *, value: float, error: float) -> None:
        super().__init__(policy.mdp.task, value=value, error=error)
        self._policy = policy

    def episode_regret(self, inputs: Array) -> float:
        """Σ_h V*_h(s_h) − Q*_h(s_h, a_h), which is far less noisy than V* minus the return.

        Where a step leads off the grid, Q* is not to be trusted: the reward plus V* of the state that was reached
        stands in. That is noisier, but the sum still telescopes, so straying agents are not undercharged.
        """
        policy, steps = self._policy, np.arange(len(inputs))
        states, actions = np.split(inputs, [self._task.state_dim], axis=1)
        v, q = policy.v(steps, states), policy.q(steps, inputs)
        (low, high), margin = policy.layout.grid.box, 3 * self._task.noise_std
        means = policy.mdp.dynamics(inputs[:-1])
        off_grid = np.flatnonzero(((means < low + margin) | (means > high - margin)).any(1))
        if len(off_grid):
            q[off_grid] = policy.mdp.reward(states[off_grid], actions[off_grid]) + v[off_grid + 1]
        return float(np.sum(v - q))

    def _v(self, step: int, states: Array) -> Array:
        return self._policy.v(step, states)

    def _q(self, step: int, inputs: Array) -> Array:
        return self._policy.q(step, inputs)

    def _act(self, step: int, states: Array) -> Array:
        return self._policy.act(step, states)


class ReferenceSolution(Solution):
    """A sampling planner on the true dynamics. `v` and `q` are slow Monte Carlo means of its returns."""

    exact = False
    ROLLOUTS = 8

    def __init__(self, policy: SamplingPolicy, *, value: float, error: float) -> None:
        super().__init__(policy.mdp.task, value=value, error=error)
        self._policy = policy

    def episode_regret(self, inputs: Array) -> float:
        """The gap from the reference's mean return to this episode's return."""
        split = self._task.state_dim
        return self.value - float(self._policy.mdp.reward(inputs[:, :split], inputs[:, split:]).sum())

    def _v(self, step: int, states: Array) -> Array:
        return self._q(step, np.concatenate([states, self._act(step, states)], -1))

    def _q(self, step: int, inputs: Array) -> Array:
        mdp, rng = self._policy.mdp, generator(0, Stream.ORACLE, step)
        states, actions = np.split(inputs.repeat(self.ROLLOUTS, 0), [self._task.state_dim], axis=1)
        later = rollout.returns(mdp, self._policy, rollout.move(mdp, states, actions, rng), rng, first_step=step + 1)
        return (mdp.reward(states, actions) + later).reshape(-1, self.ROLLOUTS).mean(1)

    def _act(self, step: int, states: Array) -> Array:
        return self._policy.act(step, states)


class BanditSolution(Solution):
    def __init__(self, task: Task, function: Function, best: Array, *, value: float, error: float) -> None:
        super().__init__(task, value=value, error=error)
        self._function, self._best = function, best

    def episode_regret(self, inputs: Array) -> float:
        return self.value - self._function(inputs).item()

    def _v(self, step: int, states: Array) -> Array:
        return np.full(len(states), self.value)

    def _q(self, step: int, inputs: Array) -> Array:
        return self._function(inputs)[:, 0]

    def _act(self, step: int, states: Array) -> Array:
        return np.tile(self._best, (len(states), 1))
