"""The MDP to plan on where one of our ids leaves something untold, or has nuisance states."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from gp_control.mpc.design import MPC
from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import Function, as_function
from gp_mdp_envs.functions.factors import Factored
from gp_mdp_envs.mdp.planning import Planner, Policy, Solved
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import WithBonus
from gp_mdp_envs.mdp.scales import Scales, scales_of, scales_within
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.extent import LONGEST_PLAN, WAVES, reach_by_step
from gp_mdp_envs.planners.grid.planner import GridPlanner
from gp_mdp_envs.planners.value.planner import ValuePlanner
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.problem import Believe, Problem
from psrl_agent.models.structure.fitted import mixture_of
from psrl_agent.planning.blocks import BlockPolicy, affordable_blocks, block_mdps
from psrl_agent.planning.choice import TaskTraits, choose_planner
from psrl_agent.planning.interactions import Terms, probes, terms_of
from psrl_agent.planning.rewards import BoundedReward

ROOM = 0.5  # on each side of the data, in their range
GOAL_PROBES = 2**14
FARTHEST = 1e6  # that unstable dynamics are followed


class UntoldProblem(Problem):
    """Its grids follow the data, and it plans block by block where the believed functions fall into blocks."""

    def for_belief(self, belief: Belief) -> "Problem":
        return UntoldProblem(belief)

    @functools.cached_property
    def task(self) -> Task:
        known = self._known
        if known.noise_std is not None or known.is_bandit:
            return known
        return replace(known, noise_std=self._belief.model.noise_std)

    def task_with(self, belief: Belief, believe_reward: Believe | None, rng: np.random.Generator) -> Task:
        if not (believe_reward and belief.rewards and belief.can_plan):
            return super().task_with(belief, believe_reward, rng)
        function = as_function(believe_reward(belief.rewards, rng), input_dim=self.task.input_dim, output_dim=1)
        return replace(self.task, reward=BoundedReward(function, self.task))

    def policy(
        self,
        belief: Belief,
        mdp: MDP,
        scored: Sequence[Function],
        rng: np.random.Generator,
        warm_start: dict[str, Array],
    ) -> Policy:
        mixture = mixture_of(self._belief.posterior)
        if not (mixture and self._has_blocks(mdp)):
            return super().policy(belief, mdp, scored, rng, warm_start)
        assert isinstance(mdp.dynamics, Factored)
        blocks = affordable_blocks(mdp.dynamics.dependence, mixture.firm, mixture.dependence, self._terms_of(mdp))
        if len(blocks[0].states + blocks[0].actions) == mdp.task.input_dim:
            return super().policy(belief, mdp, scored, rng, warm_start)
        reference = mixture.x.mean(0) if len(mixture.x) else np.mean(self._of_inputs(self._around_data), 0)
        policies: list[Solved] = []
        for each in block_mdps(mdp, blocks, reference):
            planner = self._planner_for(each.task)
            assert isinstance(planner, GridPlanner | ValuePlanner)
            is_value = isinstance(planner, ValuePlanner)
            policies.append(planner.plan(each, rng, **{"warm_start": warm_start} if is_value else {}))
        return BlockPolicy(mdp, blocks, policies, reference, int(rng.integers(2**63)))

    def _has_blocks(self, mdp: MDP) -> bool:
        """Whether they can be looked for. An ending would couple them, and a user's planner gets the whole MDP."""
        is_ours = isinstance(self._belief.settings.planner, str | dict)
        keeps_values = isinstance(self._planner, GridPlanner | ValuePlanner)
        return is_ours and keeps_values and isinstance(mdp.dynamics, Factored) and not mdp.task.terminal

    def _terms_of(self, mdp: MDP) -> Terms:
        reward = mdp.reward.plain if isinstance(mdp.reward, WithBonus) else mdp.reward
        if isinstance(reward, BoundedReward):
            return [reward.inputs]
        return self._terms if reward is self.task.reward else [tuple(range(mdp.task.input_dim))]

    @functools.cached_property
    def _terms(self) -> Terms:
        return terms_of(self.task.reward, self._of_inputs(self._around_data), self._of_inputs(self._within_reach))

    @functools.cached_property
    def _planner(self) -> Planner | MPC:
        return self._planner_for(self.task)

    def _planner_for(self, task: Task) -> Planner | MPC:
        settings = self._belief.settings
        return choose_planner(settings.planner, TaskTraits(task=task, device=settings.device, is_stated=True))

    @functools.cached_property
    def _scales(self) -> Scales:
        """From the prior if there is one. Otherwise, and where steps add up, the box reaches past the data."""
        task, prior = self.task, self._belief.stated.prior or self.task.prior
        if task.is_bandit:
            return Scales(None, np.full(task.input_dim, np.inf))
        if prior:
            told = scales_of(replace(task, prior=prior))
            return replace(told, box=self._with_goal(told.box)) if told.steps_add_up else told
        box = self._with_goal(None) if self._steps_add_up else self._around_data
        if mixture := mixture_of(self._belief.posterior):
            return Scales(box, mixture.lengthscales, mixture.smoothness, self._steps_add_up)
        return replace(scales_within(task, box), steps_add_up=self._steps_add_up)

    @functools.cached_property
    def _steps_add_up(self) -> bool:
        """As most outputs' GPs have it. For another model, whether the first steps were small beside the states."""
        if mixture := mixture_of(self._belief.posterior):
            return bool(np.mean([group[0].matrix.any() for group in mixture.groups]) > 0.5)
        first = self._belief.dataset.batches[0]
        return bool(np.median(np.square(first.next_states - first.states).mean(0) / first.next_states.var(0)) < 1)

    @functools.cached_property
    def _around_data(self) -> Box:
        (mean, std), data = self.task.start, self._belief.dataset
        seen = np.vstack([mean - 4 * std, mean + 4 * std, *([data.kept().next_states] if data.size else [])])
        low, high = np.nanmin(seen, 0), np.nanmax(seen, 0)
        return low - ROOM * (high - low), high + ROOM * (high - low)

    @functools.cached_property
    def _within_reach(self) -> Box:
        """Generously: as if every step were the largest so far, or as large as the prior allows."""
        task, data, (low, high) = self.task, self._belief.dataset, self._around_data
        if data.size:
            reach = task.horizon * np.nanmax(np.abs(data.kept().next_states - data.kept().states), 0)
            low, high = low - reach, high + reach
        if task.prior:
            rng = np.random.default_rng(0)
            drawn = MDP(
                task,
                task.prior.draw(rng, input_dim=task.input_dim, output_dim=task.output_dim, shared_frequencies=WAVES),
            )
            *_, corners = itertools.islice(reach_by_step(drawn, FARTHEST, rng), min(task.horizon, LONGEST_PLAN))
            low, high = np.minimum(low, corners[0]), np.maximum(high, corners[1])
        return low, high

    def _with_goal(self, told: Box | None) -> Box:
        """With the nearest states that pay about the most, if the reward is known."""
        task, (low, high) = self.task, self._around_data
        if task.reward:
            rows = probes(self._of_inputs((low, high)), self._of_inputs(self._within_reach), (1, GOAL_PROBES))[0]
            for term in self._terms:
                x = np.where(np.isin(range(task.input_dim), term), rows, np.mean(self._of_inputs((low, high)), 0))
                paid, states = task.reward.evaluate(torch.from_numpy(x)).numpy(), x[:, : task.state_dim]
                good = states[paid >= paid.max() - 0.1 * (paid.max() - np.median(paid))]
                goal = good[(np.abs(good - (low + high) / 2) / (high - low)).max(1).argmin()]
                room = np.maximum(self._around_data[1] - self._around_data[0], np.abs(goal - task.start[0])) / 4
                low, high = np.minimum(low, goal - room), np.maximum(high, goal + room)
        if told:
            low, high = np.minimum(low, told[0]), np.maximum(high, told[1])
        return _rounded(low, high)

    def _of_inputs(self, box: Box) -> Box:
        return np.r_[box[0], self.task.action_low], np.r_[box[1], self.task.action_high]


def _rounded(low: Array, high: Array) -> Box:
    """Outwards, so that the grid stays the same for many episodes."""
    unit = 2 ** np.floor(np.log2((high - low) / 6))
    return unit * np.floor(low / unit), unit * np.ceil(high / unit)


def problem_of(belief: Belief) -> Problem:
    return UntoldProblem(belief) if belief.is_untold else Problem(belief)
