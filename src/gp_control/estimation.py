"""From readings to the state and the unmeasured disturbance. A reading that fails is replaced by the prediction."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.rates import LONGEST_WAIT
from gp_control.model.noise import SURPRISE
from gp_control.model.plant_model import PlantModel
from gp_control.model.runs import free_run

REMEMBERED = 65  # steps, which is more than any history
FAST, SLOW = 0.25, 0.05  # gains of the two filters of the disturbance
SAMPLED = 0.5  # its gain at a reading of a slow signal
FAR = 3.0  # ranges of all that has been seen
SIGNIFICANT = 3.0  # standard deviations of the noise, within which an innovation is small
STANDS_OUT, SETTLED = 1.5, 0.2  # standard deviations of the innovation. Noise alone gives the fast filter 0.4
MOST_REJECTED = 10  # readings in a row, after which the sensor is believed
DISAGREEMENT_GAIN, DISAGREES = 0.05, 0.6  # of the share of steps that the model gets wrong: 18 in a row pass it
STUCK = 20.0  # standard deviations. Half a step of a coarse sensor, as an innovation for ever, adds up to 17
INFORMATIVE = 0.05  # the model's variance at a row, as a share of the noise's, from which the row is worth learning


class Sample(NamedTuple):
    """A row for a model to learn from."""

    x: Array
    target: Array


class Prediction(NamedTuple):
    """Of the next observation."""

    mean: Array
    std: Array
    """Of the model alone."""
    noise: Array

    @property
    def noise_share(self) -> Array:
        """Of the innovation's variance."""
        return self.noise**2 / (self.noise**2 + self.std**2 + 1e-300)


@dataclass(frozen=True)
class DisturbanceFilter:
    """A constant disturbance on each coordinate. A slow filter follows small ones, and a fast one large ones."""

    slow: Array
    fast: Array
    variance: Array
    """Of recent innovations."""
    last_innovation: Array
    surprise: Array
    """How far that was beyond what the model allowed for."""
    transient: Array
    """The estimate's remaining transient, in standard deviations of the innovation."""

    @classmethod
    def at_rest(cls, size: int) -> "DisturbanceFilter":
        return cls(*np.zeros((6, size)))

    @property
    def has_settled(self) -> bool:
        return bool(self.transient.max() < SETTLED)

    @property
    def value(self) -> Array:
        threshold = 3 * self.variance * FAST / (2 - FAST)  # three times the variance that noise alone would give `fast`
        shrinkage = np.maximum(0, 1 - threshold / (np.square(self.fast) + 1e-100))
        return np.asarray(self.slow + self.fast * shrinkage)

    def innovation_std(self, prediction: Prediction) -> Array:
        return np.asarray(np.sqrt(prediction.std**2 + np.maximum(prediction.noise**2, self.variance)))

    def updated(self, innovation: Array, prediction: Prediction) -> "DisturbanceFilter":
        """An innovation counts in full only if it repeats, and not as far as the model's uncertainty explains it."""
        std, noise, share = self.innovation_std(prediction), prediction.noise, prediction.noise_share
        repeats = self.last_innovation * innovation > 0
        bound = SURPRISE * std + 2 * np.abs(self.last_innovation) * repeats
        beyond_slow = innovation.clip(-bound, bound) + self.value - self.slow
        decay = np.where(beyond_slow * self.fast > 0, share, 1)
        prominence = np.abs(self.fast) / (std + 1e-300)
        return DisturbanceFilter(
            slow=self.slow + SLOW * share * beyond_slow.clip(-SIGNIFICANT * noise, SIGNIFICANT * noise),
            fast=self.fast + FAST * (share * beyond_slow - decay * self.fast),
            variance=np.maximum(noise**2, 0.9 * self.variance + 0.1 * np.minimum(innovation**2, 4 * std**2)),
            last_innovation=innovation,
            surprise=np.maximum(0, np.abs(innovation) - 2 * np.hypot(prediction.std, noise)),
            transient=np.maximum((1 - SLOW) * self.transient, np.where(prominence > STANDS_OUT, prominence, 0)),
        )


@dataclass(frozen=True)
class FlatLineTest:
    """A sensor is stuck if its reading stays exactly the same while the model expects it to move."""

    reading: Array
    innovations: Array
    """Their fading sum since it last changed."""
    disturbance: Array
    """The estimate of that time, since a later one would explain them away."""

    def updated(self, reading: Array, innovation: Array, disturbance: Array) -> "FlatLineTest":
        is_same = reading == self.reading
        summed = 0.9 * self.innovations + innovation + disturbance - self.disturbance
        return FlatLineTest(
            reading=np.where(np.isfinite(reading), reading, self.reading),
            innovations=np.where(is_same, summed, innovation),
            disturbance=np.where(is_same, self.disturbance, disturbance),
        )


