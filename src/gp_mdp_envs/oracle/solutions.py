"""What `solve` returns: optimal values on a grid, a strong planner's return, or a bandit's best arm."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.blocks import block_columns
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.planning import Policy
from gp_mdp_envs.mdp.process import MDP, Embedded
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.oracle.reach import contains, narrowed
from gp_mdp_envs.planners.grid.policy import GridPolicy
from gp_mdp_envs.seeding import Stream, generator

# What one step may beat the solve's best action by, besides the solve's error, as a share of the rewards' range.
# A search on dynamics with no derivative misses more.
SEARCH_SLACK, ROUGH_SEARCH_SLACK = 0.02, 0.25


class Refuted(ValueError):
    """Play has earned more than a solve allows."""


class Solution(ABC):
    """What `solve` returns: the best that can be done in an environment, in the reward's units.

    Attributes:
        value: The mean of V*₁ over start states.
        error: The estimated absolute error of `value`.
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

    def v(self, step: ArrayLike, states: ArrayLike) -> Array:
        """The best expected returns [...], which are 0 at the horizon.

        Args:
            step: From 0; one number, or one per state.
            states: [..., ds].
        """
        return self._by_step(self._v, step, self._task.states_of(states), last=self._task.horizon)

    def q(self, step: ArrayLike, states: ArrayLike, actions: ArrayLike) -> Array:
        """The expected returns [...] of the actions, followed by the best play.

        Args:
            step: From 0; one number, or one per state.
            states: [..., ds].
            actions: [..., da].
        """
        return self._by_step(self._q, step, self._task.inputs_of(states, actions), last=self._task.horizon - 1)

    def act(self, step: ArrayLike, states: ArrayLike) -> Array:
        """The best actions, [..., da].

        Args:
            step: From 0; one number, or one per state.
            states: [..., ds].
        """
        rows, shape = self._task.states_of(states), (self._task.action_dim,)
        return self._by_step(self._act, step, rows, last=self._task.horizon - 1, shape=shape).astype(np.float32)

    def _by_step(
        self,
        compute: Callable[[int, Array], Array],
        step: ArrayLike,
        rows: Array,
        *,
        last: int,
        shape: tuple[int, ...] = (),
    ) -> Array:
        self.require_unrefuted()
        steps = np.asarray(step)
        for each in np.unique(steps).tolist():
            checks.integer("step", each, least=0, most=last)
        try:
            batch = np.broadcast_shapes(steps.shape, rows.shape[:-1])
        except ValueError:
            raise ValueError(f"step must be one, or one per state {rows.shape[:-1]}; got shape {steps.shape}") from None
        steps, rows = np.broadcast_to(steps, batch), np.broadcast_to(rows, (*batch, rows.shape[-1]))
        values = np.zeros((*batch, *shape))
        for each in np.unique(steps[steps < self._task.horizon]).tolist():
            values[steps == each] = compute(each, rows[steps == each])
        return values

    def episode_regret(self, inputs: Array, *, given_start: bool = False) -> float:
        """An unbiased estimate of an episode's regret, from its (state, action) rows.

        `given_start` says that its first state was chosen, not drawn. Play that refutes the solve ends its use.
        """
        return float(self.episode_regrets(inputs[None], given_start=given_start)[0])

    def episode_regrets(self, inputs: Array, *, given_start: bool = False) -> Array:
        """[episodes, horizon, inputs] -> [episodes]."""
        self.require_unrefuted()
        try:
            return self._regrets(inputs, given_start)
        except Refuted as refuted:
            self._refutation, self.exact = str(refuted), False
            raise

    @abstractmethod
    def _regrets(self, inputs: Array, given_start: bool) -> Array: ...

    def free_memory(self) -> None:  # noqa: B027
        """Drop what only makes later calls quicker."""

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
        for name in ("state_dim", "horizon", "noise_std", "action_low", "action_high", "start", "state_bounds"):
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

    def _gaps(self, mdp: MDP, inputs: Array, given_start: bool) -> Array:
        states, actions = np.split(inputs, [mdp.task.state_dim], axis=-1)
        return np.asarray(
            (self._v(0, states[:, 0]) if given_start else self.value) - mdp.reward(states, actions).sum(1)
        )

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
    start = mdp.task.start[0].clip(*box)
    away = rng.uniform(*box, (count, mdp.task.state_dim)) - start
    states = start + away * np.minimum(1, rng.uniform(0, 2, (count, 1)))
    return torch.from_numpy(np.hstack([states, rng.uniform(*mdp.control_box, (count, mdp.task.action_dim))]))


