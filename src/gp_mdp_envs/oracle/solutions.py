"""What `solve` returns: optimal values on a grid, a strong planner's return, or a bandit's best arm."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.blocks import block_columns
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.planning import Policy
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.grid.policy import GridPolicy
from gp_mdp_envs.seeding import Stream, generator

# What one step may beat the solve's best action by, besides the solve's error, as a share of the rewards' range.
# A search on dynamics with no derivative misses more.
SEARCH_SLACK, ROUGH_SEARCH_SLACK = 0.02, 0.25


class Refuted(ValueError):
    """Play has earned more than a solve allows."""


class Solution(ABC):
    """The best that can be done in an environment. Steps count from 0; arrays are batched over leading axes.

    value: the mean of V*₁ over start states.
    error: the estimated absolute error of `value`.
    exact: False where `value` is only a strong planner's return, or a solve has failed its checks.
    """

    exact = True
    doubt = ""
    """Why a solve that should have been exact is not."""
    reference = ""
    """The planner whose return `value` is, if it is one's. Gaps to different references cannot be compared."""
    _mdp: MDP | None = None
    _refutation = ""

    def __init__(self, task: Task, *, value: float, error: float) -> None:
        self._task, self.value, self.error = task, value, error

    def __repr__(self) -> str:
        return f"Solution(value={self.value:.4f}, error={self.error:.2g}, exact={self.exact})"

    def v(self, step: int, states: Any) -> Array:
        """The best expected return from `states` at `step`. It is 0 at the horizon."""
        self.require_unrefuted()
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

    def episode_regret(self, inputs: Array, *, given_start: bool = False) -> float:
        """An unbiased estimate of an episode's regret, from its (state, action) rows.

        `given_start` says that its first state was chosen, not drawn. Play that refutes the solve ends its use.
        """
        self.require_unrefuted()
        try:
            return self._regret(inputs, given_start)
        except Refuted as refuted:
            self._refutation, self.exact = str(refuted), False
            raise

    @abstractmethod
    def _regret(self, inputs: Array, given_start: bool) -> float: ...

    def require_unrefuted(self) -> None:
        if self._refutation:
            raise Refuted(self._refutation)

    def _refute_if_beaten(self, inputs: Array, gains: Array, reward_range: float) -> None:
        """`gains` has what each step was worth beyond the best that the solve knows of."""
        assert self._mdp is not None
        is_rough = self._mdp.scales.smoothness < 1
        if gains.max() > self.error + (ROUGH_SEARCH_SLACK if is_rough else SEARCH_SLACK) * reward_range + 1e-6:
            raise Refuted(
                f"play has refuted the oracle: (state, action) = {inputs[gains.argmax()].round(4).tolist()} is worth "
                f"{gains.max():.3g} more than the best that it found, so no regret on this MDP can be trusted. Widen "
                "the reward's narrow peaks, or score with RecordRegret(env, solve(env, resolution=2))"
            )

    def warn_of_doubt(self) -> None:
        self.require_unrefuted()
        if self.doubt:
            warnings.warn(
                f"the oracle cannot vouch for its value, {self.value:.4g} ± {self.error:.2g}: {self.doubt}. So `exact` "
                "is False, and scores are gaps to that value, not regrets",
                stacklevel=3,
            )

    def difference_from(self, mdp: MDP) -> str | None:
        """What shows that this solves another MDP, if anything does."""
        for name in ("state_dim", "horizon", "noise_std", "action_low", "action_high"):
            if not np.array_equal(ours := getattr(self._task, name), theirs := getattr(mdp.task, name)):
                return f"its {name} is {ours}, not {theirs}"
        if self._mdp is None:
            return None
        x = probe_inputs(mdp, self.box)
        if not torch.allclose(self._mdp.dynamics.evaluate(x[:16]), mdp.dynamics.evaluate(x[:16])):
            return "its dynamics differ, as with another mdp_seed or prior"
        if mdp.task.reward and not torch.allclose(self._mdp.reward.evaluate(x), mdp.reward.evaluate(x)):
            return "its reward differs"
        return None

    @property
    def box(self) -> Box | None:
        """Where the states that it has considered lie."""
        return self._mdp.scales.box if self._mdp else None

    def _gap(self, mdp: MDP, inputs: Array, given_start: bool) -> float:
        value = float(self._v(0, inputs[:1, : mdp.task.state_dim])[0]) if given_start else self.value
        return value - float(mdp.reward.evaluate(torch.from_numpy(inputs)).sum())

    def _checked(self, step: int) -> int:
        self.require_unrefuted()
        return checks.integer("step", step, least=0, most=self._task.horizon - 1)

    @abstractmethod
    def _v(self, step: int, states: Array) -> Array: ...

    @abstractmethod
    def _q(self, step: int, inputs: Array) -> Array: ...

    @abstractmethod
    def _act(self, step: int, states: Array) -> Array: ...


def probe_inputs(mdp: MDP, box: Box | None) -> torch.Tensor:
    """Pairs all over `box`, and more densely near the start, at which to compare functions."""
    assert box is not None
    rng, count = generator(0, Stream.ORACLE), 2**14
    states = rng.uniform(*box, (count, mdp.task.state_dim)) * np.minimum(1, rng.uniform(0, 2, (count, 1)))
    return torch.from_numpy(np.hstack([states, rng.uniform(*mdp.control_box, (count, mdp.task.action_dim))]))


def _rows(array: Array) -> tuple[Array, tuple[int, ...]]:
    batch = array.shape[:-1]
    return array.reshape(int(np.prod(batch)), array.shape[-1]), batch


