"""Free runs of the model, for users."""

import numpy as np

from gp_control.checks import Array
from gp_control.data.rows import spread
from gp_control.model.plant_model import PlantModel
from gp_control.model.runs import Exogenous, free_run, held

SAMPLES, STEPS_AT_ONCE = 32, 1000
MOST_STEPS = 10**6
REACH = 10  # ranges of the data, beyond which a run that diverges is held


def simulate(model: PlantModel, observations: Array, actions: Array, preview: Array | None) -> tuple[Array, Array]:
    """The mean's run. Its standard deviation is that of posterior samples with noise about it, or the error of the
    held-out runs if that is larger.
    """
    if not model.exists:
        raise ValueError("simulate needs a model of dynamics; play a trial or observe a log first")
    if not model.has_mean:
        raise TypeError("simulate needs a posterior with mean_function()")
    given, size = observations.shape
    if not 0 < given <= len(actions) < given + MOST_STEPS:
        raise ValueError(
            "simulate takes k observations and the k − 1 + n actions that follow the first of them, with k at least 1 "
            f"and n from 1 to {MOST_STEPS:,}; got {given} observations and {len(actions)} actions"
        )
    rng, posterior, columns = np.random.default_rng(0), model.posterior, model.plant.exogenous
    members = posterior.mean().beside([posterior.sample(rng) for _ in range(SAMPLES)])
    earlier, later = np.r_[[model.holding_action(observations[0])], actions[: given - 1]], actions[given - 1 :]
    states = np.tile(model.lags.state(observations[::-1], earlier[::-1]), (1 + SAMPLES, 1, 1))
    exogenous = held(observations[-1:, columns] if preview is None else preview, len(later))
    noise = np.zeros((1 + SAMPLES, 1, size))
    noise[1:] = model.observation_noise

    bounds, means, stds = run_bounds(model, observations), [], []
    for first in range(0, len(later), STEPS_AT_ONCE):
        x = free_run(
            members,
            states,
            later[first : first + STEPS_AT_ONCE, None, None],
            bounds,
            noise=lambda: noise * rng.standard_normal(noise.shape),
            exogenous=Exogenous(columns, exogenous[first:]),
        )
        states, runs = x[-1, ..., : states.shape[-1]], x[1:, :, 0, :size]
        means.append(runs[:, 0])
        stds.append(np.sqrt(np.square(model.regressors.gap(runs[:, 1:], runs[:, :1])).mean(1)))
    mean, std = np.concatenate(means), np.concatenate(stds)

    if model.fit and model.fit.errors is not None:
        modelled = model.regressors.modelled
        held_out = held(np.maximum.accumulate(model.fit.errors), len(std))
        # An error in a gain grows with the distance that a run has come.
        usual = np.sqrt(2) * spread(model.data.log.targets, np.inf)
        distances = (np.abs(model.regressors.gap(mean, observations[-1])) / usual)[:, modelled]
        std[:, modelled] = np.maximum(std[:, modelled], held_out * np.maximum(1, distances))
    return mean, std


def run_bounds(model: PlantModel, observations: Array) -> Array:
    """The lowest and highest observations of a run that starts from these."""
    seen = np.r_[observations, model.data.extremes]
    reach = REACH * np.ptp(seen, axis=0) if model.data.dataset.size else np.inf
    return np.array([seen.min(0) - reach, seen.max(0) + reach])
