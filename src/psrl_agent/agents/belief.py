"""All that an agent has concluded from its experience, as a value that never changes."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import as_function
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.planning import Planner, Policy
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import Terminal
from gp_mdp_envs.mdp.scales import Scales, scales_of, scales_within
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.extent import prior_scales
from psrl_agent.agents.clock import ended_by_state
from psrl_agent.agents.experience import Experience, Transitions
from psrl_agent.agents.settings import Settings
from psrl_agent.models.choice import GPModel
from psrl_agent.models.learned import bounds
from psrl_agent.models.learned.fitted import FittedPosterior
from psrl_agent.models.learned.hyperparameters import Fit
from psrl_agent.models.learned.reward import KnownReward, LearnedReward
from psrl_agent.planning.choice import Situation, choose_planner

Believe = Callable[[Any], Any]
"""From a posterior to the function to plan on."""
OF_THE_TASK = "task", "known", "_stated", "_as_stated"


class Belief:
    """On an environment that states its task, only f is unknown. On any other, so are the noise, where states lie,
    and unless they are given, the reward and the endings.
    """

    _room = 2.0
    """How many ranges beyond the data plans are sized for, where no bound tells."""

    def __init__(self, stated: Task, settings: Settings, fits: dict[str, Fit] | None = None) -> None:
        self._stated, self._settings, self.seen = stated, settings, Experience()
        self.known = known = dataclasses.replace(
            stated, reward=settings.reward or stated.reward, terminal=settings.terminal or stated.terminal
        )
        self.task = dataclasses.replace(known, prior=_agents_prior(stated, settings))
        self.posterior: Any
        self.rewards: Any
        how = {name: getattr(settings, name) for name in ("posterior", "sampler", "features", "device")}
        self._start(GPModel(**how), fits or {})

    @functools.cached_property
    def _as_stated(self) -> tuple[Scales, Planner] | None:
        """Plans are sized by the environment's prior, not the agent's, so a wrong one costs no resolution."""
        if self._stated.prior is None:
            return None
        situation = Situation(self.known, self._settings.device)
        return prior_scales(self.known), choose_planner(self._settings.planner, situation)

    def _start(self, ours: GPModel, fits: dict[str, Fit]) -> None:
        self.posterior = self._first_posterior(ours)
        self.rewards = None if self.task.reward or not self._stated.outlasts_horizon else ours.of_reward(self.task)
        for name, fit in fits.items():
            if isinstance(getattr(self, name), FittedPosterior):
                setattr(self, name, getattr(self, name).resuming(fit))

    def _first_posterior(self, ours: GPModel) -> Any:
        noise_std = self.task.prior and (self.task.prior.noise_std or self._stated.noise_std)
        return (self._settings.model or ours)(dataclasses.replace(self.task, noise_std=noise_std))

    def afresh(self) -> "Belief":
        return type(self)(self._stated, self._settings)

    def as_modelled(self, rows: Transitions) -> Transitions:
        """Consecutive rows, in the states of `task`."""
        return rows

    def fits(self, experience: Experience) -> dict[str, Fit]:
        """What `__init__` needs to reach this belief again without fitting."""
        parts = {"posterior": self.posterior, "rewards": self.rewards} if self._is_start_of(experience) else {}
        return {name: part.fit for name, part in parts.items() if isinstance(part, FittedPosterior) and part.fit}

    def taking_over(self, other: "Belief") -> "Belief":
        """This new belief, for a new copy of the same environment, with what `other` has concluded."""
        vars(self).update({name: value for name, value in vars(other).items() if name not in OF_THE_TASK})
        return self

    def caught_up(self, experience: Experience) -> "Belief":
        if experience is self.seen:
            return self
        new = copy.copy(self) if self._is_start_of(experience) else self.afresh()
        for batch in range(len(new.seen.batches), len(experience.batches)):
            new._absorb(experience.kept(batch))
        new.seen = experience
        return new

    def _is_start_of(self, experience: Experience) -> bool:
        """False once a row that it has used is found to be an outlier."""
        return self.seen.outliers == tuple(row for row in experience.outliers if row < self.seen.size)

    def _absorb(self, batch: Transitions) -> None:
        if batch.size:
            targets = batch.rewards[:, None] if self.task.is_bandit else batch.next_states
            self.posterior = self.posterior.conditioned(batch.inputs, targets.copy())
            if self.posterior is None:
                raise TypeError("conditioned(inputs, targets) must return the new posterior, and returned None")
        # What is paid on ending is often a bonus of another size, so it is kept from the GP.
        if self.rewards and (usual := batch.where(np.isfinite(batch.rewards) & ~batch.terminated)).size:
            self.rewards = self.rewards.conditioned(usual.inputs, usual.rewards[:, None])

    @property
    def can_plan(self) -> bool:
        return all(getattr(part, "has_prior", True) for part in (self.posterior, self.rewards))

    def problem(self, believe: Believe, believe_reward: Believe | None) -> tuple[MDP, Planner]:
        """The MDP to treat as true, and the planner that suits it. A known reward needs no `believe_reward`."""
        mdp, planner = self._problem(believe, believe_reward)
        if believe_reward and self.task.reward:
            known = KnownReward(self.task.reward)
            if (believed := believe_reward(known)) is not known.function:
                function = as_function(believed, input_dim=self.task.input_dim, output_dim=1)
                task = dataclasses.replace(mdp.task, reward=LearnedReward(function, self.task.state_dim, None, 0.0))
                mdp = MDP(task, mdp.dynamics, mdp.scales)
        return mdp, planner

    def _problem(self, believe: Believe, believe_reward: Any) -> tuple[MDP, Planner]:
        if self.task.reward is None and self.rewards is None and not self.task.is_bandit:
            raise ValueError("the saved agent's task had its own reward: pass reward= to load, or call setup(env)")
        if self._as_stated:
            return MDP(self.task, believe(self.posterior), self._as_stated[0]), self._as_stated[1]
        size, data = self.task.state_dim, self._data() if self.seen.size else None
        inputs, reached = (
            (data.inputs, data.next_states) if data else np.split(np.zeros((0, self.task.input_dim + size)), [-size], 1)
        )
        stated = bounds.or_infinite(self.task.state_bounds, size)
        scales = self._learned_scales(np.concatenate([inputs[:, :size], reached]))
        scales = dataclasses.replace(scales, visited=inputs[:, :size] if data else None)
        terminal, pay = self.task.terminal or _learned_ending(data), self._constant_pay(data)
        task = dataclasses.replace(
            self.task,
            noise_std=self._learned_noise(scales),
            state_bounds=self.task.state_bounds and bounds.limits(stated, reached),
            reward=self.task.reward or self._learned_reward(believe_reward, terminal, pay),
            terminal=terminal,
            # With none, a goal is put off to the last step: too late if the model errs, and never at a fixed step.
            discount=1 - 0.1 / max(100, self.task.horizon) if terminal else 1.0,
        )
        bounded = bool(bounds.are_useful(stated, reached).all())
        seeks_goal = pay is not None and (pay <= 0 if terminal else self.rewards is not None)
        situation = Situation(task, self._settings.device, inputs, bounded, seeks_goal)
        return MDP(task, believe(self.posterior), scales), self._planner(situation)

    def on_observations(self, policy: Any, rng: np.random.Generator, **how: Any) -> Policy:
        """A policy for the states of `task`, as one for the environment. None stands for a plant's controller."""
        return policy

    def _planner(self, situation: Situation) -> Planner:
        return choose_planner(self._settings.planner, situation)

    def _data(self) -> Transitions:
        """The rows that the models have seen, in which only a state ends an episode."""
        data = self.seen.data._replace(terminated=ended_by_state(self.seen.data, self.task.horizon))
        return self.as_modelled(data.where(~np.isin(np.arange(data.size), self.seen.outliers)))

    def _constant_pay(self, data: Transitions | None) -> float | None:
        """What every step has paid, but for those that ended an episode, if that is all one number."""
        if data is None:
            return None
        usual = data.where(~data.terminated)
        paid = self.task.reward(usual.states, usual.actions) if self.task.reward and usual.size else usual.rewards
        values = np.unique(paid[np.isfinite(paid)])
        return float(values[0]) if len(values) == 1 else None

    def _learned_scales(self, seen: Array) -> Scales:
        box = bounds.for_planning(
            bounds.or_infinite(self.task.state_bounds, self.task.state_dim), seen, room=self._room
        )
        if isinstance(self.posterior, FittedPosterior) and self.posterior.fit and self.posterior.fit.outputs:
            return Scales(box, np.min([each.lengthscale for each in self.posterior.fit.outputs], 0))
        if (prior := self.task.prior) is None:
            return scales_within(self.task, box)
        told = scales_of(dataclasses.replace(self.task, noise_std=prior.noise_std, reward=None))
        finest = np.minimum(told.lengthscales, scales_within(self.task, box).lengthscales)
        return dataclasses.replace(told, box=box or told.box, lengthscales=finest)

    def _learned_noise(self, scales: Scales) -> Any:
        for source in (self.task, self.posterior, self.task.prior):
            if (noise_std := getattr(source, "noise_std", None)) is not None:
                return _noise_stds(noise_std, self.task.state_dim)
        return 0.0 if scales.box is None else 1e-3 * (scales.box[1] - scales.box[0])

    def _learned_reward(self, believe: Believe, terminal: Terminal | None, pay: float | None) -> LearnedReward:
        assert self.rewards is not None
        data = self._data()
        last = data.where(data.terminated & np.isfinite(data.rewards))
        bonus = float(np.mean(last.rewards - self.rewards.mean(last.inputs)[:, 0])) if last.size else 0.0
        # Until something is found, a draw's tiny bumps lead to new states. Beside the constant they would round away.
        rewards = self.rewards.centred() if terminal is None and pay is not None else self.rewards
        function = as_function(believe(rewards), input_dim=self.task.input_dim, output_dim=1)
        return LearnedReward(function, self.task.state_dim, terminal, bonus)


def _agents_prior(stated: Task, settings: Settings) -> Prior | None:
    if settings.fits_prior or (stated.prior is None and settings.prior is None):
        return None
    prior = settings.prior_instead_of(stated.prior or Prior(mean="state")).frozen(stated.input_dim)
    if prior.noise_std is None and (np.ndim(stated.noise_std) or not stated.noise_std):
        raise ValueError(
            "prior needs a noise_std here, as this environment states no single one above 0; or leave prior out"
        )
    if callable(prior.mean) and stated.is_bandit:
        raise ValueError("a prior's mean is a function of states and actions, and a bandit has no states")
    return prior


def _noise_stds(given: Any, state_dim: int) -> Array:
    try:
        values = np.asarray(given.detach().cpu() if isinstance(given, Tensor) else given, dtype=float).squeeze()
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape not in ((), (state_dim,)) or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"the model's noise_std must be one number from 0 up, or one per state; got {given!r}")
    return values


def _learned_ending(data: Transitions | None) -> Terminal | None:
    if data is None or not data.terminated.any():
        return None
    from psrl_agent.models.learned.ending import LearnedEnding  # scikit-learn is slow to import

    return Terminal(LearnedEnding(data.next_states, data.terminated))
