"""An extended Kalman filter of a NARX model, with an integrating disturbance on each output:

    yₜ₊₁ = f(yₜ, yₜ₋₁, …, aₜ, …) + dₜ + process noise,    dₜ₊₁ = dₜ + drift,    reading = y + sensor noise.

Its state is the error of the estimate of (yₜ, yₜ₋₁, …, dₜ), so angles need no care.
"""

import weakref
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.kalman import Gaussian, cusum
from gp_control.model.noise import SURPRISE
from gp_control.model.plant_model import PlantData, PlantModel

DRIFT = 0.05  # of the disturbance in a step, in standard deviations of the noise. It is about the filter's gain
JUMP = 3.0  # standard deviations, beyond which an innovation is put down to the plant and not to the sensor
DOUBT = 4.0  # times the model's own variance, since it takes its kernel for certain
FORGETTING = 0.1  # of the innovations' running variance
SETTLED = 0.4  # the disturbance's standard error, in standard deviations of the noise
DIFFERENCE_STEP, LARGEST_DERIVATIVE = 0.01, 100.0  # in scales
_LAYOUTS: weakref.WeakKeyDictionary[PlantData, tuple[Array, Array, Array]] = weakref.WeakKeyDictionary()


class Prediction(NamedTuple):
    """One step of the model, linearised. All but `observation` and `transition` have an entry for each output."""

    observation: Array
    """Without the disturbance."""
    transition: Array
    model_variances: Array
    process_variances: Array
    sensor_variances: Array

    @classmethod
    def at(cls, model: PlantModel, x: Array) -> "Prediction":
        data, outputs, posterior = model.data, model.regressors.modelled, model.posterior
        (scales, offsets, shifts), count = _layout(data), len(outputs)
        reached = posterior.mean()(x + offsets)[:, : model.plant.observation_dim]
        rises = model.regressors.gap(reached[1:], reached[0])[:, outputs].T / DIFFERENCE_STEP
        largest = LARGEST_DERIVATIVE * scales[:count, None]

        transition = shifts.copy()
        transition[:count, :-count] = np.minimum(np.maximum(rises, -largest), largest) / scales

        # A residual of the fit has the sensor's noise once for its target, and once more through each earlier reading.
        noise = model.output_noise**2
        on_own_past = transition[:count, :-count].reshape(count, -1, count).diagonal(axis1=0, axis2=2)
        of_sensor = posterior.sensor_share * noise
        uncertainty = posterior.std().at(x)[outputs] ** 2 if posterior.has_std else noise
        return cls(reached[0], transition, uncertainty, noise - of_sensor, of_sensor / (1 + (on_own_past**2).sum(0)))


def _layout(data: PlantData) -> tuple[Array, Array, Array]:
    """The scales of the filtered columns of x, the offsets of x that differences need, and the constant transitions."""
    if data not in _LAYOUTS:
        columns, count = data.history_columns, len(data.regressors.modelled)
        scales = data.scales[columns % data.plant.observation_dim]
        offsets = np.zeros((1 + len(columns), data.regressors.input_dim))
        offsets[range(1, len(offsets)), columns] = DIFFERENCE_STEP * scales
        shifts = np.eye(len(columns) + count, k=-count)
        shifts[:count] = shifts[-count:] = np.eye(count, len(shifts), len(columns))
        _LAYOUTS[data] = scales, offsets, shifts
    return _LAYOUTS[data]


class Uncertainty(NamedTuple):
    """What a plan must allow for, besides the model's own. Variances have an entry for each output."""

    covariance: Array
    """Of the filter's state."""
    sensor_variances: Array
    sensor_share: Array | float
    """Of the noise's variance."""
    recent_variances: Array
    """Of the innovations before the last, less what the model's uncertainty explains."""
    is_unread: Array
    """Whether no feedback on it can be counted on, as it is slow or has been lacking."""
    alternatives: list[Array]
    """Where the filter's state lies from its estimate, if a reading that has jumped or that repeats is wrong."""


