"""From a belief to the MDP that is planned on, and to a policy for it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from gp_control.model import bounds
from gp_control.model.candidates import is_sparse
from gp_control.model.regressors import Regressors
from gp_control.mpc.design import MPC, SAMPLES, Design
from gp_control.strategy import compile_inner_loops
from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import Function, Sum, as_function
from gp_mdp_envs.mdp.planning import Planner, Policy
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import Reward, Terminal, WithBonus
from gp_mdp_envs.mdp.scales import Scales, scales_of, scales_within
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.extent import prior_scales
from gp_mdp_envs.planners.search import balanced_normals
from gp_mdp_envs.planners.value.planner import ValuePlanner
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.endings import Payoffs
from psrl_agent.models.bridge import NumPyReward, control_problem, to_numpy
from psrl_agent.models.posterior import Posterior
from psrl_agent.planning.choice import TaskTraits, choose_planner
from psrl_agent.planning.mpc import MPCFeedback
from psrl_agent.planning.regulator import surviving_regulator
from psrl_agent.planning.rewards import KnownReward, LearnedReward, OfPresent

Believe = Callable[[Posterior, np.random.Generator], Function]
"""From a posterior to the function to plan on."""
Bonus = Callable[[Tensor], ArrayLike]
STARTS = 8  # that a plan's value is averaged over
LARGEST_OFFSET = 1000  # in ranges of the data. Beyond it float32, in which all but the MPC plan, is too coarse


class Problem:
    """All that stays the same while a belief follows an episode. Each part is worked out when first needed.

    Its methods take the present belief, which may have followed an episode since.
    """

    def __init__(self, belief: Belief) -> None:
        self._belief, self._known = belief, belief.known
        self._needs_mpc = bool(belief.settings.plant and belief.settings.plant.needs_mpc)
        self._is_stated = bool(belief.stated.prior and belief.is_plain)
        self.payoffs = Payoffs(belief.known, belief.dataset, Regressors.of(belief.plant))

    def for_belief(self, belief: Belief) -> "Problem":
        """Of one with more data. A stated task's does not depend on them, and keeps its planner's grid."""
        return self if self._is_stated and not self._needs_mpc else Problem(belief)

    @functools.cached_property
    def task(self) -> Task:
        """Of the state with its history. It has no reward where that is learned."""
        if self._is_stated:
            return self._known
        belief, known, lags, terminal = self._belief, self._known, self._belief.lags, self.payoffs.terminal
        box = None if known.state_bounds is None else bounds.limits(known.state_bounds, self.payoffs.data.next_states)
        if terminal:
            terminal = Terminal(functools.partial(_of_first, lags.observation_dim, terminal.function))
        return replace(
            known,
            state_dim=lags.state_dim,
            prior=known.prior if belief.is_plain else None,
            noise_std=belief.model.noise_std,
            start_mean=None if lags.length else known.start_mean,
            start_std=None if lags.length else known.start_std,
            state_bounds=self._with_history(box),
            reward=known.reward and self._of_present(known.reward),
            terminal=terminal,
            # With none, a goal is put off to the last step: too late if the model errs, and never at a fixed step.
            discount=1 - 0.1 / max(100, known.horizon) if terminal else 1.0,
        )

    @property
    def uses_mpc(self) -> bool:
        return isinstance(self._planner, MPC)

    def functions_wanted(self, draws: int | None) -> int:
        """How many the MPC scores a plan on."""
        return draws or (SAMPLES if self._belief.settings.plant else 1)

    def function(self, given: object) -> Function:
        return as_function(given, input_dim=self.task.input_dim, output_dim=self.task.output_dim)

    def task_with(self, belief: Belief, believe_reward: Believe | None, rng: np.random.Generator) -> Task:
        """The task with the reward that is believed."""
        known, terminal = self._known, self.payoffs.terminal
        if believe_reward is None or known.is_bandit:
            return self.task
        if belief.rewards and belief.can_plan:
            function = as_function(believe_reward(belief.rewards, rng), input_dim=known.input_dim, output_dim=1)
            # Until something is found, a draw's tiny bumps lead to new states. Beside a constant they round away.
            level = 0.0 if terminal else self.payoffs.constant_reward or 0.0
            reward = LearnedReward(function, known.state_dim, terminal, self._ending_bonus, level)
            return replace(self.task, reward=self._of_present(reward))
        # Limits can be checked without knowing the reward.
        posterior = KnownReward(
            known.reward or Reward(_nothing, state_dim=known.state_dim, action_dim=known.action_dim)
        )
        function = as_function(believe_reward(posterior, rng), input_dim=known.input_dim, output_dim=1)
        if known.reward and function is posterior.function:
            return self.task
        return replace(self.task, reward=self._of_present(LearnedReward(function, known.state_dim)))

    def mdp(
        self, belief: Belief, task: Task, functions: Sequence[Function], bonus: Bonus | None
    ) -> tuple[MDP, list[Function]]:
        """And the functions besides its own that plans are scored on."""
        if bonus is not None and task.is_bandit:  # whose function is its reward
            extra = WithBonus(task, bonus).bonus
            functions = [Sum([self.function(functions[0]), self.function(lambda x: extra(x)[:, None])])]
        elif bonus is not None:
            task = replace(task, reward=WithBonus(task, bonus))
        if not self.uses_mpc:
            return MDP(task, functions[0], self._scales), []
        scored = [self.function(each) for each in functions]
        if len(scored) > 1 and "mean_function" in belief.methods and scored[0].input_dim == task.input_dim:
            return MDP(task, belief.posterior.mean_function()), scored
        return MDP(task, scored[-1]), scored[:-1]

    def policy(
        self,
        belief: Belief,
        mdp: MDP,
        scored: Sequence[Function],
        rng: np.random.Generator,
        warm_start: dict[str, Array],
    ) -> Policy:
        planner = self._planner
        if isinstance(planner, ValuePlanner):
            return planner.plan(mdp, rng, warm_start=warm_start)
        if not isinstance(planner, MPC):
            return planner.plan(mdp, rng)
        may_regulate = self._balances and not mdp.extra_controls
        if may_regulate and (regulator := surviving_regulator(mdp, self._belief.data.x, rng)):
            return regulator
        problem, model = control_problem(mdp, belief.model.noise_std), belief.model
        nominal, others = to_numpy(mdp.dynamics), [to_numpy(each) for each in scored]
        compile_inner_loops()
        return MPCFeedback(self._design.policy(problem, nominal, others, model.posterior, rng))

    def starts(self) -> Array:
        """States at which an episode may begin: the task's, or else those at which the last batches of data did."""
        known, lags, dataset = self._known, self._belief.lags, self._belief.dataset
        if known.outlasts_horizon and dataset.size:
            firsts = np.array([lags.at_rest(batch.states[0], batch.actions[0]) for batch in dataset.batches[-STARTS:]])
            is_read = np.isfinite(firsts).all(1)
            return firsts[is_read] if is_read.any() else self._belief.data.x[:1, : lags.state_dim]
        normals = balanced_normals(np.random.default_rng(0), (STARTS, known.state_dim))
        states = known.with_any_noise().first_states(normals)
        return lags.at_rest(states, np.zeros((STARTS, known.action_dim)))

    @functools.cached_property
    def _planner(self) -> Planner | MPC:
        settings = self._belief.settings
        traits = TaskTraits(
            task=self.task, device=settings.device, is_stated=self._is_stated, needs_mpc=self._needs_mpc
        )
        if not self._is_stated:
            constant = self.payoffs.constant_reward
            seeks_goal = constant is not None and (
                constant <= 0 if self.payoffs.terminal else bool(self._belief.rewards)
            )
            traits = replace(
                traits, needs_mpc=self._needs_mpc or self._is_offset, suits_grid=self._suits_grid, seeks_goal=seeks_goal
            )
        return choose_planner(settings.planner, traits)

    @property
    def _suits_grid(self) -> bool:
        belief, known, fit = self._belief, self._known, self._belief.fit
        # On a grid, earlier observations would lie on a thin diagonal, and set-points would waste an axis.
        if belief.lags.length or belief.plant.exogenous:
            return False
        space = bounds.or_infinite(known.state_bounds, known.state_dim)
        is_bounded = bool(bounds.are_useful(space, self.payoffs.data.next_states).all())
        if not belief.settings.plant:
            return is_bounded
        # Only the MPC follows an episode's data, so a plant gets a grid only for a goal that may be far off.
        swings = bool(fit and fit.time_scales and fit.kernel.signals.any() and not fit.time_scales.settles)
        if is_bounded and (belief.plant.angles or swings or self.payoffs.terminal):
            return True
        return not self.payoffs.terminal and bool(belief.rewards and is_sparse(self.payoffs.rewards))

    @property
    def _is_offset(self) -> bool:
        extremes = self._belief.data.extremes
        ranges = np.diff(extremes, axis=0)
        return bool(((np.abs(extremes[:1]) > LARGEST_OFFSET * ranges) & (ranges > 0)).any())

    @property
    def _balances(self) -> bool:
        """Whether all that pays is to last, and nothing else asks for the MPC."""
        is_free = self._belief.settings.planner == "auto" and not (self._needs_mpc or self._belief.plant.exogenous)
        return bool(is_free and self.payoffs.terminal and (self.payoffs.constant_reward or 0) > 0)

    @functools.cached_property
    def _design(self) -> Design:
        assert isinstance(self._planner, MPC)
        return Design(
            settings=self._planner,
            model=self._belief.model,
            reward=NumPyReward(self.task.reward) if self.task.reward else None,
            rewards_seen=self.payoffs.rewards,
        )

    @functools.cached_property
    def _scales(self) -> Scales:
        """Plans are sized by the environment's prior, not the agent's, so a wrong one costs no resolution."""
        belief, task = self._belief, self.task
        if self._is_stated:
            return prior_scales(replace(task, prior=belief.stated.prior))
        box = self._with_history(belief.box)
        scales = scales_within(task, box)
        if fit := belief.fit:
            finest = np.full(task.input_dim, np.inf)
            np.minimum.at(finest, belief.data.regressors.table[:, 1], fit.kernel.lengthscales * fit.units[1])
            scales = Scales(box, finest)
        elif task.prior:
            told = scales_of(replace(task, noise_std=task.prior.noise_std, reward=None))
            finest = np.minimum(told.lengthscales, scales.lengthscales)
            scales = replace(told, box=box or told.box, lengthscales=finest)
        return replace(scales, visited=belief.data.x[:, : task.state_dim] if len(belief.data.x) else None)

    @functools.cached_property
    def _ending_bonus(self) -> float:
        """What a step pays besides, if it ends the episode."""
        data, rewards = self.payoffs.data, self._belief.rewards
        last = data.where(data.terminated & np.isfinite(data.rewards))
        return float(np.mean(last.rewards - rewards.mean(last.inputs)[:, 0])) if last.size and rewards else 0.0

    def _with_history(self, box: Box | None) -> Box | None:
        known, at_rest = self._known, self._belief.lags.at_rest
        return None if box is None else (at_rest(box[0], known.action_low), at_rest(box[1], known.action_high))

    def _of_present(self, reward: Reward) -> Reward:
        lags = self._belief.lags
        return OfPresent(reward, lags) if lags.length else reward


def _of_first(size: int, function: Callable[[Array], ArrayLike], states: Array) -> ArrayLike:
    return function(states[:, :size])


def _nothing(states: Array, actions: Array) -> Array:
    return np.zeros(len(actions))
