"""Any policy, kept within a plant's limits by the MPC."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import act_with_memory
from psrl_agent.planning.mpc.planner import Decision, Moment, MPCPolicy


@dataclass(frozen=True)
class Checked:
    """The policy's action is played if a safe plan begins with it."""

    policy: Any
    mpc: MPCPolicy

    def decide(self, now: Moment, last: Any, proposals: Sequence[Array | None]) -> Decision:
        (memory, plan), task = last or (None, None), self.mpc.objective.mdp.task
        step = now.step if now.step < task.horizon else 0
        actions, memory = act_with_memory(self.policy, step, now.state[None].copy(), memory)
        own = actions[0].clip(task.action_low, task.action_high)
        decision = self.mpc.decide(
            now, plan, [each for first in proposals for each in [own] * (first is None) + [first]]
        )
        return decision._replace(memory=(memory, decision.memory))
