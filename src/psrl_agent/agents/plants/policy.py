"""Acting on a plant: remember, condition, and play the first action that keeps to the limits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, as_function
from gp_mdp_envs.mdp.planning import Policy, act_with_memory
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.experience import Transitions
from psrl_agent.agents.plants.controller import ControllerCopies, action_of
from psrl_agent.agents.plants.plant import Plant, sides
from psrl_agent.models.draws.mixtures import side_by_side
from psrl_agent.models.learned.fitted import REFIT_GROWTH
from psrl_agent.models.plant.posteriors import PlantPosterior, RewardPosterior
from psrl_agent.models.posterior import missing_methods
from psrl_agent.planning.open_loop import OpenLoop
from psrl_agent.planning.receding.planner import SCORED, RecedingPolicy

DITHER = 0.15  # of random play's distance from the middle of the range; or the share of discrete actions left to it


@dataclass(kw_only=True)
class PlantPolicy:
    """It takes observations. A row of its memory has the last state and action, the number of its copy of the
    controller, and then what `inner` remembers.
    """

    plant: Plant
    task: Task
    inner: Policy | None
    """None where the controller plays as it is."""
    posterior: PlantPosterior
    rewards: RewardPosterior | None
    believe: Callable[[Any, np.random.Generator], Any]
    believe_reward: Callable[[Any, np.random.Generator], Any]
    copies: ControllerCopies | None
    """None if it plays one real episode, and so may learn from it. `predict` is asked about any states."""
    fit_checker: Callable[[Transitions], tuple[PlantPosterior, RecedingPolicy] | None]
    """A model and a planner to check actions with, given the rows of a trial that began with too few to plan on."""
    seed: int
    endless = True
    _standing: Array | None = None
    _rows: list[tuple[Array, Array, Array]] = field(default_factory=list, repr=False)
    _next_fit: float = 1
    _checker: RecedingPolicy | None = None
    _has_acted: bool = False
    _inner_shape: tuple[int, ...] | None = None
    _functions: tuple[Any, Function, Function] | None = field(default=None, repr=False)

    @property
    def needs_memory(self) -> bool:
        return bool(self.plant.history or self.plant.rate_limit)

    def act(self, step: int, states: Array) -> Array:
        return self.act_with_memory(step, states, None)[0]

    def act_with_memory(self, step: int, states: Array, memory: Array | None) -> tuple[Array, Array]:
        rows = np.array([self._act(step, each, None if memory is None else memory[i]) for i, each in enumerate(states)])
        return rows[:, self.task.state_dim : self.task.input_dim].copy(), rows

    def overruled(self, memory: Array | None, action: Array) -> Array | None:
        """The memory, had that action been the last. Before the first step, it is where the actuator stands."""
        if memory is None:
            self._standing = action[0]
            return None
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

    def _act(self, step: int, observation: Array, memory: Array | None) -> Array:
        plant, task, lags = self.plant, self.task, self.posterior.coordinates.lags
        advised, copy = self._advice(step, observation, 0 if memory is None else int(memory[task.input_dim]))
        if memory is None:
            (state, previous), plan = self._handed_over(observation, advised), None
        else:
            x, plan = memory[: task.input_dim], memory[task.input_dim + 1 :]
            state = lags.shifted(torch.tensor(x[None]), torch.tensor(observation[None]))[0].numpy()
            previous = x[task.state_dim :]
            if self.copies is None and self._has_acted:
                self._learn(step, x, state)
        action, plan = self._choice(step, state, previous, plan, advised)
        if plant.rate_limit is not None and previous is not None:
            action = action.clip(previous - plant.rate_limit, previous + plant.rate_limit)
        if plant.physics:  # so that a fault in it shows before the step, not after the trial
            self.posterior.coordinates.by_physics(np.tile(np.r_[observation, action], (len(observation) + 1, 1)))
        self._has_acted = True
        return np.concatenate([state, action.clip(task.action_low, task.action_high), [copy], plan])

    def _advice(self, step: int, observation: Array, copy: int) -> tuple[Array | None, int]:
        controller = self.plant.controller
        if controller and self.copies:
            controller, copy = self.copies.of(controller, copy)
            if controller is None and (self.inner is None or isinstance(self.inner, OpenLoop)):
                raise ValueError(
                    "with nothing to plan on, predict plays a copy of the controller, and this one cannot be copied; "
                    "use start_episode() and act"
                )
        return (action_of(controller, step, observation, self.task) if controller else None), copy

    def _handed_over(self, observation: Array, advised: Array | None) -> tuple[Array, Array | None]:
        """The first state, and the action before it if that is known: told, or logged just before this reading."""
        task, data, previous = self.task, self.posterior, self._standing
        if len(data.targets) and np.array_equal(data.targets[-1, : len(observation)], observation):
            return data.targets[-1], data.inputs[-1, task.state_dim :] if previous is None else previous
        guessed = np.clip(0, task.action_low, task.action_high) if advised is None else advised
        return data.coordinates.lags.at_rest(observation, guessed if previous is None else previous), previous

    def _learn(self, step: int, x: Array, state: Array) -> None:
        size = self.posterior.coordinates.lags.observation_dim
        if step > self.plant.history and (self._checker or isinstance(self.inner, RecedingPolicy)):
            self.posterior = self.posterior.updated(x[None], state[None])
        if isinstance(self.inner, OpenLoop) and self.plant.controller and sides(self.plant):
            self._rows.append((x[:size], x[self.task.state_dim :], state[:size]))
            if (count := len(self._rows)) >= self._next_fit:
                columns = *map(np.array, zip(*self._rows, strict=True)), np.full(count, np.nan), np.zeros(count, bool)
                if found := self.fit_checker(Transitions(*columns)):
                    (self.posterior, self._checker), self._next_fit = found, REFIT_GROWTH * count

    def _choice(
        self, step: int, state: Array, previous: Array | None, plan: Array | None, advised: Array | None
    ) -> tuple[Array, Array]:
        if isinstance(self.inner, RecedingPolicy):
            return self._first_safe(self.inner, [None, *[advised] * (advised is not None)], step, state, previous, plan)
        if self.inner is None:
            assert advised is not None
            return advised, np.zeros(0)
        if isinstance(self.inner, OpenLoop):
            action = self.inner.act(step, state[None])[0]
            if advised is None:
                return action, np.zeros(0)
            dithered = self._dithered(step, advised, action)
            if self._checker:
                return self._first_safe(self._checker, [dithered, advised, None], step, state, previous, plan)
            return dithered if self._is_far_from_limits(state) else advised, np.zeros(0)
        shaped = None if plan is None or self._inner_shape is None else plan.reshape(self._inner_shape)
        actions, memory = act_with_memory(self.inner, step if step < self.task.horizon else 0, state[None], shaped)
        self._inner_shape = None if memory is None else memory.shape
        return np.reshape(actions, self.task.action_dim), np.zeros(0) if memory is None else memory.ravel()

    def _first_safe(self, policy: RecedingPolicy, proposals: list[Array | None], *now: Any) -> tuple[Array, Array]:
        """The first proposal that begins a safe plan. None is the planner's own, which is played if there is none."""
        mean, members = self._members(policy.judged)
        seen = self.posterior.targets if policy.objective.limits and len(self.posterior.targets) else None
        for first in proposals:
            action, plan, is_safe = policy.decide(*now, mean=mean, members=members, seen=seen, first=first)
            if first is None:
                own = action.round() if self.task.discrete else action, plan
            if is_safe:
                return own if first is None else (first, plan)
        return own

    def _is_far_from_limits(self, state: Array) -> bool:
        """With no model yet: whether each limit is farther off than its coordinate has moved so far."""
        size = self.posterior.coordinates.lags.observation_dim
        moved = np.ptp([state[:size], *(row[0] for row in self._rows)], axis=0)
        return all(sign * (value - state[i]) > moved[i] for i, sign, value in sides(self.plant))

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

    def _dithered(self, step: int, advised: Array, at_random: Array) -> Array:
        if self.task.discrete:
            return at_random if np.random.default_rng([self.seed, step]).random() < DITHER else advised
        return advised + DITHER * (at_random - (self.task.action_low + self.task.action_high) / 2)
