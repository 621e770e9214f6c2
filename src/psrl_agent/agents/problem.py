"""From a belief to the MDP that is planned on, and to a policy for it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import Function, Sum, as_function
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import Reward, Terminal, WithBonus
from gp_mdp_envs.mdp.scales import Scales, scales_of, scales_within
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.extent import prior_scales
from gp_mdp_envs.planners.search import balanced_normals
from psrl_agent.agents.constraints import limits_of
from psrl_agent.agents.summary import DataSummary
from psrl_agent.models.learned import bounds
from psrl_agent.models.learned.model import TimeScales
from psrl_agent.models.learned.reward import KnownReward, LearnedReward, OfPresent
from psrl_agent.models.learned.rows import spread, thinned
from psrl_agent.models.learned.selection import is_sparse
from psrl_agent.models.learned.solvers import noise_stds
from psrl_agent.models.posterior import missing_methods
from psrl_agent.planning.choice import Situation, choose_planner
from psrl_agent.planning.mpc.limits import JUDGES, Limits
from psrl_agent.planning.mpc.objective import Conditions
from psrl_agent.planning.regulator import surviving_regulator

if TYPE_CHECKING:
    from psrl_agent.agents.belief import Belief

Believe = Callable[[Any, np.random.Generator], Any]
"""From a posterior to the function to plan on."""
DRAWS = 6  # that a plant's plans are scored on
STARTS = 8  # that a plan's value is averaged over
MOVE_COST = 0.02  # by default, of moving an action by half its range, as a share of the rewards' range
LARGEST_OFFSET = 1000  # in ranges of the data. Beyond it float32, in which all but the MPC plan, is too coarse


class Problem:
    """All that stays the same while a belief follows an episode. Each part is worked out when first needed."""

    def __init__(self, belief: "Belief") -> None:
        self._belief, self._known, self._lags = belief, belief.known, belief.lags
        self._is_stated = bool(belief.stated.prior and belief.coordinates.is_plain)
        self.summary = DataSummary(belief.known, belief.seen)

    def functions_wanted(self, draws: int | None) -> int:
        """How many the MPC scores a plan on. It is 0 for other planners, which take one."""
        return 0 if hasattr(self._planner, "plan") else draws or (DRAWS if self._belief.settings.plant else 1)

    def mdp(self, belief: "Belief", task: Task, functions: list[Any], bonus: Any) -> tuple[MDP, list[Function]]:
        """And the functions besides its own that plans are scored on. `belief` may have followed an episode since."""
        if task.reward is None and not task.is_bandit:
            raise ValueError("the saved agent's task had its own reward: pass reward= to load, or call setup(env)")
        if bonus is not None and task.is_bandit:  # whose function is its reward
            extra = WithBonus(task, bonus).bonus
            functions = [Sum([self.function(functions[0]), self.function(lambda x: extra(x)[:, None])])]
        elif bonus is not None:
            task = dataclasses.replace(task, reward=WithBonus(task, bonus))
        if not self.functions_wanted(None):
            return MDP(task, functions[0], self._scales), []
        scored = [self.function(each) for each in functions]
        has_mean = not missing_methods(belief.posterior, "mean_function") and scored[0].input_dim == task.input_dim
        return MDP(task, belief.posterior.mean_function() if len(scored) > 1 and has_mean else scored.pop()), scored

    def policy(
        self,
        belief: "Belief",
        mdp: MDP,
        rng: np.random.Generator,
        *,
        scored: list[Function],
        warm_start: dict[str, Array],
    ) -> Any:
        planner, task = self._planner, self.task
        if hasattr(planner, "plan"):
            return planner.plan(mdp, rng, **{"warm_start": warm_start} if hasattr(planner, "starts_warm") else {})
        judges = [self.function(belief.posterior.draw(each)) for each in rng.spawn(JUDGES * belief.plant.has_limits)]
        if self._balances and not mdp.extra_controls and (regulator := surviving_regulator(mdp, self._x, rng)):
            return regulator
        scored = scored or [mdp.dynamics] * 2 * bool(task.terminal)  # noise can end an episode
        seed = int(rng.integers(2**63))
        policy = planner.policy(
            mdp, self._conditions, self._limits, self._times, seed=seed, scored=scored, judges=judges
        )
        policy.warm_up(self._x)
        return policy

    def starts(self) -> Array:
        """States at which an episode may begin: the task's, or else those at which the last batches of data did."""
        if not self._known.outlasts_horizon or not self._belief.seen.size:
            states = self._known.first_states(
                balanced_normals(np.random.default_rng(0), (STARTS, self._known.state_dim))
            )
            return self._lags.at_rest(states, np.zeros((STARTS, self._known.action_dim)))
        batches = self._belief.seen.batches[-STARTS:]
        return np.array([self._lags.at_rest(batch.states[0], batch.actions[0]) for batch in batches])

    def function(self, given: Any) -> Any:
        return as_function(given, input_dim=self.task.input_dim, output_dim=self.task.output_dim)

    @functools.cached_property
    def task(self) -> Task:
        """Of the state with its history. It has no reward where that is learned."""
        known, lags, terminal = self._known, self._lags, self.summary.terminal
        if self._is_stated:
            return known
        box = known.state_bounds and bounds.limits(known.state_bounds, self.summary.data.next_states)
        return dataclasses.replace(
            known,
            state_dim=lags.state_dim,
            prior=known.prior if self._belief.coordinates.is_plain else None,
            noise_std=self._noise_std(),
            start_mean=None if lags.length else known.start_mean,
            start_std=None if lags.length else known.start_std,
            state_bounds=self._with_history(box),
            reward=known.reward and self._of_present(known.reward),
            terminal=terminal and Terminal(functools.partial(_of_first, lags.observation_dim, terminal.function)),
            # With none, a goal is put off to the last step: too late if the model errs, and never at a fixed step.
            discount=1 - 0.1 / max(100, known.horizon) if terminal else 1.0,
        )

    @functools.cached_property
    def usual_changes(self) -> Array:
        """Root mean squares of each observed coordinate's change in a step."""
        return np.sqrt(np.square(self._changes).mean(0))

    @functools.cached_property
    def largest_changes(self) -> Array:
        return np.abs(self._changes).max(0)

    @property
    def _changes(self) -> Array:
        data = self.summary.data
        return (
            self._belief.gap(data.next_states, data.states)
            if data.size
            else np.full((1, self._known.state_dim), np.inf)
        )

    @functools.cached_property
    def _planner(self) -> Any:
        belief, summary, constant = self._belief, self.summary, self.summary.constant_reward
        suits_grid, seeks_goal = True, False
        if not self._is_stated:
            is_bounded = bool(bounds.are_useful(summary.space, summary.data.next_states).all())
            # Only the MPC follows an episode's data, so a plant gets a grid only for a goal that may be far off.
            is_far = is_bounded if summary.terminal else bool(belief.rewards and is_sparse(summary.rewards))
            fit = belief.fit
            swings = fit and fit.time_scales and fit.kernel.signals.any() and not fit.time_scales.settles
            is_far |= is_bounded and bool(belief.plant.angles or swings)
            # On a grid, earlier observations would lie on a thin diagonal, and set-points would waste an axis.
            suits_grid = (is_far if belief.settings.plant else is_bounded) and not (
                self._lags.length or belief.plant.outside
            )
            seeks_goal = constant is not None and (constant <= 0 if summary.terminal else belief.rewards is not None)
        ranges = np.diff(summary.extremes, axis=0)
        is_offset = (
            not self._is_stated and ((np.abs(summary.extremes[:1]) > LARGEST_OFFSET * ranges) & (ranges > 0)).any()
        )
        situation = Situation(
            task=self.task,
            device=belief.settings.device,
            is_stated=self._is_stated,
            needs_mpc=bool(belief.plant.needs_mpc or is_offset),
            suits_grid=suits_grid,
            seeks_goal=seeks_goal,
        )
        return choose_planner(belief.settings.planner, situation)

    @property
    def _balances(self) -> bool:
        """Whether all that pays is to last, and nothing else asks for the MPC."""
        plant = self._belief.plant
        is_free = self._belief.settings.planner == "auto" and not (plant.needs_mpc or plant.outside)
        return bool(is_free and self.summary.terminal and (self.summary.constant_reward or 0) > 0)

    @functools.cached_property
    def _scales(self) -> Scales:
        """Plans are sized by the environment's prior, not the agent's, so a wrong one costs no resolution."""
        belief, task = self._belief, self.task
        if self._is_stated:
            return prior_scales(dataclasses.replace(task, prior=belief.stated.prior))
        scales = scales_within(task, box := self._with_history(self._box))
        if belief.learned and (fit := belief.fit):
            finest = np.full(task.input_dim, np.inf)
            np.minimum.at(finest, belief.learned.coordinates.recipes[:, 1], fit.kernel.lengthscales * fit.units[1])
            scales = Scales(box, finest)
        elif task.prior:
            told = scales_of(dataclasses.replace(task, noise_std=task.prior.noise_std, reward=None))
            finest = np.minimum(told.lengthscales, scales.lengthscales)
            scales = dataclasses.replace(told, box=box or told.box, lengthscales=finest)
        return dataclasses.replace(scales, visited=self._x[:, : task.state_dim] if len(self._x) else None)

    @property
    def _times(self) -> TimeScales:
        return (self._belief.fit and self._belief.fit.time_scales) or TimeScales()

    @functools.cached_property
    def _limits(self) -> Limits:
        scales, steps = self._conditions.scales, self._times.stopping
        return limits_of(self._belief.plant, self._known, self._lags, self.summary.data, scales=scales, steps=steps)

    @functools.cached_property
    def _conditions(self) -> Conditions:
        belief, lags, task, seen = self._belief, self._lags, self.task, self.summary.data.next_states
        plant, size, rewards = belief.plant, lags.observation_dim, self.summary.rewards
        half = np.where(task.action_high > task.action_low, (task.action_high - task.action_low) / 2, 1)
        scales = spread(seen, np.maximum(1e-2 * np.abs(seen[0]), 1e-2)) if len(seen) else np.ones(size)
        scales[list(plant.angles)] = 1.0

        def among(coordinates: Any) -> Array:
            return lags.at_rest(np.isin(range(size), coordinates), np.zeros(task.action_dim, dtype=bool))

        moving = np.flatnonzero(~among(plant.outside))
        low, high = np.quantile(rewards, [0.05, 1]).tolist() if len(rewards) else (0.0, 0.0)
        move_costs = (
            MOVE_COST * (high - low) / half**2 * (not task.discrete) if plant.move_cost is None else plant.move_cost
        )
        return Conditions(
            scales=lags.at_rest(scales, half),
            wraps=among([angle for angle, _ in (belief.learned or belief).coordinates.seams]),
            angles=list(plant.angles),
            moving=moving,
            observed=moving[moving < size],
            outside=list(plant.outside),
            read=self._read_by_reward(np.delete(lags.present, plant.outside)),
            reward_range=(low, high),
            move_costs=np.full(len(half), move_costs),
            settles_moves=plant.move_cost is None and not task.discrete,
            rate_limits=np.full(len(half), plant.rate_limit or np.inf),
        )

    def _read_by_reward(self, columns: Array) -> Array:
        """Those that make a difference when each is shuffled among the rows, or that have never varied."""
        if (reward := self.task.reward) is None or len(self._x) < 20 or self.summary.constant_reward is not None:
            return columns
        x, ds = thinned(self._x, 200), self.task.state_dim
        shuffled = np.where(np.eye(x.shape[1], dtype=bool)[columns, None], np.random.default_rng(0).permutation(x), x)
        differs = (reward(shuffled[..., :ds], shuffled[..., ds:]) != reward(x[:, :ds], x[:, ds:])).any(1)
        return columns[differs | (np.ptp(x, axis=0) == 0)[columns]]

    def task_with(self, belief: "Belief", believe_reward: Believe | None, rng: np.random.Generator) -> Task:
        """The task with the reward that is believed."""
        known, terminal, constant = self._known, self.summary.terminal, self.summary.constant_reward
        if believe_reward is None or known.is_bandit:
            return self.task
        # Limits can be checked without knowing the reward.
        nothing = Reward(
            lambda states, actions: 0 * actions[:, 0], state_dim=known.state_dim, action_dim=known.action_dim
        )
        posterior: Any = KnownReward(known.reward or nothing) if known.reward or not belief.can_plan else belief.rewards
        function = as_function(believe_reward(posterior, rng), input_dim=known.input_dim, output_dim=1)
        if known.reward and function is posterior.function:
            return self.task
        if posterior is not belief.rewards:
            reward = LearnedReward(function, known.state_dim)
        else:  # until something is found, a draw's tiny bumps lead to new states. Beside the constant they round away
            reward = LearnedReward(function, known.state_dim, terminal, self._bonus, 0 if terminal else constant or 0)
        return dataclasses.replace(self.task, reward=self._of_present(reward))

    @functools.cached_property
    def _bonus(self) -> float:
        """What a step pays besides, if it ends the episode."""
        data, rewards = self.summary.data, self._belief.rewards
        last = data.where(data.terminated & np.isfinite(data.rewards))
        return float(np.mean(last.rewards - rewards.mean(last.inputs)[:, 0])) if last.size and rewards else 0.0

    @functools.cached_property
    def _x(self) -> Array:
        return self._lags.windows(self.summary.data.inputs, self.summary.data.next_states)[1]

    @functools.cached_property
    def _box(self) -> Box | None:
        """A plant's grid keeps close to the data, or a small goal could fall between its points."""
        return bounds.for_planning(
            self.summary.space, self.summary.extremes, room=0.2 if self._belief.settings.plant else 2
        )

    def _noise_std(self) -> Array:
        belief, lags = self._belief, self._lags
        for source in (self._known if belief.coordinates.is_plain else None, belief.posterior, self._known.prior):
            if (noise_std := getattr(source, "noise_std", None)) is not None:
                return noise_stds(noise_std, lags.state_dim)
        sizes = np.full(lags.observation_dim, 0.0 if self._box is None else 1e-3 * (self._box[1] - self._box[0]))
        return np.pad(sizes, (0, lags.state_dim - len(sizes)))

    def _with_history(self, box: Box | None) -> Box | None:
        known, at_rest = self._known, self._lags.at_rest
        return box and (at_rest(box[0], known.action_low), at_rest(box[1], known.action_high))

    def _of_present(self, reward: Reward) -> Reward:
        return OfPresent(reward, self._lags) if self._lags.length else reward


def _of_first(size: int, function: Any, states: Array) -> Any:
    return function(states[:, :size])
