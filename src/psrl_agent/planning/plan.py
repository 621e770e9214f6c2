"""What `Agent.plan` returns, and the same with noise on its actions."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.planning import Policy, Remembering, Solved, act_with_memory
from gp_mdp_envs.mdp.process import MDP
from psrl_agent.planning.mpc import MPCFeedback

SIMULATED_STEPS, MOST_EPISODES = 640, 32  # for the value of a policy that has no estimate of its own


@dataclass(frozen=True, eq=False)
class Plan(Remembering):
    """What `Agent.plan` returns: a planner's policy, and its value.

    Attributes:
        policy: The planner's own.
        mdp: What it was planned for, with any bonus in its reward.
        step: Of the episode, at which it was made.
        starts: Gives the states [n, ds] that it may begin at.
    """

    policy: Policy
    mdp: MDP
    step: int
    starts: Callable[[], Array]

    def act_with_memory(self, step: int, states: Array, memory: Array | None) -> tuple[Array, Array | None]:
        return act_with_memory(self.policy, step, states, memory)

    @functools.cached_property
    def value(self) -> float:
        """The expected return on `mdp`, with any bonus. Within an episode it is of the steps that are left."""
        mdp, task = self.mdp, self.mdp.task
        if task.is_bandit:
            return float(mdp.dynamics(self.act(0, np.zeros((1, 0)))).item())
        step, states = self.step if self.step < task.horizon else 0, self.starts()
        if isinstance(self.policy, Solved):
            return float(self.policy.expected_returns(step, states).mean())
        if isinstance(self.policy, MPCFeedback):
            return float(self.policy.expected_returns(step, states, task.horizon - step).mean())
        if mdp.extra_controls:
            raise ValueError('only planner="grid" and "value" give the value of a plan with extra controls')
        count = min(max(1, SIMULATED_STEPS // (task.horizon - step)), MOST_EPISODES)
        rng = np.random.default_rng(0)  # the same noise for all plans, so that luck does not decide between them
        starts = np.resize(states, (count, task.state_dim))
        return float(rollout.returns(mdp, self.policy, starts, rng, first_step=step).mean())


@dataclass(frozen=True)
class Noisy(Remembering):
    """A plan's actions, with Gaussian noise of `share` times half their range."""

    plan: Plan
    share: float
    seed: int

    def act_with_memory(self, step: int, states: Array, memory: Array | None) -> tuple[Array, Array | None]:
        (actions, memory), task = self.plan.act_with_memory(step, states, memory), self.plan.mdp.task
        normals = np.random.default_rng([self.seed, step]).standard_normal(actions.shape)
        actions = actions + self.share * (task.action_high - task.action_low) / 2 * normals
        return (actions.round() if task.discrete else actions).clip(task.action_low, task.action_high), memory
