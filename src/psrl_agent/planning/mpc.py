"""The MPC of `gp_control` beside other policies: as one of them, and as the check of their actions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gp_control.model.runs import held
from gp_control.mpc.policy import MPCPolicy
from gp_control.mpc.problem import Decision, InitialCondition, WarmStart
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import Policy, Remembering, act_with_memory


@dataclass(frozen=True)
class MPCFeedback(Remembering):
    """It acts as other planners' policies do: from the states alone, with no disturbance and no last action."""

    mpc: MPCPolicy

    def act_with_memory(self, step: int, states: Array, memory: Array | None) -> tuple[Array, Array]:
        problem = self.mpc.objective.problem
        last = [None] * len(states) if memory is None else memory
        paths = np.array([self.mpc.path_from(step, *each) for each in zip(states, last, strict=True)])
        return paths[:, 0, 0, problem.state_dim : problem.input_dim], paths

    def expected_returns(self, step: int, states: Array, steps_left: int) -> Array:
        """Along the plan from each state, whose last reward is taken to last."""
        objective, x = self.mpc.objective, np.concatenate([self.mpc.path_from(step, state) for state in states], 1)
        rewards = objective.rewards(x)
        if objective.problem.continuation:
            rewards[2:] *= objective.problem.continuation(x[1:-1, :, : objective.problem.state_dim]).cumprod(0)
        return np.asarray(held(rewards, steps_left).sum(0))


@dataclass(frozen=True)
class Checked:
    """A policy's action is played if a safe plan begins with it."""

    policy: Policy
    mpc: MPCPolicy
    horizon: int

    def decide(self, now: InitialCondition, last: WarmStart, proposals: Sequence[Array | None]) -> Decision:
        step = now.step if now.step < self.horizon else 0
        actions, memory = act_with_memory(self.policy, step, now.state[None].copy(), last.memory)
        low, high = (end[: self.mpc.objective.problem.action_dim] for end in self.mpc.objective.problem.control_box)
        own = actions[0].clip(low, high)
        in_order: list[Array | None] = []
        for proposal in proposals:
            in_order += [own, None] if proposal is None else [proposal]
        decision = self.mpc.decide(now, last, in_order)
        return decision._replace(
            proposal=None if decision.proposal is own else decision.proposal,
            warm_start=decision.warm_start._replace(memory=memory),
        )