class GridSolution(Solution):
    def __init__(self, policy: GridPolicy, *, value: float, error: float, doubt: str) -> None:
        super().__init__(policy.mdp.task, value=value, error=error)
        self._policy, self._mdp, self.doubt, self.exact = policy, policy.mdp, doubt, not doubt

    @property
    def box(self) -> Box:
        return self._policy.layout.grid.box

    def _regret(self, inputs: Array, given_start: bool) -> float:
        """Σ_h V*_h(s_h) − Q*_h(s_h, a_h), which is far less noisy than V* minus the return.

        Where a step leads off the grid, Q* is not to be trusted: the reward plus V* of the state that was reached
        stands in. That is noisier, but the sum still telescopes, so straying agents are not undercharged.
        """
        if not self.exact:
            return self._gap(self._policy.mdp, inputs, given_start)
        policy, steps = self._policy, np.arange(len(inputs))
        states, actions = np.split(inputs, [self._task.state_dim], axis=1)
        (low, high), margin, reward = policy.layout.grid.box, 3 * self._task.noise_std, policy.mdp.reward
        if given_start and ((states[0] < low + margin) | (states[0] > high - margin)).any():
            raise ValueError(
                f"the episode started at {states[0].tolist()}, but the oracle's grid runs only from "
                f"{(low + margin).round(2).tolist()} to {(high - margin).round(2).tolist()}, so it cannot be scored"
            )
        v, q = policy.v(steps, states), policy.q(steps, inputs)
        paid = reward(states, actions)
        beyond_grid = paid - reward(states.clip(low, high), actions)
        rewards = policy.layout.rewards
        self._refute_if_beaten(inputs, np.maximum(q - v, beyond_grid), float(rewards.max() - rewards.min()))
        means = policy.mdp.dynamics(inputs[:-1])
        off_grid = np.flatnonzero(((means < low + margin) | (means > high - margin)).any(1))
        if len(off_grid):
            q[off_grid] = paid[off_grid] + v[off_grid + 1]
        return float(np.sum(v - q))

    def _v(self, step: int, states: Array) -> Array:
        return self._policy.v(step, states)

    def _q(self, step: int, inputs: Array) -> Array:
        return self._policy.q(step, inputs)

    def _act(self, step: int, states: Array) -> Array:
        return self._policy.act(step, states)


class FactoredSolution(Solution):
    """Blocks do not touch and their rewards are averaged, so every value is the mean of theirs."""

    def __init__(self, mdp: MDP, blocks: Sequence[Solution]) -> None:
        value, error = np.mean([(block.value, block.error) for block in blocks], 0).tolist()
        super().__init__(mdp.task, value=value, error=error)
        self._mdp, self._blocks = mdp, blocks
        self._columns = block_columns(len(blocks), state_dim=mdp.task.state_dim, input_dim=mdp.task.input_dim)
        self.doubt = next((block.doubt for block in blocks if block.doubt), "")
        self.exact = not self.doubt

    def _regret(self, inputs: Array, given_start: bool) -> float:
        return float(np.mean([block._regret(x, given_start) for block, x in self._split(inputs)]))

    def _v(self, step: int, states: Array) -> Array:
        return np.mean([block._v(step, x) for block, x in self._split(states)], 0)

    def _q(self, step: int, inputs: Array) -> Array:
        return np.mean([block._q(step, x) for block, x in self._split(inputs)], 0)

    def _act(self, step: int, states: Array) -> Array:
        return np.hstack([block._act(step, x) for block, x in self._split(states)])

    def _split(self, rows: Array) -> Iterator[tuple[Solution, Array]]:
        """Each block with its own columns of states, or of inputs."""
        for block, columns in zip(self._blocks, self._columns, strict=True):
            yield block, rows[:, columns[columns < rows.shape[1]]]


class ReferenceSolution(Solution):
    """The value planner on the true dynamics. `v` and `q` are slow Monte Carlo means of its returns."""

    exact = False
    reference = "value planner"
    ROLLOUTS = 8
    _mdp: MDP

    def __init__(self, mdp: MDP, policy: Policy, *, value: float, error: float) -> None:
        super().__init__(mdp.task, value=value, error=error)
        self._policy, self._mdp = policy, mdp

    def _regret(self, inputs: Array, given_start: bool) -> float:
        """The gap from the reference's mean return to this episode's return."""
        return self._gap(self._mdp, inputs, given_start)

    def _v(self, step: int, states: Array) -> Array:
        return self._q(step, np.concatenate([states, self._act(step, states)], -1))

    def _q(self, step: int, inputs: Array) -> Array:
        mdp, rng = self._mdp, generator(0, Stream.ORACLE, step)
        states, actions = np.split(inputs.repeat(self.ROLLOUTS, 0), [self._task.state_dim], axis=1)
        later = rollout.returns(mdp, self._policy, rollout.move(mdp, states, actions, rng), rng, first_step=step + 1)
        return (mdp.reward(states, actions) + later).reshape(-1, self.ROLLOUTS).mean(1)

    def _act(self, step: int, states: Array) -> Array:
        return self._policy.act(step, states)


class BanditSolution(Solution):
    def __init__(self, mdp: MDP, best: Array, *, value: float, error: float) -> None:
        super().__init__(mdp.task, value=value, error=error)
        self._mdp, self._function, self._best = mdp, mdp.dynamics, best

    def _regret(self, inputs: Array, given_start: bool) -> float:
        gains = self._function(inputs)[:, 0] - self.value
        if self.exact:
            self._refute_if_beaten(inputs, gains, abs(self.value))
        return -gains.item()

    def _v(self, step: int, states: Array) -> Array:
        return np.full(len(states), self.value)

    def _q(self, step: int, inputs: Array) -> Array:
        return self._function(inputs)[:, 0]

    def _act(self, step: int, states: Array) -> Array:
        return np.tile(self._best, (len(states), 1))
