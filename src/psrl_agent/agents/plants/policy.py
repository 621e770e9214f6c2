"""Acting on a plant: remember, condition, plan, and hand over to the engineer's controller where that is due."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, as_function
from gp_mdp_envs.mdp.planning import Policy, act_with_memory
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.plants.plant import Plant, require_start_inside
from psrl_agent.models.draws.mixtures import side_by_side
from psrl_agent.models.plant.posteriors import PlantPosterior, RewardPosterior
from psrl_agent.models.posterior import missing_methods
from psrl_agent.planning.open_loop import OpenLoop
from psrl_agent.planning.receding.planner import SCORED, RecedingPolicy

DITHER = 0.15  # of random play's distance from the middle of the range; or the share of discrete actions left to it


@dataclass(kw_only=True)
class PlantPolicy:
    """It takes observations. A row of its memory is the last state and action, and then what `inner` remembers."""

    plant: Plant
    task: Task
    inner: Policy
    posterior: PlantPosterior
    rewards: RewardPosterior | None
    believe: Callable[[Any, np.random.Generator], Any]
    believe_reward: Callable[[Any, np.random.Generator], Any]
    is_live: bool
    """Whether it plays one real episode, and so may learn from it. `predict` is asked about any states."""
    seed: int
    endless = True
    _has_acted: bool = False
    _inner_shape: tuple[int, ...] | None = None
    _functions: tuple[Any, Function, Function] | None = field(default=None, repr=False)

    @property
    def needs_memory(self) -> bool:
        return bool(self.plant.history or self.plant.rate_limit)

    def act(self, step: int, states: Array) -> Array:
        return self.act_with_memory(step, states, None)[0]

    def act_with_memory(self, step: int, states: Array, memory: Array | None) -> tuple[Array, Array]:
        rows = [
            self._act(step, observation, None if memory is None else memory[i], is_alone=len(states) == 1)
            for i, observation in enumerate(states)
        ]
        return np.array([row[self.task.state_dim : self.task.input_dim] for row in rows]), np.array(rows)

    def overruled(self, memory: Array, action: Array) -> Array:
        """The memory, had that action been the last."""
        memory = memory.copy()
        memory[:, self.task.state_dim : self.task.input_dim] = action
        return memory

    def take_reward(self, step: int, memory: Array, reward: float) -> None:
        """What the last step paid. Without it, a plan would wait all episode at a reward that is not there."""
        if self.rewards and isinstance(self.inner, RecedingPolicy) and step > self.plant.history:
            self.rewards = self.rewards.updated(memory[:, : self.task.input_dim], np.array([[reward]]))
            believed = self.believe_reward(self.rewards, np.random.default_rng([self.seed, 0]))
            function = as_function(believed, input_dim=self.task.input_dim, output_dim=1)
            learned: Any = self.inner.objective.mdp.reward
            self.inner = self.inner.paying(learned.with_function(function))

    def _act(self, step: int, observation: Array, memory: Array | None, *, is_alone: bool) -> Array:
        plant, task, lags = self.plant, self.task, self.posterior.coordinates.lags
        if memory is None and self.is_live:
            require_start_inside(plant, observation)
        advised = self._advice(step, observation) if plant.controller and is_alone else None
        if memory is None:
            resting = np.clip(0, task.action_low, task.action_high) if advised is None else advised
            state, previous, plan = lags.at_rest(observation, resting), None, None
        else:
            x, plan = np.split(memory, [task.input_dim])
            state = lags.shifted(torch.tensor(x[None]), torch.tensor(observation[None]))[0].numpy()
            previous = x[task.state_dim :]
            if self.is_live and self._has_acted and step > lags.length and isinstance(self.inner, RecedingPolicy):
                self.posterior = self.posterior.updated(x[None], state[None])
        action, plan = self._choice(step, state, previous, plan, advised)
        if plant.rate_limit is not None and previous is not None:
            action = action.clip(previous - plant.rate_limit, previous + plant.rate_limit)
        if plant.physics:  # so that a fault in it shows before the step, not after the trial
            self.posterior.coordinates.by_physics(np.tile(np.r_[observation, action], (len(observation) + 1, 1)))
        self._has_acted = True
        return np.concatenate([state, action.clip(task.action_low, task.action_high), plan])

    def _choice(
        self, step: int, state: Array, previous: Array | None, plan: Array | None, advised: Array | None
    ) -> tuple[Array, Array]:
        if isinstance(self.inner, RecedingPolicy):
            mean, members = self._members(self.inner.judged)
            seen = self.posterior.targets if self.inner.objective.limits and len(self.posterior.targets) else None
            action, plan, is_safe = self.inner.decide(
                step, state, previous, plan, mean=mean, members=members, seen=seen
            )
            action = action.round() if self.task.discrete else action
            return action if is_safe or advised is None else advised, plan
        if isinstance(self.inner, OpenLoop):
            action = self.inner.act(step, state[None])[0]
            return action if advised is None else self._dithered(step, advised, action), np.zeros(0)
        shaped = None if plan is None or self._inner_shape is None else plan.reshape(self._inner_shape)
        actions, memory = act_with_memory(self.inner, step if step < self.task.horizon else 0, state[None], shaped)
        self._inner_shape = None if memory is None else memory.shape
        return np.reshape(actions, self.task.action_dim), np.zeros(0) if memory is None else memory.ravel()

    def _members(self, judged: int) -> tuple[Function, Function]:
        """Each keeps its own random numbers for the whole episode, and so stays one draw as the data come in."""
        if self._functions is None or self._functions[0] is not self.posterior:
            posterior, rngs = self.posterior, np.random.default_rng(self.seed).spawn(SCORED + judged)
            members = [self.believe(posterior, rng) for rng in rngs[:SCORED]]
            members += [posterior.draw(rng) for rng in rngs[SCORED:]]
            members.insert(0, members[0] if missing_methods(posterior, "mean_function") else posterior.mean_function())
            sizes = {"input_dim": self.task.input_dim, "output_dim": self.task.state_dim}
            functions = [as_function(each, **sizes) for each in members]
            self._functions = posterior, functions[0], side_by_side(functions)
        return self._functions[1:]

    def _advice(self, step: int, observation: Array) -> Array:
        assert self.plant.controller is not None
        task, given = self.task, self.plant.controller(step, observation.copy())
        try:
            action = np.array(np.asarray(given), dtype=float).ravel()
        except (TypeError, ValueError):
            action = np.zeros(0)
        if len(action) != task.action_dim or not np.isfinite(action).all():
            raise ValueError(
                f"controller must return one action, of shape ({task.action_dim},) and with no NaN or infinity; "
                f"at step {step} it returned {given!r}"
            )
        return (action.round() if task.discrete else action).clip(task.action_low, task.action_high)

    def _dithered(self, step: int, advised: Array, at_random: Array) -> Array:
        if self.task.discrete:
            return at_random if np.random.default_rng([self.seed, step]).random() < DITHER else advised
        return advised + DITHER * (at_random - (self.task.action_low + self.task.action_high) / 2)
