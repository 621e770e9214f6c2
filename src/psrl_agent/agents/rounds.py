"""One call of an agent's `policy`: what the plans that it asks for are made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.problem import Believe
from psrl_agent.planning.mpc.checked import Checked
from psrl_agent.planning.mpc.planner import MPCPolicy
from psrl_agent.planning.plan import Plan


@dataclass(frozen=True)
class Occasion:
    """When in an episode a policy is asked for."""

    step: int = 0
    state: Array | None = None
    earlier: tuple[Plan, ...] = ()
    """The last round's plans, if this one is to keep their values."""


@dataclass
class Round:
    belief: Belief
    believe_reward: Believe | None
    """None leaves a known reward as it is."""
    draws: int | None
    warm_start: dict[str, Array]
    rng: np.random.Generator
    occasion: Occasion = field(default_factory=Occasion)
    plans: list[Plan] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._of_reward = self.rng.spawn(1)[0]

    def believed(self, believe: Callable[[np.random.Generator], Any], rng: np.random.Generator) -> Any:
        """One function, or those that the MPC scores plans on. Each has its own generator, and so stays one draw."""
        count = self.belief.problem.functions_wanted(self.draws)
        return [believe(each) for each in rng.spawn(count)] if count else believe(rng)

    def plan_on_mean(self) -> Plan:
        return self.plan(self.believed(lambda _: self.belief.posterior.mean_function(), self.rng), self.rng)

    def playable(self, given: Any) -> Any:
        """What `policy` returned, as an episode plays it. A plant's limits hold for a policy of any kind."""
        if not callable(getattr(given, "act", None)):
            raise TypeError(f"policy must return what plan gives, or an object with act(step, states); got {given!r}")
        policy = given.policy if isinstance(given, Plan) else given
        if isinstance(policy, MPCPolicy) or not self.belief.plant.needs_mpc:
            return policy
        return Checked(policy, self.plan(self.believed(self.belief.posterior.draw, self.rng), self.rng).policy)

    def plan(self, dynamics: Any, rng: np.random.Generator, bonus: Callable[..., Any] | None = None) -> Plan:
        """The k-th plan of a round starts from the k-th of the last."""
        if not isinstance(rng, np.random.Generator):
            raise TypeError(f"plan(dynamics, rng) needs the generator that policy was given, got {rng!r}")
        belief, problem, now = self.belief, self.belief.problem, self.occasion
        functions = list(dynamics) if isinstance(dynamics, list | tuple) else [dynamics]
        if not (is_mpc := problem.functions_wanted(None)) and len(functions) != 1:
            raise ValueError(f"only the MPC plans on several functions at once; plan got {len(functions)}")
        task = problem.task_with(belief, self.believe_reward, self._of_reward if is_mpc else rng)
        mdp, scored = problem.mdp(belief, task, functions, bonus)
        last = now.earlier[len(self.plans) :][:1]
        if last and hasattr(last[0].policy, "revised") and last[0].mdp.extra_controls == mdp.extra_controls:
            policy = last[0].policy.revised(mdp)
        else:
            policy = problem.policy(belief, mdp, rng, scored=scored, warm_start=self.warm_start)
        state = now.state
        self.plans.append(Plan(policy, mdp, now.step, problem.starts if state is None else lambda: state[None]))
        return self.plans[-1]
