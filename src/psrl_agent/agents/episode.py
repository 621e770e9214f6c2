"""One episode from the agent's side."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import Policy, act_with_memory
from gp_mdp_envs.mdp.rewards import NOT_REPEATABLE
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.adapters.interface import EnvInterface
from psrl_agent.agents.plants.policy import PlantPolicy


class Episode:
    """Follows one policy from step 0. `plan(step)` makes it, and makes it again every `redraw_every` steps."""

    def __init__(
        self, interface: EnvInterface, task: Task, plan: Callable[[int], Policy], *, redraw_every: int | None
    ) -> None:
        self.step = 0
        self._interface, self._task, self._plan, self._redraw_every = interface, task, plan, redraw_every
        self._policy = plan(0)
        self._memory: Array | None = None
        self._has_warned = False

    @property
    def redraws_next(self) -> bool:
        return self._redraw_every is not None and self.step > 0 and self.step % self._redraw_every == 0

    def act(self, observation: Any, *, applied: Any = None, reward: float | None = None) -> Array:
        """The action for the present step, after which the step advances. A real system may go on past the horizon.

        `applied` is what the last step really played, if an interlock or an operator changed it; at the first step,
        where the actuator stands. `reward` is what it paid, where that is being learned. Only an agent with a plant
        uses them before `observe`.
        """
        if self.step >= self._interface.horizon and not self._interface.task.outlasts_horizon:
            raise RuntimeError(f"the episode ended after {self.step} steps; call start_episode() for the next")
        states = self._interface.states(observation)
        if len(states) != 1:
            raise ValueError(f"observation must be a single observation, got {len(states)}; predict takes batches")
        if not self._has_warned and (doubt := self._interface.doubt_of_units(states)):
            warnings.warn(doubt, stacklevel=2)
            self._has_warned = True
        if applied is not None and isinstance(self._policy, PlantPolicy):
            self._memory = self._policy.overruled(self._memory, self._interface.actions(applied))
        action = self.act_at(states[0], None if reward is None else checks.vectors("reward", np.ravel(reward), 1)[0])
        self._interface.labels.remember(observation=observation, action=applied)
        return action

    def act_at(self, state: Array, reward: float | None) -> Array:
        """`act`, given a state that has been checked."""
        if self.redraws_next:
            self._policy = self._plan(self.step)
        elif reward is not None and self._memory is not None and isinstance(self._policy, PlantPolicy):
            self._policy.take_reward(self.step, self._memory, reward)
        # Step 0 is the one that looks farthest ahead.
        step = self.step if self.step < self._interface.horizon or getattr(self._policy, "endless", False) else 0
        actions, memory = act_with_memory(self._policy, step, state[None].copy(), self._memory)
        action = self._interface.playable(actions, 1)[0]
        if self.step == 0:
            try_functions(self._task, np.r_[state, np.ravel(action)][None])
        self.step, self._memory = self.step + 1, memory
        return action


def try_functions(task: Task, inputs: Array) -> None:
    """Call the reward and the terminal as a planner would, so that a mistake in them costs no trial."""
    x = torch.from_numpy(np.resize(inputs, (max(len(inputs), task.input_dim + 1), task.input_dim)))
    if task.terminal:
        task.terminal(x[:, : task.state_dim])
    if task.reward and not task.reward.is_repeatable(x):
        raise ValueError(NOT_REPEATABLE)
