"""A plant, its data and a posterior: all that estimation, planning and analysis work from."""

import functools
from dataclasses import dataclass

import numpy as np

from gp_control.checks import Array
from gp_control.data.dataset import Dataset
from gp_control.data.log import Log
from gp_control.data.rows import spread
from gp_control.model import bounds
from gp_control.model.dynamics import Posterior
from gp_control.model.fit import Fit
from gp_control.model.interpolation import interpolated
from gp_control.model.posterior import Learner, NarxPosterior
from gp_control.model.regressors import Lags, Regressors
from gp_control.plant import PlantSpec


@dataclass(frozen=True, eq=False)
class PlantData:
    """What the data show without a model. It stays the same while a run updates the posterior."""

    plant: PlantSpec
    dataset: Dataset
    regressors: Regressors

    @functools.cached_property
    def log(self) -> Log:
        """The rows that the model has seen, with slow signals interpolated."""
        if not self.dataset.size:
            return Log.unordered(np.zeros((0, self.plant.input_dim)), np.zeros((0, self.plant.observation_dim)))
        return interpolated(Log.of(self.dataset.kept()), self.regressors).whole()

    @functools.cached_property
    def x(self) -> Array:
        """The rows that have a whole history."""
        return self.regressors.lags.windows(self.log)[1]

    @functools.cached_property
    def extremes(self) -> Array:
        """The lowest and highest observations, as two rows; or no rows."""
        both = np.concatenate([self.log.observations, self.log.targets])
        return np.array([both.min(0), both.max(0)]) if len(both) else both

    @functools.cached_property
    def action_extremes(self) -> Array:
        """Likewise."""
        actions = self.log.actions
        return np.array([actions.min(0), actions.max(0)]) if len(actions) else actions

    @functools.cached_property
    def usual_changes(self) -> Array:
        """Root mean squares of each observed coordinate's change in a step."""
        return np.sqrt(np.square(self._changes).mean(0))

    @functools.cached_property
    def largest_changes(self) -> Array:
        return np.abs(self._changes).max(0)

    @functools.cached_property
    def scales(self) -> Array:
        """How far each observed coordinate ranges, as a standard deviation."""
        seen = self.log.targets
        scales = spread(seen, np.maximum(1e-2 * np.abs(seen[0]), 1e-2)) if len(seen) else np.ones(seen.shape[1])
        scales[list(self.plant.angles)] = 1.0
        return scales

    @functools.cached_property
    def resolutions(self) -> Array:
        """The smallest gap between two different readings of each coordinate."""
        gaps = [np.diff(np.unique(each[np.isfinite(each)])) for each in self._readings.T]
        return np.array([each.min(initial=np.inf) for each in gaps])

    @functools.cached_property
    def repeat_shares(self) -> Array:
        """Of each coordinate's readings, those that are exactly the last one again."""
        repeats = [np.diff(each[np.isfinite(each)]) == 0 for each in self._readings.T]
        return np.array([each.sum() / max(1, len(each)) for each in repeats])

    def can_move(self, observation: Array) -> Array:
        """False for a coordinate that never has, or that lies on a bound."""
        box = bounds.or_infinite(self.regressors.box, len(observation))
        return np.asarray((self.usual_changes > 0) & ~bounds.on_edge(observation, box))

    @functools.cached_property
    def is_measured(self) -> Array:
        """For each observed coordinate. Set-points and parameters are known, and need no test."""
        return ~np.isin(range(self.plant.observation_dim), self.plant.setpoints)

    @functools.cached_property
    def unmodelled(self) -> Array:
        return np.array(self.plant.exogenous, dtype=int)

    @functools.cached_property
    def history_columns(self) -> Array:
        """Those of x with the outputs, and then with their earlier values."""
        lags = self.regressors.lags
        return np.add.outer(np.arange(0, lags.observed, lags.observation_dim), self.regressors.modelled).ravel()

    @property
    def _readings(self) -> Array:
        return self.dataset.kept().next_states if self.dataset.size else self.log.targets

    @property
    def _changes(self) -> Array:
        if not len(self.log):
            return np.full((1, self.plant.observation_dim), np.inf)
        return self.regressors.gap(self.log.targets, self.log.observations)


@dataclass(frozen=True, eq=False, kw_only=True)
class PlantModel:
    data: PlantData
    posterior: Posterior
    exists: bool
    """False while there are too few rows. The posterior then means nothing."""
    noise_std: Array
    """Of a step, for each coordinate of the state with its history."""
    fit: Fit | None = None
    learner: Learner | None = None
    """Of a NARX model."""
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
            learner=narx.learner,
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
    def chose_history(self) -> bool:
        return bool(self.learner and self.learner.chooses_history)

    @functools.cached_property
    def learned_from(self) -> Log:
        """Without the glitches that a fit leaves out."""
        return self.learner.credible(self.data.log)[1] if self.learner else self.data.log

    @property
    def has_mean(self) -> bool:
        return self.exists and self.posterior.has_mean

    @property
    def observation_noise(self) -> Array:
        return self.noise_std[: self.plant.observation_dim]

    @functools.cached_property
    def output_noise(self) -> Array:
        """Of the modelled coordinates. It is never 0."""
        outputs = self.regressors.modelled
        return np.maximum(self.noise_std[outputs], 1e-9 * self.data.scales[outputs])

    @functools.cached_property
    def largest_errors(self) -> Array:
        """For the outputs, their earlier values and their disturbances: the standard error of knowing nothing."""
        largest = 10 * np.maximum(self.data.scales[self.regressors.modelled], self.output_noise)
        return np.tile(largest, self.lags.observations + 2)

    def cancelling(self, disturbance: Array, state: Array, action: Array) -> Array:
        """The action that does under this disturbance most nearly what `action` would do without it."""
        low, high, outputs = self.plant.action_low, self.plant.action_high, self.regressors.modelled
        steps = np.where(self.plant.is_integer, 0, np.where(2 * action > low + high, low - high, high - low) / 40)
        x = np.column_stack([np.tile(state, (len(action) + 1, 1)), np.r_[[action], action + np.diag(steps)]])
        reached = self.posterior.mean()(x)[:, : len(disturbance)]
        effects = self.regressors.gap(reached[1:], reached[0])[:, outputs] / self.output_noise
        return np.asarray(
            action - steps * np.linalg.lstsq(effects.T, disturbance[outputs] / self.output_noise, 1e-3)[0]
        )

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
