"""All that an agent has concluded from its data, as a value that never changes."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.log import Log
from gp_control.estimation import Sample
from gp_control.model import bounds, dynamics
from gp_control.model.fit import Fit
from gp_control.model.plant_model import PlantData, PlantModel
from gp_control.model.posterior import FREQUENCIES, Learner, NarxLearner, NarxPosterior
from gp_control.model.regressors import Lags, Regressors
from gp_control.plant import PlantSpec
from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.plant import Plant
from psrl_agent.agents.settings import Settings
from psrl_agent.models.bridge import NumPyPosterior
from psrl_agent.models.choice import GPModel
from psrl_agent.models.learned import LearnedPosterior
from psrl_agent.models.posterior import (
    METHODS,
    GPPosterior,
    Posterior,
    conditioned,
    methods_of,
    noise_stds,
    noise_stds_of,
)
from psrl_agent.models.solvers import GivenLearner, SolverLearner

# How far a planner's box reaches past the data, in their ranges. A plant's grid keeps close to them, or a small goal
# could fall between its points.
ROOM, PLANT_ROOM = 2.0, 0.2


@dataclass(frozen=True, eq=False, kw_only=True)
class Belief:
    """On an environment that states its task, only f is unknown. On any other, so are the noise, where states lie,
    and unless they are given, the reward and the endings.
    """

    stated: Task
    known: Task
    """With what the agent's own arguments add to it."""
    settings: Settings
    plant: PlantSpec
    posterior: Posterior
    methods: Collection[str]
    """Those of `METHODS` that the posterior has."""
    rewards: LearnedPosterior | GPPosterior | None
    dataset: Dataset
    at_start: "Belief | None" = None
    """Of the episode, if this one has followed its steps."""

    @classmethod
    def first(cls, stated: Task, settings: Settings, fits: Mapping[str, Fit] | None = None) -> "Belief":
        """Before any data. With `fits` from a file, its data will not be fitted again."""
        fits = fits or {}
        if settings.plant:
            settings.plant.require_fit(stated)
        plant = replace((settings.plant or Plant()).spec(stated), is_described=settings.plant is not None)
        known = replace(
            stated,
            reward=settings.reward or stated.reward,
            terminal=settings.terminal or stated.terminal,
            prior=_agents_prior(stated, settings),
        )
        posterior, methods = _first_posterior(stated, known, settings, plant, fits.get("posterior"))
        rewards: LearnedPosterior | GPPosterior | None = None
        if not (known.reward or known.is_bandit) and _is_untold(stated, settings):
            rewards = _ours(settings).of_reward(stated)
        elif not (known.reward or known.is_bandit):
            regressors = Regressors(Lags(stated.state_dim, stated.action_dim), plant.angles, is_reward=True)
            rewards = _learned(_default_learner(settings, plant, regressors), fits.get("rewards"))
        return cls(
            stated=stated,
            known=known,
            settings=settings,
            plant=plant,
            posterior=posterior,
            methods=methods,
            rewards=rewards,
            dataset=Dataset(),
        )

    def caught_up(self, dataset: Dataset) -> "Belief":
        if dataset is self.dataset:
            return self
        belief = self if dataset.continues(self.dataset) else Belief.first(self.stated, self.settings)
        for batch in dataset.batches_since(belief.dataset):
            belief = belief._conditioned(batch)
        return replace(belief, dataset=dataset, at_start=None)

    def updated(self, moves: Sequence[Sample], rewards: Sequence[Sample]) -> "Belief":
        """Within an episode, with the same fit."""
        posterior, of_rewards = self.posterior, self.rewards
        if moves:
            x, targets = map(np.array, zip(*moves, strict=True))
            if isinstance(posterior, Posterior):
                posterior = posterior.updated(x, targets)
            else:
                posterior = conditioned(posterior, x, targets)
        if rewards and of_rewards and of_rewards.has_prior:
            of_rewards = of_rewards.updated(*map(np.array, zip(*rewards, strict=True)))
        return replace(self, posterior=posterior, rewards=of_rewards, at_start=self.at_start or self)

    def taking_over(self, other: "Belief") -> "Belief":
        """This first belief, for a new copy of the same environment, with what `other` has concluded."""
        rewards = other.rewards if self.rewards else None
        return replace(self, posterior=other.posterior, rewards=rewards, dataset=other.dataset)

    def lacks(self, *methods: str) -> str:
        """Those that the posterior does not have, in words."""
        return " and ".join(f"{name}()" for name in methods if name not in self.methods)

    @property
    def narx(self) -> NarxPosterior | None:
        return self.posterior.narx if isinstance(self.posterior, LearnedPosterior) else None

    @property
    def fit(self) -> Fit | None:
        return self.narx.fit if self.narx else None

    @property
    def fits(self) -> dict[str, Fit]:
        """What `first` needs to reach this belief again without fitting."""
        parts = {
            "posterior": self.narx,
            "rewards": self.rewards.narx if isinstance(self.rewards, LearnedPosterior) else None,
        }
        return {name: fit for name, narx in parts.items() if narx and (fit := narx.fit_to_store)}

    @property
    def is_untold(self) -> bool:
        return _is_untold(self.stated, self.settings)

    @property
    def is_plain(self) -> bool:
        """Whether the model's inputs are simply the observation and the action."""
        return Regressors.of(self.plant).is_plain

    @property
    def lags(self) -> Lags:
        return self.narx.lags if self.narx else Lags(self.known.state_dim, self.known.action_dim)

    @property
    def has_model(self) -> bool:
        return self.posterior.has_prior if isinstance(self.posterior, Posterior) else True

    @functools.cached_property
    def unmoved_actions(self) -> list[int]:
        return self.narx.unmoved_actions(self.plant) if self.narx else []

    @property
    def can_plan(self) -> bool:
        if self.known.withholds_prior and not (self.known.prior or self.dataset.size):  # nothing says where states lie
            return False
        return self.has_model and not self.unmoved_actions and (self.rewards is None or self.rewards.has_prior)

    @property
    def is_judged(self) -> bool:
        """Whether its model gets a verdict. A stated prior or a user's model is taken on trust."""
        return bool(self.plant.is_physical and self.narx and self.narx.learner.needs_fit)

    @functools.cached_property
    def model(self) -> PlantModel:
        """As `gp_control` takes it."""
        if self.at_start:
            return replace(self.at_start.model, posterior=self._dynamics)
        return PlantModel(
            data=self.data,
            posterior=self._dynamics,
            exists=self.has_model,
            noise_std=self._noise_std(),
            fit=self.fit,
            learner=self.narx.learner if self.narx else None,
            unmoved_actions=tuple(self.unmoved_actions),
        )

    @functools.cached_property
    def data(self) -> PlantData:
        regressors = self.narx.model.regressors if self.narx else Regressors.of(self.plant)
        return PlantData(self.plant, self.dataset, regressors)

    @functools.cached_property
    def box(self) -> Box | None:
        """Where observations lie, for a planner that needs bounds."""
        space = bounds.or_infinite(self.known.state_bounds, self.known.state_dim)
        return bounds.for_planning(space, self.data.extremes, room=PLANT_ROOM if self.settings.plant else ROOM)

    @property
    def _dynamics(self) -> dynamics.Posterior:
        if self.narx:
            return self.narx.model
        task = self.known
        return NumPyPosterior(
            posterior=self.posterior, methods=self.methods, input_dim=task.input_dim, output_dim=task.output_dim
        )

    def _noise_std(self) -> Array:
        """The task's, the model's, the prior's, or else a thousandth of the observations' range."""
        known, lags = self.known, self.lags
        if self.is_plain and known.noise_std is not None:
            return noise_stds(known.noise_std, lags.state_dim)
        if self.has_model and (of_model := noise_stds_of(self.posterior, lags.state_dim)) is not None:
            return of_model
        if known.prior and known.prior.noise_std is not None:
            return noise_stds(known.prior.noise_std, lags.state_dim)
        stds = np.zeros(lags.state_dim)
        if self.box is not None:
            stds[: lags.observation_dim] = 1e-3 * (self.box[1] - self.box[0])
        return stds

    def _conditioned(self, batch: Transitions) -> "Belief":
        posterior, rewards = self.posterior, self.rewards
        if batch.size and isinstance(posterior, LearnedPosterior) and not self.known.is_bandit:
            posterior = posterior.extended(Log.of(batch))
        elif (whole := batch.whole()).size:
            targets = whole.rewards[:, None] if self.known.is_bandit else whole.next_states
            posterior = conditioned(posterior, whole.inputs, targets)
        # What is paid on ending is often a bonus of another size, so it is kept from the GP.
        is_known = np.isfinite(np.c_[batch.states, batch.rewards]).all(1)
        if rewards and (usual := batch.where(is_known & ~batch.terminated)).size:
            rewards = rewards.conditioned(usual.inputs, usual.rewards[:, None])
        return replace(self, posterior=posterior, rewards=rewards)