@dataclass(frozen=True)
class StateEstimate:
    observations: Array
    """The newest first, like `actions`."""
    actions: Array
    extremes: Array
    """The lowest and highest observations, of earlier runs too."""
    trusted: int
    """Readings in a row that were used; or, below 0, that were not."""
    disturbance: DisturbanceFilter
    flat_line: FlatLineTest
    disagreement: float = 0.0
    """The running share of steps that the model gets wrong. Once it has passed DISAGREES, it stays."""
    ages: Array | int = 0
    """For each coordinate, the steps since it was read."""

    @classmethod
    def first(cls, model: PlantModel, observation: Array, standing: Array | None) -> "StateEstimate":
        """With the end of the log as its past, if the reading continues it."""
        dataset, size = model.data.dataset, len(observation)
        observations, actions = observation[None], np.zeros((0, model.plant.action_dim))
        if (
            dataset.size
            and model.plant.is_physical
            and np.array_equal(dataset.batches[-1].next_states[-1], observation)
        ):
            past = dataset.last_segment(REMEMBERED)
            observations, actions = np.r_[observations, past.states[::-1]], past.actions[::-1]
        if standing is not None:
            actions = np.r_[[standing], actions[1:]]
        seen = np.r_[model.data.extremes, [observation]]
        return cls(
            observations=observations,
            actions=actions,
            extremes=np.array([seen.min(0), seen.max(0)]),
            trusted=len(observations),
            disturbance=DisturbanceFilter.at_rest(size),
            flat_line=FlatLineTest(observation, np.zeros(size), np.zeros(size)),
        )

    @property
    def disagrees(self) -> bool:
        return self.disagreement > DISAGREES

    @property
    def alarm(self) -> str | None:
        if self.disagrees:
            return "the model has stopped agreeing with the plant"
        if self.trusted <= -MOST_REJECTED:
            return f"{-self.trusted} readings in a row were missing, wild or stuck"
        return None

    def state(self, model: PlantModel) -> Array:
        """With the history that the model has. Before the oldest reading the plant is taken to have been at rest."""
        lags, actions = model.lags, self.actions
        if not lags.length:
            return self.observations[0]
        if len(actions) < min(lags.actions, len(self.observations)):
            actions = np.r_[actions, [model.holding_action(self.observations[-1])]]
        return lags.state(self.observations, actions)

    def updated(
        self, model: PlantModel, action: Array, reading: Array, *, predicts: bool, filters: bool
    ) -> tuple["StateEstimate", Sample | None]:
        """One step later; and that step, if the model should learn from it.

        A missing reading is replaced by the prediction if the model `predicts`, and otherwise by the last. If it
        `filters`, so is an outlier or a stuck one, noise is smoothed, and the disturbance is estimated.
        """
        x, is_missing = np.concatenate([self.state(model), action]), ~np.isfinite(reading)
        aged = replace(self, ages=np.where(is_missing, self.ages + 1, 0))
        if not (predicts and model.has_mean and (filters or is_missing.any())):
            if is_missing.any():
                held = np.where(is_missing, self.observations[0], reading)
                return aged._appending(action, held, trusted=min(0, self.trusted) - 1), None
            return aged._accepting(action, reading), Sample(x, reading) if self.trusted > model.lags.length else None
        prediction = self._prediction(model, x)
        if (model.data.log.waits == 1).all():
            return aged._corrected(model, x, reading, prediction, filters=filters)
        return aged._at_several_rates(model, x, reading, prediction, filters=filters), None

    def _at_several_rates(
        self, model: PlantModel, x: Array, reading: Array, prediction: Prediction, *, filters: bool
    ) -> "StateEstimate":
        """A slow signal follows the prediction until it is overdue. Its innovation has then built up over many steps,
        so it moves the signal's past too, and the disturbance by what would have built it up.
        """
        waits = model.data.log.waits
        innovation = np.where(waits > 1, np.nan_to_num(model.regressors.gap(reading, prediction.mean)), 0)
        innovation[np.abs(innovation) > FAR * np.ptp(self.extremes, axis=0)] = 0
        is_bridged = (waits > 1) & (self.ages <= LONGEST_WAIT * waits)
        new = self._corrected(model, x, np.where(is_bridged, prediction.mean, reading), prediction, filters=filters)[0]
        is_output = np.isin(range(len(reading)), model.regressors.modelled)
        observations = new.observations + innovation * is_output
        observations[0] = new.observations[0] + innovation
        slow = new.disturbance.slow.copy()
        for i in np.flatnonzero(innovation * is_output * filters).tolist():
            slow[i] += SAMPLED * innovation[i] / max(1, _build_up(model, x, i, waits[i]))
        return replace(new, observations=observations, disturbance=replace(new.disturbance, slow=slow))

    def _corrected(
        self, model: PlantModel, x: Array, reading: Array, prediction: Prediction, *, filters: bool
    ) -> tuple["StateEstimate", Sample | None]:
        action, is_missing, modelled = x[model.lags.state_dim :], ~np.isfinite(reading), model.regressors.modelled
        innovation = np.zeros(len(reading))
        known = np.where(is_missing, prediction.mean, reading)
        innovation[modelled] = model.regressors.gap(known, prediction.mean)[modelled]

        tested = replace(self, flat_line=self.flat_line.updated(reading, innovation, self.disturbance.value))
        is_rejected = is_missing
        if filters:
            std = np.hypot(prediction.std, prediction.noise) + 1e-300
            is_stuck = (reading == self.flat_line.reading) & (np.abs(tested.flat_line.innovations) > STUCK * std)
            if not (is_missing | is_stuck).any():
                tested = tested._judging_model(model, action, innovation / std)
            is_rejected = is_missing | is_stuck | self._is_outlier(model, innovation, prediction)
        if is_rejected.any():
            replaced = np.where(is_rejected, prediction.mean, reading)
            return tested._appending(action, replaced, trusted=min(0, self.trusted) - 1), None

        if self.trusted <= model.lags.observations:  # the prediction rested on readings that were replaced
            disturbance = self.disturbance
            if self.trusted < 0:  # after a jump that was rejected, the next such one is not
                variance = np.maximum(disturbance.variance, (innovation / SURPRISE) ** 2)
                disturbance = replace(disturbance, variance=variance)
            return replace(tested._accepting(action, reading), disturbance=disturbance), None

        smoothed = reading.copy()
        if filters:
            is_small = np.abs(innovation) < SIGNIFICANT * prediction.noise
            of_sensor = np.where(is_small, prediction.noise_share, 0) * innovation
            smoothed[modelled] -= model.posterior.smoothing * of_sensor[modelled]
        new = replace(tested._accepting(action, smoothed), disturbance=self.disturbance.updated(innovation, prediction))
        is_informative = (prediction.std**2 >= INFORMATIVE * prediction.noise**2)[modelled].any()
        has_history = self.trusted > model.lags.length
        return new, Sample(x, reading - self.disturbance.value) if is_informative and has_history else None

    def _prediction(self, model: PlantModel, x: Array) -> Prediction:
        size, noise = model.plant.observation_dim, model.observation_noise
        std = model.posterior.std().at(x)[:size] if model.posterior.has_std else noise
        return Prediction(model.posterior.mean().at(x)[:size] + self.disturbance.value, std, noise)

    def _is_outlier(self, model: PlantModel, innovation: Array, prediction: Prediction) -> Array:
        expected_change = np.abs(model.regressors.gap(prediction.mean, self.observations[0]))
        usual_change = np.maximum(model.data.usual_changes, expected_change)
        is_outlier = np.abs(innovation) > SURPRISE * self.disturbance.innovation_std(prediction) + 3 * usual_change
        if self.trusted < 0:  # a second one is real, unless it is far from anything seen
            is_far = np.abs(innovation) > FAR * np.ptp(self.extremes, axis=0)
            is_outlier &= is_far & (self.trusted > -MOST_REJECTED)
        return np.asarray(is_outlier)

    def _judging_model(self, model: PlantModel, action: Array, normalised: Array) -> "StateEstimate":
        """A step is wrong if its normalised innovation is large. So is one with an action at its bound and a
        disturbance that is larger than any change in the data: that is how a dead actuator or a stuck sensor ends up.
        """
        if self.disagrees:
            return self
        is_saturated = ((action <= model.plant.action_low) | (action >= model.plant.action_high)).any()
        is_overcome = is_saturated and (np.abs(self.disturbance.value) > model.data.largest_changes).any()
        is_wrong = bool((np.abs(normalised) > SURPRISE).any() or is_overcome)
        return replace(self, disagreement=self.disagreement + DISAGREEMENT_GAIN * (is_wrong - self.disagreement))

    def _accepting(self, action: Array, observation: Array) -> "StateEstimate":
        return self._appending(action, observation, trusted=max(0, self.trusted) + 1)

    def _appending(self, action: Array, observation: Array, *, trusted: int) -> "StateEstimate":
        return replace(
            self,
            observations=np.concatenate([[observation], self.observations[:REMEMBERED]]),
            actions=np.concatenate([[action], self.actions[:REMEMBERED]]),
            extremes=np.array([np.minimum(self.extremes[0], observation), np.maximum(self.extremes[1], observation)]),
            trusted=trusted,
        )


def _build_up(model: PlantModel, x: Array, coordinate: int, steps: int) -> float:
    """How far a constant disturbance of 1 moves its coordinate in so many steps."""
    size, disturbances = model.observation_noise[coordinate], np.zeros((1, 2, model.plant.observation_dim))
    disturbances[0, 1, coordinate] = size
    state, action = np.split(np.tile(x, (1, 2, 1)), [model.lags.state_dim], axis=2)
    bounds, actions = model.data.log.bounds(FAR), np.tile(action, (steps, 1, 1, 1))
    without, disturbed = free_run(model.posterior.mean(), state, actions, bounds, noise=disturbances.copy)[-1, 0]
    return float(model.regressors.gap(disturbed, without)[coordinate] / size)
