"""All that an agent has concluded from its experience, as a value that never changes."""

import copy
import dataclasses
import functools
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.of_arrays import OfArrays
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.experience import Experience, Transitions
from psrl_agent.agents.plant import COORDINATES, Plant
from psrl_agent.agents.problem import Problem
from psrl_agent.agents.settings import Settings
from psrl_agent.models.choice import GPModel
from psrl_agent.models.learned import bounds
from psrl_agent.models.learned.coordinates import Coordinates
from psrl_agent.models.learned.lags import Lags
from psrl_agent.models.learned.model import Fit
from psrl_agent.models.learned.posterior import FREQUENCIES, LearnedPosterior, Learner
from psrl_agent.models.learned.solvers import conditioned
from psrl_agent.models.posterior import GPPosterior, missing_methods


class Belief:
    """On an environment that states its task, only f is unknown. On any other, so are the noise, where states lie,
    and unless they are given, the reward and the endings.
    """

    def __init__(self, stated: Task, settings: Settings, fits: dict[str, Fit] | None = None) -> None:
        if settings.plant:
            settings.plant.require_fit(stated)
        self.stated, self.settings, self.plant, self.seen = stated, settings, settings.plant or Plant(), Experience()
        self.known = dataclasses.replace(
            stated,
            reward=settings.reward or stated.reward,
            terminal=settings.terminal or stated.terminal,
            prior=_agents_prior(stated, settings),
        )
        self.rewards: LearnedPosterior | None = None
        self.posterior, self._is_learned = self._first_posterior((fits or {}).get("posterior"))
        if not self.known.reward and stated.outlasts_horizon:
            coordinates = Coordinates(Lags(stated.state_dim, stated.action_dim), self.plant.angles, is_reward=True)
            self.rewards = LearnedPosterior.empty(self._learner(coordinates), (fits or {}).get("rewards"))
        self._stated_problem = (
            Problem(self) if stated.prior and self.coordinates.is_plain and not self.plant.needs_mpc else None
        )

    @functools.cached_property
    def coordinates(self) -> Coordinates:
        """As far as they are known before any data."""
        task, plant = self.stated, self.plant
        history = 0 if plant.history == "auto" else plant.history
        physics = plant.physics and OfArrays(
            "physics", plant.physics, input_dim=task.input_dim, output_dim=task.state_dim
        )
        lags = Lags(task.state_dim, task.action_dim, history, history)
        angles, setpoints, disturbances = (tuple(sorted(getattr(plant, name))) for name in COORDINATES)
        return Coordinates(lags, angles, setpoints, physics, disturbances, is_reward=task.is_bandit)

    def _first_posterior(self, fit: Fit | None) -> tuple[Any, bool]:
        """Before any data, and whether it is a `LearnedPosterior`."""
        settings, task, coordinates = self.settings, self.known, self.coordinates
        ours = GPModel(**{name: getattr(settings, name) for name in ("posterior", "sampler", "features", "device")})
        if settings.prior is not None and not settings.fits_prior and not coordinates.is_plain:
            raise ValueError(
                "prior is of the raw state, so it cannot go with a plant's angles, setpoints, disturbances, "
                "history or physics"
            )
        parts: dict[str, Any] = {}
        if coordinates.is_plain and (settings.model or task.prior):
            noise_std = task.prior and (task.prior.noise_std or task.noise_std)
            parts["given"] = (settings.model or ours)(dataclasses.replace(task, noise_std=noise_std))
            if settings.model or task.state_bounds is None:
                return parts["given"], False
        elif settings.model:  # it is given a task in which the added inputs count as actions
            added = np.ones(len(coordinates.recipes) - len(coordinates.modelled) - task.action_dim)
            box = {"action_low": np.r_[-added, task.action_low], "action_high": np.r_[added, task.action_high]}
            parts["given"] = settings.model(Task(state_dim=len(coordinates.modelled), horizon=task.horizon, **box))
        elif (settings.posterior, settings.sampler) != ("auto", "auto") or (self.stated.prior and coordinates.is_plain):
            parts["solver"] = ours.under
        else:  # a stated task's observation is its whole state, and other planners are sized for the observation
            parts["chooses_history"] = self.plant.history == "auto" and task.outlasts_horizon and settings.may_use_mpc
        return LearnedPosterior.empty(self._learner(coordinates, **parts), fit), True

    def _learner(self, coordinates: Coordinates, **parts: Any) -> Learner:
        task = self.stated
        return Learner(
            coordinates=coordinates,
            space=bounds.or_infinite(task.state_bounds, task.output_dim),
            half_ranges=(task.action_high - task.action_low) / 2,
            is_robust=self.settings.screen_outliers and not coordinates.is_reward,  # a rare reward is real
            frequencies=self.settings.features or FREQUENCIES,
            **parts,
        )

    @property
    def learned(self) -> LearnedPosterior | None:
        return self.posterior if self._is_learned else None

    @property
    def lags(self) -> Lags:
        return (self.learned or self.coordinates).lags

    @property
    def chooses_history(self) -> bool:
        return bool(self.learned and self.learned.learner.chooses_history)

    @property
    def has_model(self) -> bool:
        return bool(getattr(self.posterior, "has_prior", True))

    @property
    def has_mean(self) -> bool:
        return self.has_model and not missing_methods(self.posterior, "mean_function")

    @property
    def fit(self) -> Fit | None:
        return self.learned.fit if self.learned else None

    def gap(self, states: Array, others: Array) -> Array:
        """states − others, with angles the short way round."""
        return (self.learned or self).coordinates.gap(states, others)

    @functools.cached_property
    def untried_actions(self) -> list[int]:
        """Those that have never moved. A fit would take them to do nothing."""
        if not (self.learned and self.learned.learner.given is None and len(self.learned.log.inputs)):
            return []
        actions, task = self.learned.log.inputs[:, self.known.state_dim :], self.known
        return np.flatnonzero((np.ptp(actions, axis=0) == 0) & (task.action_high > task.action_low)).tolist()

    @property
    def can_plan(self) -> bool:
        return self.has_model and not self.untried_actions and (self.rewards is None or self.rewards.has_prior)

    @functools.cached_property
    def problem(self) -> Problem:
        return self._stated_problem or Problem(self)

    @property
    def fits(self) -> dict[str, Fit]:
        """What `__init__` needs to reach this belief again without fitting."""
        parts = {"posterior": self.learned, "rewards": self.rewards}
        return {
            name: dataclasses.replace(part.fit, kept_until=len(part.log.inputs))
            for name, part in parts.items()
            if part and part.fit
        }

    def taking_over(self, other: "Belief") -> "Belief":
        """This new belief, for a new copy of the same environment, with what `other` has concluded."""
        self.posterior, self.rewards, self.seen = other.posterior, self.rewards and other.rewards, other.seen
        return self

    def caught_up(self, experience: Experience) -> "Belief":
        if experience is self.seen:
            return self
        is_start = self.seen.outliers == tuple(row for row in experience.outliers if row < self.seen.size)
        new = copy.copy(self) if is_start else Belief(self.stated, self.settings)
        for name in ("problem", "untried_actions"):
            vars(new).pop(name, None)
        for batch in range(len(new.seen.batches), len(experience.batches)):
            new._absorb(experience.kept(batch))
        new.seen = experience
        return new

    def _absorb(self, batch: Transitions) -> None:
        if batch.size:
            targets = batch.rewards[:, None] if self.known.is_bandit else batch.next_states
            self.posterior = conditioned(self.posterior, batch.inputs, targets)
        # What is paid on ending is often a bonus of another size, so it is kept from the GP.
        if self.rewards and (usual := batch.where(np.isfinite(batch.rewards) & ~batch.terminated)).size:
            self.rewards = self.rewards.conditioned(usual.inputs, usual.rewards[:, None])

    def updated(self, moves: list[tuple[Array, Array]], rewards: list[tuple[Array, Array]]) -> "Belief":
        """Within an episode, with the same fit and the same problem. Each pair is an x and its target."""
        new = copy.copy(self)
        if moves:
            rows = map(np.array, zip(*moves, strict=True))
            is_ours = isinstance(self.posterior, GPPosterior | LearnedPosterior)
            new.posterior = self.posterior.updated(*rows) if is_ours else conditioned(self.posterior, *rows)
        if rewards and self.rewards and self.rewards.has_prior:
            new.rewards = self.rewards.updated(*map(np.array, zip(*rewards, strict=True)))
        return new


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