class GridSolution(Solution):
    def __init__(self, policy: GridPolicy, *, value: float, error: float, doubt: str) -> None:
        super().__init__(policy.mdp.task, value=value, error=error)
        self.policy, self._mdp, self.doubt, self.exact = policy, policy.mdp, doubt, not doubt

    @property
    def box(self) -> Box:
        return self.policy.layout.grid.box

    def _regrets(self, inputs: Array, given_start: bool) -> Array:
        """Σ_h V*_h(s_h) − Q*_h(s_h, a_h), which is far less noisy than V* minus the return.

        Where a step leads off the grid, Q* is not to be trusted: the reward plus V* of the state that was reached
        stands in. That is noisier, but the sum still telescopes, so straying agents are not undercharged.
        """
        policy, task = self.policy, self._task
        if not self.exact:
            return self._gaps(policy.mdp, inputs, given_start)
        states, actions = np.split(inputs, [task.state_dim], axis=-1)
        if given_start and (off := self._is_off_grid(states[:, 0])).any():
            low, high = (corner.round(2).tolist() for corner in self.box)
            raise ValueError(
                f"an episode started at {states[off.argmax(), 0].tolist()}, which is not well inside the oracle's grid "
                f"from {low} to {high}, so it cannot be scored"
            )
        steps, rows = np.tile(np.arange(inputs.shape[1]), len(inputs)), inputs.reshape(-1, task.input_dim)
        v = policy.v(steps, rows[:, : task.state_dim]).reshape(inputs.shape[:2])
        q, paid, rewards = (
            policy.q(steps, rows).reshape(v.shape),
            policy.mdp.reward(states, actions),
            policy.layout.rewards,
        )
        unforeseen = np.where(contains(self.box, states), -np.inf, paid - float(rewards.max()))
        self._refute_if_beaten(rows, np.maximum(q - v, unforeseen).ravel(), float(rewards.max() - rewards.min()))
        leaves = self._is_off_grid(task.bounded(policy.mdp.dynamics(inputs[:, :-1])))
        q[:, :-1] = np.where(leaves, paid[:, :-1] + v[:, 1:], q[:, :-1])
        return np.asarray(np.sum(v - q, 1))

    def _is_off_grid(self, states: Array) -> Array:
        """Or near an edge, unless that is a bound of the task."""
        return ~contains(narrowed(self._task, self.box, 3 * self._task.noise_std), states)

    def free_memory(self) -> None:
        self.policy.free_memory()

    def _v(self, step: int, states: Array) -> Array:
        return self.policy.v(step, states)

    def _q(self, step: int, inputs: Array) -> Array:
        return self.policy.q(step, inputs)

    def _act(self, step: int, states: Array) -> Array:
        return self.policy.act(step, states)


class FactoredSolution(Solution):
    """Blocks do not touch and their rewards are averaged, so every value is the mean of theirs."""

    def __init__(self, mdp: MDP, blocks: Sequence[Solution]) -> None:
        value, error = np.mean([(block.value, block.error) for block in blocks], 0).tolist()
        super().__init__(mdp.task, value=value, error=error)
        self._mdp, self.blocks = mdp, blocks
        self._columns = block_columns(len(blocks), state_dim=mdp.task.state_dim, input_dim=mdp.task.input_dim)
        self.doubt = next((block.doubt for block in blocks if block.doubt), "")
        self.exact = not self.doubt

    def _regrets(self, inputs: Array, given_start: bool) -> Array:
        return np.mean([block._regrets(x, given_start) for block, x in self._split(inputs)], 0)

    def free_memory(self) -> None:
        for block in self.blocks:
            block.free_memory()

    def _v(self, step: int, states: Array) -> Array:
        return np.mean([block._v(step, x) for block, x in self._split(states)], 0)

    def _q(self, step: int, inputs: Array) -> Array:
        return np.mean([block._q(step, x) for block, x in self._split(inputs)], 0)

    def _act(self, step: int, states: Array) -> Array:
        return np.hstack([block._act(step, x) for block, x in self._split(states)])

    def _split(self, rows: Array) -> Iterator[tuple[Solution, Array]]:
        """Each block with its own columns of states, or of inputs."""
        for block, columns in zip(self.blocks, self._columns, strict=True):
            yield block, rows[..., columns[columns < rows.shape[-1]]]


class EmbeddedSolution(Solution):
    """That of the latent MDP, at the projected states."""

    _mdp: Embedded

    def __init__(self, mdp: Embedded, latent: Solution) -> None:
        super().__init__(mdp.task, value=latent.value, error=latent.error)
        self._mdp, self.latent = mdp, latent
        self.doubt, self.exact, self.reference = latent.doubt, latent.exact, latent.reference

    @property
    def box(self) -> Box:
        corner = np.full(self._task.state_dim, np.abs(self.latent.box or 1.0).max())
        return -corner, corner

    def _regrets(self, inputs: Array, given_start: bool) -> Array:
        return self.latent._regrets(self._mdp.latent_of(inputs), given_start)

    def free_memory(self) -> None:
        self.latent.free_memory()

    def _v(self, step: int, states: Array) -> Array:
        return self.latent._v(step, self._mdp.latent_of(states))

    def _q(self, step: int, inputs: Array) -> Array:
        return self.latent._q(step, self._mdp.latent_of(inputs))

    def _act(self, step: int, states: Array) -> Array:
        return self.latent._act(step, self._mdp.latent_of(states))


class ReferenceSolution(Solution):
    """The value planner on the true dynamics. `v` and `q` are slow Monte Carlo means of its returns."""

    exact = False
    reference = "value planner"
    ROLLOUTS = 8
    _mdp: MDP

    def __init__(self, mdp: MDP, policy: Policy, *, value: float, error: float) -> None:
        super().__init__(mdp.task, value=value, error=error)
        self._policy, self._mdp = policy, mdp

    def _regrets(self, inputs: Array, given_start: bool) -> Array:
        """The gap from the reference's mean return to this episode's return."""
        return self._gaps(self._mdp, inputs, given_start)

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

    def _regrets(self, inputs: Array, given_start: bool) -> Array:
        gains = self._function(inputs)[:, 0, 0] - self.value
        if self.exact:
            self._refute_if_beaten(inputs[:, 0], gains, abs(self.value))
        return -gains

    def _v(self, step: int, states: Array) -> Array:
        return np.full(len(states), self.value)

    def _q(self, step: int, inputs: Array) -> Array:
        return self._function(inputs)[:, 0]

    def _act(self, step: int, states: Array) -> Array:
        return np.tile(self._best, (len(states), 1))
