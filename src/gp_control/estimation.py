"""From readings to the state and the unmeasured disturbance: predict, test each sensor, correct."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_control import faults
from gp_control.checks import Array
from gp_control.faults import MOST_REJECTED, SensorRecord
from gp_control.kalman import Gaussian
from gp_control.model.noise import SURPRISE
from gp_control.model.plant_model import PlantModel
from gp_control.observer import Observer, Prediction

REMEMBERED = 65  # steps, which is more than any history
DISAGREEMENT_GAIN, DISAGREES = 0.05, 0.6  # of the share of steps that the model gets wrong: 18 in a row pass it
DOUBTED = 0.12  # which three wrong steps pass, and a step of load does not
INFORMATIVE = 0.05  # the model's variance at a row, as a share of the noise's, from which the row is worth learning


class Sample(NamedTuple):
    """A row for a model to learn from."""

    x: Array
    target: Array


@dataclass(frozen=True, kw_only=True)
class StateEstimate:
    observations: Array
    """The newest first, like `actions`."""
    actions: Array
    disturbance: Array
    """What is added to each observed coordinate in a step."""
    sensors: SensorRecord
    observer: Observer | None = None
    """None until there is a model to filter with."""
    whole: int
    """The readings in a row of which all was used."""
    disagreement: float = 0.0
    """The running share of steps that the model gets wrong. Once it has passed DISAGREES, it stays."""
    is_guess: bool = False
    """Whether some coordinate has had no credible reading yet."""

    @classmethod
    def first(
        cls, model: PlantModel, reading: Array, standing: Array | None, *, filters: bool = False
    ) -> "StateEstimate":
        """With the end of the log as its past, if the reading continues it."""
        data, dataset = model.data, model.data.dataset
        is_far = np.zeros(len(reading), dtype=bool)
        if filters and len(data.extremes):
            is_far = faults.are_far(reading, data.extremes) & data.is_measured
        observations, actions = reading[None], np.zeros((0, model.plant.action_dim))
        if is_far.any():
            observations = np.where(is_far, data.extremes.mean(0), observations)
        elif dataset.size and model.plant.is_physical and np.array_equal(dataset.batches[-1].next_states[-1], reading):
            past = dataset.last_segment(REMEMBERED)
            observations, actions = np.r_[observations, past.states[::-1]], past.actions[::-1]
        if standing is not None:
            actions = np.r_[[standing], actions[1:]]
        return cls(
            observations=observations,
            actions=actions,
            disturbance=np.zeros(len(reading)),
            sensors=SensorRecord.of(reading, np.r_[data.extremes, observations[:1]])._replace(ages=1 * is_far),
            observer=Observer.at_rest(model) if filters else None,
            whole=0 if is_far.any() else len(observations),
            is_guess=bool(is_far.any()),
        )

    @property
    def is_used(self) -> Array:
        """For each coordinate of the last reading."""
        return np.asarray(self.sensors.ages == 0)

    @property
    def disagrees(self) -> bool:
        return self.disagreement > DISAGREES

    @property
    def doubts_model(self) -> bool:
        return self.disagreement > DOUBTED

    def unconfirmed(self, model: PlantModel) -> int:
        """The latest steps whose readings may yet turn out to be a stuck sensor's."""
        shadows = self.observer.shadows if self.observer else {}
        outputs, waits = model.regressors.modelled, model.data.log.waits
        repeats = [self.sensors.repeats[outputs[i]] for i in shadows if waits[outputs[i]] == 1]
        return min(REMEMBERED, int(max(repeats, default=0)))

    def alarm(self, model: PlantModel) -> str | None:
        if self.disagrees:
            return "the model has stopped agreeing with the plant"
        if not self.whole and (lacking := int(self.sensors.overdue(model.data.log.waits).max())) >= MOST_REJECTED:
            return f"{lacking} readings in a row were missing, wild or stuck"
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
        if self.is_guess:
            return self._begun_again(model, action, reading), None
        x, is_read = np.concatenate([self.state(model), action]), np.isfinite(reading)
        predicts = predicts and model.has_mean
        if predicts and filters:
            if (believed := self._believing_disturbances(model, action, reading)) is not self:
                x = np.concatenate([believed.state(model), action])
            return believed._filtered(model, x, reading)
        expected = self.observations[0]
        if predicts and not is_read.all():
            expected = model.posterior.mean().at(x)[: len(reading)]
        observation = np.where(is_read, reading, expected)
        sensors = self.sensors.reading(reading).judged(is_read, self.sensors.is_stuck, observation)
        new = self._appending(action, observation, self.observations, sensors)
        return new, Sample(x, reading) if new.whole > model.lags.length + 1 else None

    def _begun_again(self, model: PlantModel, action: Array, reading: Array) -> "StateEstimate":
        """A first reading that was far from the data is believed once another, not exactly the same, confirms it."""
        sensors = self.sensors.reading(reading)
        is_far = faults.are_far(sensors.last, sensors.extremes) & model.data.is_measured
        is_lacking = (sensors.ages > 0) & ((is_far & (sensors.repeats > 0)) | ~np.isfinite(reading))
        is_used = np.isfinite(reading) & ~is_lacking & ~(is_far & (sensors.ages == 0))
        observation = np.where(is_used, reading, self.observations[0])
        return replace(
            self,
            observations=observation[None],
            actions=action[None],
            sensors=sensors.judged(is_used, sensors.is_stuck, observation),
            whole=int(is_used.all()),
            is_guess=bool(is_lacking.any()),
        )

    def _believing_disturbances(self, model: PlantModel, action: Array, reading: Array) -> "StateEstimate":
        """With the measured disturbances that were too far from the data to be used, if the outputs bear them out."""
        if self.whole or not model.plant.disturbances:
            return self
        sensors, outputs = self.sensors, model.regressors.modelled
        is_doubted = ~self.is_used & faults.are_far(sensors.last, sensors.extremes)
        is_doubted[outputs] = False
        if not is_doubted.any():
            return self
        observation = np.where(is_doubted, sensors.last, self.observations[0])
        believed = replace(
            self,
            observations=np.r_[[observation], self.observations[1:]],
            sensors=sensors.judged(is_doubted | self.is_used, sensors.is_stuck, observation)._replace(
                ages=sensors.ages
            ),
        )
        x = np.array([np.r_[each.state(model), action] for each in (self, believed)])
        residuals = model.regressors.gap(reading - self.disturbance, model.posterior.mean()(x)[:, : len(reading)])
        without, with_them = np.linalg.norm(np.nan_to_num(residuals[:, outputs]) / model.output_noise, axis=1)
        return believed if without > max(SURPRISE, 2 * with_them) else self

    def _filtered(self, model: PlantModel, x: Array, reading: Array) -> tuple["StateEstimate", Sample | None]:
        outputs, gap, size = model.regressors.modelled, model.regressors.gap, len(reading)
        observer = self.observer if self.observer and self.observer.suits(model) else Observer.at_rest(model)
        prediction = Prediction.at(model, x)
        expected = prediction.observation + self.disturbance
        sensors, is_read = self.sensors.reading(reading), np.isfinite(reading)
        residual = gap(np.where(is_read, reading, expected), expected)

        is_flat, is_stuck = (sensors.repeats > 0) & ~sensors.is_stuck, sensors.is_stuck.copy()
        if is_flat[outputs].any():
            is_flat &= model.data.can_move(sensors.last)
        prior, shadows = observer.predicted(model, prediction, is_flat[outputs])
        if stuck := _stuck_outputs(model, sensors, shadows, np.where(is_read, residual, np.nan)[outputs]):
            prior, is_stuck[outputs[stuck]] = shadows[stuck[-1]], True  # which undoes what they taught
            shadows = {i: each for i, each in shadows.items() if i not in stuck}
            observer = observer.forgetting(stuck)
        innovation, std = residual.copy(), np.zeros(size)
        innovation[outputs] -= prior.mean[: len(outputs)]
        variances = prior.covariance.diagonal()[: len(outputs)] + prediction.sensor_variances
        std[outputs] = np.sqrt(np.maximum(variances, observer.recent_variances))
        is_outlier = faults.are_outliers(sensors, model, innovation, std, gap(expected, self.observations[0]))
        is_used = is_read & ~is_stuck & ~is_outlier

        observer, correction = observer.corrected(prior, shadows, prediction, residual[outputs], is_used[outputs])
        now, *earlier, of_disturbance = correction.reshape(-1, len(outputs))
        observation = np.where(is_used, reading, expected)
        observation[outputs] += now - (residual * is_used)[outputs]
        past, disturbance = self.observations.copy(), self.disturbance.copy()
        if earlier:
            past[: len(earlier), outputs] += earlier[: len(past)]
        disturbance[outputs] += of_disturbance
        if not self.whole:
            # Unread, an unstable plant's estimate runs away. It is held near the data, and begins anew at a reading.
            is_lost = (std > model.data.scales) & (self.sensors.ages > 1)
            low, high = sensors.extremes + 10 * np.ptp(sensors.extremes, axis=0) * np.array([[-1], [1]])
            observation = np.where(is_lost, np.where(is_used, reading, observation.clip(low, high)), observation)
            if (is_found := is_lost & is_used).any():
                past[:, is_found], disturbance, observer = reading[is_found], self.disturbance, Observer.at_rest(model)

        action = x[model.lags.state_dim :]
        new = self._appending(
            action,
            observation,
            past,
            sensors.judged(is_used, is_stuck, observation),
            disturbance=disturbance,
            observer=observer,
            disagreement=self._disagreement(model, action, innovation, prediction, is_read & ~is_stuck),
        )
        is_informative = (prediction.model_variances >= INFORMATIVE * model.output_noise**2).any()
        teaches = is_informative and new.whole > model.lags.length + 1
        return new, Sample(x, reading - self.disturbance) if teaches else None

    def _disagreement(
        self, model: PlantModel, action: Array, innovation: Array, prediction: Prediction, is_judged: Array
    ) -> float:
        """A step is wrong if an innovation is far larger than the model allows. So is one with an action at its bound
        and a disturbance that is larger than any change in the data: that is how a dead actuator ends up.
        """
        outputs = model.regressors.modelled
        is_judged = is_judged[outputs] & (self.sensors.ages[outputs] < model.data.log.waits[outputs] + 2)
        if self.disagrees or not is_judged.any():
            return self.disagreement
        variances = (prediction.model_variances + model.output_noise**2) * (self.sensors.ages[outputs] + 1)
        is_wrong = (is_judged & (innovation[outputs] ** 2 > SURPRISE**2 * variances)).any()
        if (np.abs(self.disturbance) > model.data.largest_changes).any():
            is_wrong |= ((action <= model.plant.action_low) | (action >= model.plant.action_high)).any()
        return self.disagreement + DISAGREEMENT_GAIN * (bool(is_wrong) - self.disagreement)

    def _appending(
        self, action: Array, observation: Array, past: Array, sensors: SensorRecord, **changes: object
    ) -> "StateEstimate":
        return replace(
            self,
            observations=np.concatenate([observation[None], past[:REMEMBERED]]),
            actions=np.concatenate([action[None], self.actions[:REMEMBERED]]),
            sensors=sensors,
            whole=0 if sensors.ages.any() else self.whole + 1,
            **changes,  # type: ignore[arg-type]
        )


def _stuck_outputs(
    model: PlantModel, sensors: SensorRecord, shadows: dict[int, Gaussian], residuals: Array
) -> list[int]:
    """Those with a shadow that are, with the longest flat line last."""
    outputs, found = model.regressors.modelled, []
    for i, shadow in shadows.items():
        std = np.sqrt(shadow.covariance[i, i] + model.output_noise[i] ** 2)
        if np.isfinite(residuals[i]) and faults.is_stuck(
            sensors, model, outputs[i], residuals[i] - shadow.mean[i], std
        ):
            found.append(i)
    return sorted(found, key=lambda i: sensors.repeats[outputs[i]])