def _first_posterior(
    stated: Task, known: Task, settings: Settings, plant: PlantSpec, fit: Fit | None
) -> tuple[Posterior, Collection[str]]:
    """And the methods that it has. This is where a user's model comes in."""
    regressors = Regressors.of(plant)
    if settings.prior is not None and not settings.fits_prior and not regressors.is_plain:
        raise ValueError(
            "prior is of the raw state, so it cannot go with a plant's angles, setpoints, disturbances, "
            "history or physics"
        )
    ours, default = _ours(settings), _default_learner(settings, plant, regressors)

    if settings.model or (known.prior and regressors.is_plain):
        given = (settings.model or ours)(_task_for_model(known, regressors))
        methods = methods_of(given)
        if regressors.is_plain and (settings.model or known.state_bounds is None):
            return given, methods
        return _learned(GivenLearner(**vars(default), posterior=given, methods=methods), fit), methods
    if _is_untold(stated, settings) and fit is None:  # a file's fit stands
        return ours.fitted(known), METHODS
    if (settings.posterior, settings.sampler) != ("auto", "auto") or (stated.prior and regressors.is_plain):
        return _learned(SolverLearner(**vars(default), solver=ours.under), fit), METHODS
    # A stated task's observation is its whole state, and other planners are sized for the observation.
    chooses_history = plant.history == "auto" and plant.is_physical and settings.may_use_mpc
    return _learned(replace(default, chooses_history=chooses_history), fit), METHODS


