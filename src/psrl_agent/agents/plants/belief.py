"""A belief about a plant. Its task, data and posterior are all of the state with its history."""

import dataclasses
import functools
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import Planner, Policy
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.experience import Transitions
from psrl_agent.agents.plants.plant import Plant, require_fit, sides
from psrl_agent.agents.plants.policy import PlantPolicy
from psrl_agent.agents.settings import Settings
from psrl_agent.models.choice import GPModel
from psrl_agent.models.learned import bounds
from psrl_agent.models.learned.hyperparameters import Fit
from psrl_agent.models.learned.rows import spread
from psrl_agent.models.plant.coordinates import Coordinates
from psrl_agent.models.plant.lags import Lags
from psrl_agent.models.plant.posteriors import PlantPosterior, RewardPosterior
from psrl_agent.models.plant.regression import WAVES, Regression
from psrl_agent.planning.choice import Situation, choose_planner
from psrl_agent.planning.receding.planner import RecedingPlanner, RecedingPolicy


class PlantBelief(Belief):
    plant: Plant
    _room = 0.2  # a plant's model says little beyond its data, and a grid needs its points within them

    def __init__(self, stated: Task, settings: Settings, fits: dict[str, Fit] | None = None) -> None:
        assert settings.plant is not None
        require_fit(settings.plant, stated)
        self.plant, self.lags = settings.plant, Lags(stated.state_dim, stated.action_dim, settings.plant.history)
        self._latest: Transitions | None = None
        """The last rows absorbed, which the next may follow from."""
        super().__init__(stated, settings)

    def _start(self, ours: GPModel, fits: dict[str, Fit]) -> None:
        plant, task, lags = self.plant, self.task, self.lags
        coordinates = Coordinates(lags, tuple(plant.angles), tuple(plant.setpoints), plant.physics)
        box = bounds.or_infinite(task.state_bounds, task.state_dim)
        self.posterior = PlantPosterior.empty(self._model(ours, coordinates), coordinates, box)
        self.rewards = None if task.reward or not self._stated.outlasts_horizon else RewardPosterior.empty(coordinates)
        self._as_stated = None
        self.task = dataclasses.replace(task, prior=None, noise_std=None, start_mean=None, start_std=None)
        if lags.length:
            present = functools.partial(functools.partial, _of_present, lags.observation_dim)
            corners = lags.at_rest(box[0], task.action_low), lags.at_rest(box[1], task.action_high)
            self.task = dataclasses.replace(
                self.task,
                state_dim=lags.state_dim,
                state_bounds=task.state_bounds and corners,
                reward=task.reward and present(task.reward.function),
                terminal=task.terminal and present(task.terminal.function),
            )

    def _model(self, ours: GPModel, coordinates: Coordinates) -> Any:
        """Any other model is given a task in which the added inputs count as actions."""
        plant, settings, task, outputs = self.plant, self._settings, self.task, len(coordinates.modelled)
        if not (plant.angles or plant.setpoints or plant.history or plant.physics):
            if settings.model or task.prior:
                return self._first_posterior(ours)
        elif settings.prior is not None and not settings.fits_prior:
            raise ValueError(
                "prior is of the raw state, so it cannot go with a plant's angles, setpoints, history or physics"
            )
        if not settings.model and (settings.posterior, settings.sampler) == ("auto", "auto"):
            return Regression.empty(
                coordinates.least_scales, outputs, mirror=coordinates.mirror, waves=settings.features or WAVES
            )
        added = np.ones(len(coordinates.least_scales) - outputs - task.action_dim)
        low, high = np.r_[-added, task.action_low], np.r_[added, task.action_high]
        return (settings.model or ours)(Task(state_dim=outputs, horizon=task.horizon, action_low=low, action_high=high))

    def as_modelled(self, rows: Transitions) -> Transitions:
        whole, states, reached = self.lags.windows(rows.states, rows.actions, rows.next_states, rows.terminated)
        return rows.where(whole)._replace(states=states, next_states=reached)

    def _absorb(self, batch: Transitions) -> None:
        if self._latest is not None:
            batch = Transitions(*map(np.concatenate, zip(self._latest, batch, strict=True)))
        self._latest = batch.where(np.arange(batch.size) >= batch.size - self.lags.length)
        super()._absorb(self.as_modelled(batch))

    def on_observations(self, policy: Policy | None, rng: np.random.Generator, **how: Any) -> Policy:
        parts = {"posterior": self.posterior, "rewards": self.rewards, "fit_checker": self._checker}
        return PlantPolicy(
            plant=self.plant, task=self.task, inner=policy, seed=int(rng.integers(2**63)), **parts, **how
        )

    def _checker(self, rows: Transitions) -> tuple[PlantPosterior, RecedingPolicy] | None:
        """With these rows too, if that makes enough. Limits can be checked without knowing the reward."""
        reward = self.known.reward or (lambda states, actions: np.zeros(len(states)))
        belief = PlantBelief(dataclasses.replace(self._stated, reward=reward), self._settings)
        if not (caught_up := belief.caught_up(self.seen.extended(rows))).can_plan:
            return None
        rng = np.random.default_rng(rows.size)
        mdp, planner = caught_up.problem(lambda posterior: posterior.draw(rng), None)
        policy: Any = planner.plan(mdp, rng)
        return caught_up.posterior, policy

    def _planner(self, situation: Situation) -> Planner:
        plant, choice = self.plant, self._settings.planner
        constrained = bool(sides(plant) or plant.rate_limit)
        receding = self._receding(situation.task)
        if constrained:
            return receding
        # A short plan cannot see a sparse reward, so that is worth a grid over a box that is only guessed.
        wants_grid = situation.bounded or bool(self.rewards and self.rewards.is_sparse)
        # On a grid, lagged states would lie on a thin diagonal, and set-points would waste an axis.
        bounded = wants_grid and not (plant.history or plant.setpoints)
        return choose_planner(choice, dataclasses.replace(situation, bounded=bounded, mpc=receding))

    def _receding(self, task: Task) -> RecedingPlanner:
        plant, lags = self.plant, self.lags
        data = self.as_modelled(self.seen.kept()) if self.seen.size else None
        seen = data.next_states[:, : lags.observation_dim] if data else np.zeros((1, lags.observation_dim))
        scales = spread(seen, np.maximum(1e-2 * np.abs(seen[0]), 1e-2 if data else 1.0))
        scales[list(plant.angles)] = 1.0
        wraps = np.isin(np.arange(lags.observation_dim), [angle for angle, _ in self.posterior.coordinates.seams])
        paid = np.zeros(0)
        if data:
            paid = self.task.reward(data.states, data.actions) if self.task.reward else data.rewards[~data.terminated]
        paid = paid[np.isfinite(paid)]
        return RecedingPlanner(
            scales=lags.at_rest(scales, np.maximum(task.action_high - task.action_low, 1e-9) / 2),
            observed=lags.observation_dim,
            wraps=lags.at_rest(wraps, np.zeros(task.action_dim, dtype=bool)),
            angles=tuple(plant.angles),
            reward_range=(float(np.quantile(paid, 0.05)), float(paid.max())) if len(paid) else (0.0, 0.0),
            limits=sides(plant),
            risk=plant.risk,
            rate_limit=None if plant.rate_limit is None else np.array(plant.rate_limit),
        )


def _of_present(size: int, function: Any, states: Array, *actions: Array) -> Any:
    return function(states[:, :size], *actions)
