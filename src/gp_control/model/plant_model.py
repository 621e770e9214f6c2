"""A plant, its data and a posterior: all that estimation, planning and analysis work from."""

import functools
from dataclasses import dataclass

import numpy as np

from gp_control.checks import Array
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.log import Log
from gp_control.model.dynamics import Posterior
from gp_control.model.fit import Fit
from gp_control.model.posterior import NarxPosterior
from gp_control.model.regressors import Lags, Regressors
from gp_control.plant import PlantSpec


@dataclass(frozen=True, eq=False)
class PlantData:
    """What the data show without a model. It stays the same while a run updates the posterior."""

    plant: PlantSpec
    dataset: Dataset
    regressors: Regressors

    @functools.cached_property
    def transitions(self) -> Transitions:
        """Those that the model has seen."""
        if self.dataset.size:
            return self.dataset.kept()
        states = np.zeros((0, self.plant.observation_dim))
        return Transitions.of(states, np.zeros((0, self.plant.action_dim)), states)

    @functools.cached_property
    def log(self) -> Log:
        return Log.of(self.transitions)

    @functools.cached_property
    def x(self) -> Array:
        """The rows that have a whole history."""
        return self.regressors.lags.windows(self.log)[1]

    @functools.cached_property
    def extremes(self) -> Array:
        """The lowest and highest observations, as two rows; or no rows."""
        both = np.concatenate([self.transitions.states, self.transitions.next_states])
        return np.array([both.min(0), both.max(0)]) if len(both) else both

    @functools.cached_property
    def usual_changes(self) -> Array:
        """Root mean squares of each observed coordinate's change in a step."""
        return np.sqrt(np.square(self._changes).mean(0))

    @functools.cached_property
    def largest_changes(self) -> Array:
        return np.abs(self._changes).max(0)

    @property
    def _changes(self) -> Array:
        if not self.transitions.size:
            return np.full((1, self.plant.observation_dim), np.inf)
        return self.regressors.gap(self.transitions.next_states, self.transitions.states)


@dataclass(frozen=True, eq=False, kw_only=True)
class PlantModel:
    data: PlantData
    posterior: Posterior
    exists: bool
    """False while there are too few rows. The posterior then means nothing."""
    noise_std: Array
    """Of a step, for each coordinate of the state with its history."""
    fit: Fit | None = None
    chose_history: bool = False
    unmoved_actions: tuple[int, ...] = ()

    @classmethod
    def of(cls, plant: PlantSpec, dataset: Dataset, narx: NarxPosterior) -> "PlantModel":
        assert narx.model.noise_std is not None
        return cls(
            data=PlantData(plant, dataset, narx.model.regressors),
            posterior=narx.model,
            exists=narx.has_model,
            noise_std=narx.model.noise_std,
            fit=narx.fit,
            chose_history=narx.learner.chooses_history,
            unmoved_actions=tuple(narx.unmoved_actions(plant)),
        )

    @property
    def plant(self) -> PlantSpec:
        return self.data.plant

    @property
    def regressors(self) -> Regressors:
        return self.data.regressors

    @property
    def lags(self) -> Lags:
        return self.data.regressors.lags

    @property
    def has_mean(self) -> bool:
        return self.exists and self.posterior.has_mean

    @property
    def observation_noise(self) -> Array:
        return self.noise_std[: self.plant.observation_dim]

    def holding_action(self, observation: Array) -> Array:
        """The one under which the model would stay nearest to this observation, by two Gauss–Newton steps."""
        low, high = self.plant.action_low, self.plant.action_high
        action, steps = (high + low) / 2, (high - low) / 40
        if not self.has_mean:
            return action
        usual = self.data.usual_changes
        for _ in range(2):
            tried = np.r_[[action], action + np.diag(steps)]
            x = np.c_[self.lags.at_rest(np.tile(observation, (len(tried), 1)), tried), tried]
            reached = self.posterior.mean()(x)[:, : len(observation)]
            changes = self.regressors.gap(reached, observation) / np.where(usual > 0, usual, np.inf)
            action = action - steps * np.linalg.lstsq((changes[1:] - changes[0]).T, changes[0], rcond=1e-3)[0]
            action = action.clip(low, high)
        return action