class Observer(NamedTuple):
    covariance: Array
    sensor_variances: Array
    recent_variances: Array
    sums: Array
    """Of the test for a change of each disturbance."""
    innovations: Array
    """The last of each output."""
    shadows: Mapping[int, Gaussian]
    """For each output whose reading has come again, the filter that has ignored it since it first came."""
    uncorrected: Gaussian | None = None
    """The filter before the last reading. Like the shadows, it is relative to the estimate."""

    @classmethod
    def at_rest(cls, model: PlantModel) -> "Observer":
        noise, count = model.output_noise**2, len(model.output_noise)
        of_sensor = model.posterior.sensor_share * noise / 2
        variances = np.concatenate([np.tile(of_sensor, model.lags.observations + 1), DRIFT * noise])
        return cls(np.diag(variances), of_sensor, noise, np.zeros((2, count)), np.zeros(count), {})

    def suits(self, model: PlantModel) -> bool:
        count = len(model.output_noise)
        return (len(self.covariance), len(self.sums[0])) == (len(model.data.history_columns) + count, count)

    def has_settled(self, model: PlantModel) -> bool:
        """Whether the disturbances are known about as well as at rest."""
        return bool((self.covariance.diagonal()[-len(self.sums[0]) :] < (SETTLED * model.output_noise) ** 2).all())

    def uncertainty(self, model: PlantModel, ages: Array) -> Uncertainty:
        outputs = model.regressors.modelled
        alternatives = [each.mean for each in self.shadows.values()]
        if self.uncorrected and (np.abs(self.innovations) > SURPRISE * model.output_noise)[ages[outputs] == 0].any():
            alternatives.append(self.uncorrected.mean)
        return Uncertainty(
            covariance=self.covariance,
            sensor_variances=self.sensor_variances,
            sensor_share=model.posterior.sensor_share,
            recent_variances=self.recent_variances - FORGETTING * self.innovations**2,  # which may yet prove wrong
            is_unread=((ages > 1) | (model.data.log.waits > 1))[outputs],
            alternatives=alternatives,
        )

    def forgetting(self, outputs: list[int]) -> "Observer":
        """Without the innovations of sensors that have been found out."""
        is_kept = ~np.isin(range(len(self.innovations)), outputs)
        return self._replace(
            recent_variances=self.recent_variances * is_kept,
            sums=self.sums * is_kept,
            innovations=self.innovations * is_kept,
        )

    def predicted(
        self, model: PlantModel, prediction: Prediction, is_flat: Array
    ) -> tuple[Gaussian, dict[int, Gaussian]]:
        """The error before the next reading; and the shadows of the outputs whose reading is the last again."""
        count, size = len(prediction.sensor_variances), len(self.covariance)
        variances = np.zeros(size)
        variances[:count] = prediction.process_variances + prediction.model_variances
        variances[-count:] = (DRIFT * model.output_noise) ** 2

        def ahead(error: Gaussian) -> Gaussian:
            return error.predicted(prediction.transition, variances).within(model.largest_errors)

        present = Gaussian(np.zeros(size), self.covariance)
        shadows = {i: self.shadows.get(i, self.uncorrected or present) for i in np.flatnonzero(is_flat).tolist()}
        return ahead(present), {i: ahead(each) for i, each in shadows.items()}

    def corrected(
        self,
        prior: Gaussian,
        shadows: Mapping[int, Gaussian],
        prediction: Prediction,
        readings: Array,
        is_used: Array,
    ) -> tuple["Observer", Array]:
        """And the correction of its state. `readings` are relative to the prediction."""
        count, sensor = len(readings), prediction.sensor_variances
        innovation = (readings - prior.mean[:count]) * is_used
        stds = np.sqrt(prior.covariance.diagonal()[:count] + sensor)
        scores = innovation / stds
        sums, has_changed = cusum(self.sums, scores, is_used)
        lasting = has_changed * self._lasting_shares(prediction, innovation, stds) if has_changed.any() else 0 * stds
        events = {
            i: _covariance_of_event(prior.covariance, count, i, innovation[i], lasting[i])
            for i in np.flatnonzero(has_changed | (np.abs(scores) > JUMP)).tolist()
        }

        def updated(error: Gaussian, is_read: Array) -> Gaussian:
            covariance = sum((each for i, each in events.items() if is_read[i]), error.covariance)
            return Gaussian(error.mean, covariance).corrected(is_read, readings, sensor)

        posterior = updated(prior, is_used)
        is_moving = is_used.copy()
        is_moving[list(shadows)] = False
        shadows = {i: updated(each, is_moving) for i, each in shadows.items()}
        of_a_step = prediction.process_variances + prediction.model_variances + sensor
        of_a_gap = np.maximum(1, stds**2 / (DOUBT * of_a_step))  # over which an innovation has built up
        unexplained = np.maximum(0, innovation**2 / of_a_gap - DOUBT * prediction.model_variances)
        recent = self.recent_variances + FORGETTING * is_used * (unexplained - self.recent_variances)
        relative = {i: Gaussian(each.mean - posterior.mean, each.covariance) for i, each in shadows.items()}
        uncorrected = Gaussian(prior.mean - posterior.mean, prior.covariance)
        last = np.where(is_used, innovation, self.innovations)
        return Observer(posterior.covariance, sensor, recent, sums, last, relative, uncorrected), posterior.mean

    def _lasting_shares(self, prediction: Prediction, innovation: Array, stds: Array) -> Array:
        """A large innovation may be a kick until the last one bears it out, or the error of a model that is unsure."""
        confirmed = JUMP * stds + 2 * np.maximum(0, self.innovations * np.sign(innovation))
        noise = prediction.process_variances + prediction.sensor_variances
        of_plant = noise / (noise + DOUBT * prediction.model_variances)
        return np.asarray(of_plant * confirmed / np.maximum(confirmed, np.abs(innovation)))


def _covariance_of_event(covariance: Array, count: int, output: int, size: float, lasting: float) -> Array:
    """Of one that explains an innovation of that size. With the chance `lasting` the disturbance has changed, and
    otherwise the output has jumped.

    Either moves the output's past as the filter's errors do, since it may have come at any time after the last reading.
    """
    own = np.arange(output, len(covariance), count)
    change, jump = np.zeros((2, len(covariance)))
    change[own] = covariance[own, own[-1]]
    change[output] = max(change[output], change[own[-1]])
    jump[own[:-1]] = covariance[own[:-1], output]
    change, jump = change / change[output], jump / jump[output]
    return np.asarray(size**2 * (lasting * np.outer(change, change) + (1 - lasting) * np.outer(jump, jump)))