def _is_untold(stated: Task, settings: Settings) -> bool:
    """Whether it is a stated task with something to find out, besides a function under a prior on all inputs.

    Plants and bounded states need `gp_control`'s model.
    """
    if stated.outlasts_horizon or stated.state_bounds or settings.plant:
        return False
    prior = settings.prior if isinstance(settings.prior, Prior) else stated.prior
    lacks_reward = not (stated.reward or settings.reward or stated.is_bandit)
    return stated.withholds_prior or settings.fits_prior or lacks_reward or bool(prior and prior.nuisance)


def _ours(settings: Settings) -> GPModel:
    return GPModel(
        posterior=settings.posterior, sampler=settings.sampler, features=settings.features, device=settings.device
    )


def _task_for_model(known: Task, regressors: Regressors) -> Task:
    if regressors.is_plain:
        return replace(known, noise_std=(known.prior.noise_std or known.noise_std) if known.prior else None)
    added = np.ones(len(regressors.table) - len(regressors.modelled) - known.action_dim)  # they count as actions
    return Task(
        state_dim=len(regressors.modelled),
        horizon=known.horizon,
        action_low=np.r_[-added, known.action_low],
        action_high=np.r_[added, known.action_high],
    )


def _default_learner(settings: Settings, plant: PlantSpec, regressors: Regressors) -> NarxLearner:
    learner = NarxLearner.of(plant, regressors, is_robust=settings.screen_outliers)
    return replace(learner, frequencies=settings.features or FREQUENCIES)


def _learned(learner: Learner, fit: Fit | None) -> LearnedPosterior:
    return LearnedPosterior(NarxPosterior.empty(learner, fit))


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
