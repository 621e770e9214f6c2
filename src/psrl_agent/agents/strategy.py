"""Calls of an algorithm's `policy`, and what an episode plays as their result."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_control.data.dataset import Transitions
from gp_control.estimation import Sample
from gp_control.model.plant_model import PlantModel
from gp_control.mpc import problem as control
from gp_control.mpc.problem import Decision, InitialCondition, WarmStart
from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.mdp.planning import Policy, Solved, act_with_memory
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.commissioning import verdict_of
from psrl_agent.agents.knowledge import Knowledge
from psrl_agent.agents.problem import Believe, Bonus
from psrl_agent.planning.mpc import Checked, MPCFeedback
from psrl_agent.planning.plan import Plan
from psrl_agent.planning.rewards import is_of_states

VALUES_LAST = 3, 50  # steps, at least and at most. Within that, updates keep them until the data have grown by half
PREDICTED = 20  # steps, for a policy that keeps no plan


class PlanStart(NamedTuple):
    """When in an episode a policy is asked for."""

    step: int = 0
    state: Array | None = None
    earlier: tuple[Plan, ...] = ()
    """The last call's plans, if this one is to keep their values."""


@dataclass
class Outlook:
    """What all calls of `policy` for one draw share."""

    episodes_left: float
    """After this one."""
    explores: bool | None = None
    """An algorithm's decision, once it has made one."""


class Planned(NamedTuple):
    policy: Policy
    """As the algorithm gave it; of a `Plan`, the planner's."""
    controller: control.Policy
    """The same as a closed loop asks it, with the check of any limits."""
    plans: tuple[Plan, ...]

    @property
    def is_mpc(self) -> bool:
        return not isinstance(self.controller, Unchecked)


class PolicyCall:
    """What the plans that one call of `policy` asks for are made from."""

    def __init__(
        self,
        knowledge: Knowledge,
        start: PlanStart,
        rng: np.random.Generator,
        *,
        believe_reward: Believe | None,
        draws: int | None,
        warm_start: dict[str, Array],
        outlook: Outlook,
    ) -> None:
        """With no `believe_reward`, a known reward is left as it is."""
        self.outlook = outlook
        self.belief, self.rng, self._problem, self._start = knowledge.belief, rng, knowledge.problem, start
        self._believe_reward, self._draws, self._warm_start = believe_reward, draws, warm_start
        self._reward_rng = rng.spawn(1)[0]
        self._plans: list[Plan] = []

    def believed(
        self, believe: Callable[[np.random.Generator], Function], rng: np.random.Generator
    ) -> Function | list[Function]:
        """One function, or those that the MPC scores plans on. Each has its own generator, and so stays one draw."""
        if not self._problem.uses_mpc:
            return believe(rng)
        return [believe(each) for each in rng.spawn(self._problem.functions_wanted(self._draws))]

    def plan(
        self, dynamics: Function | Sequence[Function], rng: np.random.Generator, bonus: Bonus | None = None
    ) -> Plan:
        """The k-th plan of a call starts from the k-th of the last."""
        if not isinstance(rng, np.random.Generator):
            raise TypeError(f"plan(dynamics, rng) needs the generator that policy was given, got {rng!r}")
        belief, problem, (step, state, earlier) = self.belief, self._problem, self._start
        functions = list(dynamics) if isinstance(dynamics, Sequence) else [dynamics]
        if not functions or (len(functions) > 1 and not problem.uses_mpc):
            raise ValueError(f"only the MPC plans on several functions at once; plan got {len(functions)}")
        last = earlier[len(self._plans)] if len(self._plans) < len(earlier) else None
        if last and isinstance(last.policy, Solved) and is_of_states(last.mdp.task.reward):
            task = last.mdp.task  # only its values would change, and they are kept
        else:
            has_own_stream = problem.uses_mpc or (belief.is_untold and belief.rewards)
            task = problem.task_with(belief, self._believe_reward, self._reward_rng if has_own_stream else rng)
        mdp, scored = problem.mdp(belief, task, functions, bonus)

        if last and isinstance(last.policy, Solved) and last.mdp.extra_controls == mdp.extra_controls:
            policy: Policy = last.policy.revised(mdp)
        else:
            policy = problem.policy(belief, mdp, scored, rng, self._warm_start)
        self._plans.append(Plan(policy, mdp, step, problem.starts if state is None else lambda: state[None]))
        return self._plans[-1]

    def discard(self, plan: Plan) -> None:
        """The next call will not make it again."""
        self._plans.remove(plan)

    def plan_on_mean(self) -> Plan:
        return self.plan(self.believed(lambda _: self.belief.posterior.mean_function(), self.rng), self.rng)

    def result(self, given: Policy) -> Planned:
        """Of what `policy` returned, which may be a user's. A plant's limits hold for a policy of any kind."""
        if not callable(getattr(given, "act", None)):
            raise TypeError(f"policy must return what plan gives, or an object with act(step, states); got {given!r}")
        policy, plant = given.policy if isinstance(given, Plan) else given, self.belief.settings.plant
        controller: control.Policy
        if isinstance(policy, MPCFeedback):
            controller = policy.mpc
        elif plant and plant.needs_mpc:
            check = self.plan(self.believed(self.belief.posterior.draw, self.rng), self.rng).policy
            assert isinstance(check, MPCFeedback)
            controller = Checked(policy, check.mpc, self.belief.known.horizon)
        else:
            controller = Unchecked(policy, self.belief)
        return Planned(policy, controller, tuple(self._plans))


