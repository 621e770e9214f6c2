"""How far the plant may stray from a plan, and so how far a plan must back off from each limit."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from gp_control.checks import Array
from gp_control.model.dynamics import Ensemble
from gp_control.model.plant_model import PlantModel
from gp_control.mpc import qp
from gp_control.mpc.compiled import upper_deviations
from gp_control.mpc.limits import INFLATION, SCENARIOS
from gp_control.mpc.shooting import Shooting
from gp_control.observer import Uncertainty

RUNS = 256  # of the plant about a plan, in antithetic pairs
BANDWIDTH = 0.3  # of the held-out errors' density, in standard deviations of the noise
FEWEST_ERRORS, MOST_ERRORS = 10, 10_000
LARGEST_LEVERAGE = 0.9
UNUSUAL = 2.0  # times the noise's variance, which the running variance of ten innovations passes once in 300 steps


def tail_noise(model: PlantModel, chance: float) -> Array:
    """For each output, the size of Gaussian noise that is passed with that chance just where its held-out errors are.

    So rare kicks count in full. The errors are leave-one-out residuals, over the size that the model expects of them.
    """
    log, noise, outputs = model.learned_from, model.output_noise, model.regressors.modelled
    rows, x = (each[-MOST_ERRORS:] for each in model.lags.windows(log))
    if len(rows) < FEWEST_ERRORS or not model.has_mean:
        return noise
    errors = model.regressors.gap(log.targets[rows], model.posterior.mean()(x)[:, : log.targets.shape[1]])[:, outputs]
    if model.posterior.has_std:
        leverages = np.minimum(LARGEST_LEVERAGE, (model.posterior.std()(x)[:, outputs] / noise) ** 2)
        errors /= np.sqrt(1 - leverages)
    quantiles = [_quantile(sign * each, chance) for each in (errors / noise).T for sign in (-1, 1)]
    # Few errors cannot show a tail. Student's t allows for the noise's size being an estimate.
    widest = np.maximum(np.reshape(quantiles, (-1, 2)).max(1), -special.stdtrit(len(rows), chance))
    return np.asarray(noise * widest / -special.ndtri(chance))


def _quantile(scores: Array, chance: float) -> float:
    """The value that is passed with that chance, by a kernel estimate of their density."""
    low, high = scores.min() - 1, scores.max() + 10
    return float(optimize.brentq(lambda value: special.ndtr((scores - value) / BANDWIDTH).mean() - chance, low, high))


def surprise(uncertainty: Uncertainty, noise: Array) -> Array:
    """The variance that recent innovations have had beyond that of the noise."""
    return np.asarray(np.maximum(0, uncertainty.recent_variances - UNUSUAL * noise**2))


class Linearised(NamedTuple):
    """A plan, and its derivatives in scales."""

    x: Array
    jacobians: Array
    """[steps, ds, inputs]. They are found at the knots, and each serves until the next."""
    normals: Array
    """[steps + 1, limits, inputs]: the gradients of the violations."""
    gains: Array
    """[steps, actions, ds]: feedback that keeps the plant near the plan."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scenarios:
    """Runs of the plant about a plan, under feedback that the actuators' bounds and rates cut off.

    Each has one of the posterior samples, its own error of the estimated state and disturbance, and its own noise.
    """

    samples: Ensemble
    outputs: Array
    filtered: Array
    """The coordinates of the state that the Kalman filter estimates."""
    noise: Array
    tail_noise: Array

    def stds(self, shooting: Shooting, plan: Linearised, uncertainty: Uncertainty | None, steps: int) -> Array:
        """[steps + 1, limits]: of each violation, on its upper side."""
        scales, count = shooting.objective.scales[self.outputs], len(self.outputs)
        size, sensor, process = len(self.filtered) + count, np.zeros(count), self.tail_noise**2
        first, noises = _normals(size, steps, count)
        errors = np.zeros((size, RUNS))
        if uncertainty:
            errors = _root(uncertainty.covariance, np.resize(self.noise, size)) @ first
            sensor = uncertainty.sensor_variances
            process = process - uncertainty.sensor_share * self.noise**2 + surprise(uncertainty, self.tail_noise)

        knots, segments = qp.knots(shooting.steps), qp.segments(shooting.steps)[:steps]
        shocks = self._model_errors(shooting, plan.x[knots[: segments[-1] + 1]])[segments]
        stds = self._deviations(shooting, plan, uncertainty, errors, shocks + noises * np.sqrt(process)[:, None])
        of_sensor = plan.normals[: steps + 1, :, self.outputs] ** 2 @ (sensor / scales**2)
        return np.asarray(np.sqrt(stds**2 + of_sensor))

    def shifts(self, shooting: Shooting, plan: Linearised, uncertainty: Uncertainty | None, steps: int) -> Array:
        """Likewise, how much higher each violation is if a doubtful reading is wrong."""
        shifts, no_shocks = np.zeros((steps + 1, plan.normals.shape[1])), np.zeros((steps, len(self.outputs), 1))
        for error in uncertainty.alternatives if uncertainty else ():
            shifts = np.maximum(shifts, self._deviations(shooting, plan, uncertainty, error[:, None], no_shocks))
        return shifts / math.sqrt(2)

    def _deviations(
        self, shooting: Shooting, plan: Linearised, uncertainty: Uncertainty | None, errors: Array, shocks: Array
    ) -> Array:
        """Of runs with these `errors` of the filter's state, and `shocks` [steps, outputs, runs]."""
        ds, scales, count = len(shooting.start), shooting.objective.scales, len(self.outputs)
        start, gains, actions = np.zeros((ds, errors.shape[1])), plan.gains.copy(), plan.x[: len(shocks), ds:]
        start[self.filtered] = errors[:-count] / scales[self.filtered, None]
        if uncertainty:
            gains[..., self.filtered.reshape(-1, count)[:, uncertainty.is_unread]] = 0
        shocks = (shocks + errors[-count:]) / scales[self.outputs, None]
        room = (shooting.bounds[:, None, ds:] - actions) / scales[ds:]
        moves = np.diff(actions, axis=0, prepend=actions[:1]) / scales[ds:]
        rates = shooting.actuators.rates / scales[ds:]
        arrays = plan.jacobians, gains, plan.normals, start, shocks, self.outputs, room, moves, rates
        return upper_deviations(*map(np.ascontiguousarray, arrays))

    def _model_errors(self, shooting: Shooting, x: Array) -> Array:
        """[points, outputs, RUNS]: how far each run's sample is from the function that is planned on."""
        reached = np.empty((1 + SCENARIOS, len(x), len(shooting.start)))
        shooting.nominal.advance(x[None], reached[:1])
        self.samples.advance(np.tile(x, (SCENARIOS, 1, 1)), reached[1:])
        errors = shooting.objective.gap(reached[1:], reached[:1])[..., self.outputs].transpose(1, 2, 0)
        return np.asarray(errors @ _sample_of_run())


@functools.cache
def _sample_of_run() -> Array:
    """[SCENARIOS, RUNS]. The second half of the runs mirrors the first."""
    half = np.equal.outer(range(SCENARIOS), np.arange(RUNS // 2) % SCENARIOS)
    return INFLATION * np.column_stack([half, -1.0 * half])


@functools.lru_cache(maxsize=4)
def _normals(size: int, steps: int, outputs: int) -> tuple[Array, Array]:
    """[size, RUNS] and [steps, outputs, RUNS]. The earliest are exactly uncorrelated, since they count the most."""
    half = np.random.default_rng(0).standard_normal((size + steps * outputs, RUNS // 2))
    for block in np.split(half, range(RUNS // 2, len(half), RUNS // 2)):
        block[:] = np.linalg.qr(block.T)[0].T * np.sqrt(RUNS // 2)
    both = np.column_stack([half, -half])
    return both[:size], both[size:].reshape(steps, outputs, RUNS)


def _root(covariance: Array, units: Array) -> Array:
    """Of one that may be singular."""
    values, vectors = np.linalg.eigh(covariance / units / units[:, None])
    return np.asarray(units[:, None] * ((vectors * np.sqrt(np.maximum(0, values))) @ vectors.T))