@dataclass(frozen=True)
class Unchecked:
    """A policy on a plant with no limits, where every action is safe."""

    policy: Policy
    belief: Belief

    def decide(self, now: InitialCondition, last: WarmStart, proposals: Sequence[Array | None]) -> Decision:
        if proposals[0] is None:
            decision = self.play(now.step, now.state, last)
            if not (self.belief.plant.is_described and now.disturbance.any()):
                return decision
            return decision._replace(action=self.belief.model.cancelling(now.disturbance, now.state, decision.action))
        return Decision(proposals[0], proposals[0], True, 0.0, lambda: np.zeros((0, len(now.state))), last)

    def play(self, step: int, state: Array, last: WarmStart) -> Decision:
        task = self.belief.known
        step = step if step < task.horizon else 0  # which is the one that looks farthest ahead
        actions, memory = act_with_memory(self.policy, step, state[None].copy(), last.memory)
        action = checks.vectors("the policy's actions", actions, task.action_dim).reshape(task.action_dim)
        predict = functools.partial(self._predicted, step, state, action)
        return Decision(action, None, True, 0.0, predict, WarmStart(memory=memory))

    def _predicted(self, step: int, state: Array, action: Array) -> Array:
        """Its own actions after this one, on the posterior mean."""
        task, path = self.belief.known, [state]
        if task.is_bandit or not self.belief.model.has_mean:
            return np.zeros((0, task.state_dim))
        mean = self.belief.model.posterior.mean()
        for later in range(step, step + (PREDICTED if task.outlasts_horizon else min(PREDICTED, task.horizon - step))):
            played = action if later == step else self.policy.act(later if later < task.horizon else 0, path[-1][None])
            path.append(mean.at(np.append(path[-1], played)))
        return np.array(path)[1:]


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """A belief and the policy for it, as a closed loop takes them."""

    knowledge: Knowledge
    make: Callable[[Knowledge, PlanStart], Planned]
    """It uses the same random numbers at every call."""
    planned: Planned | None = None
    """None while there is nothing to plan on."""
    excitation: Array | None = None
    """What a trial plays until there is."""
    values_expire: int = 0
    """The step from which an update plans afresh."""
    is_trusted: bool = True

    def planned_at(self, knowledge: Knowledge, start: PlanStart) -> "Strategy":
        expire = self.values_expire
        if not start.earlier:
            expire = start.step + int(np.clip((knowledge.belief.dataset.size + start.step) // 2, *VALUES_LAST))
        return replace(self, knowledge=knowledge, planned=self.make(knowledge, start), values_expire=expire)

    @property
    def model(self) -> PlantModel:
        return self.knowledge.belief.model

    @property
    def policy(self) -> control.Policy | None:
        return self.planned.controller if self.planned else None

    @property
    def update_every(self) -> int | None:
        settings = self.knowledge.belief.settings
        if self.planned is None:
            return None
        return settings.update_every or (1 if settings.plant and self.planned.is_mpc else None)

    @property
    def is_feedback(self) -> bool:
        """Whether the policy alone gives the actions, from the present observations."""
        if self.planned is None or self.planned.is_mpc:
            return False
        belief = self.knowledge.belief
        return not (self.update_every or belief.lags.length or (belief.plant.is_described and belief.plant.is_physical))

    def updated(self, moves: Sequence[Sample], rewards: Sequence[Sample], step: int, state: Array | None) -> "Strategy":
        knowledge = self.knowledge._replace(belief=self.knowledge.belief.updated(moves, rewards))
        earlier = self.planned.plans if self.planned and state is not None and step < self.values_expire else ()
        return self.planned_at(knowledge, PlanStart(step, state, earlier))

    def refitted(self, transitions: Transitions, step: int) -> "Strategy | None":
        knowledge = self.knowledge.caught_up(self.knowledge.belief.dataset.extended(transitions))
        if not knowledge.belief.has_model:
            return None
        is_trusted = not knowledge.belief.is_judged or verdict_of(knowledge).ok
        return replace(self, is_trusted=is_trusted).planned_at(knowledge, PlanStart(step))
