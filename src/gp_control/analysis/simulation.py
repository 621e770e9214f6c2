"""Free runs of the model, for users."""

import functools

import numpy as np
import pandas as pd

from gp_control.checks import Array
from gp_control.data.rows import thinned
from gp_control.model.dynamics import Ensemble
from gp_control.model.plant_model import PlantModel
from gp_control.model.runs import Exogenous, free_run, held
from gp_control.model.validation import mean_of_known

SAMPLES, STEPS_AT_ONCE = 32, 1000
STARTS = 24  # of the runs in the data
MOST_STEPS = 10**6
REACH = 10  # ranges of the data, beyond which a run that diverges is held


def simulate(model: PlantModel, observations: Array, actions: Array, preview: Array | None) -> tuple[Array, Array]:
    """The mean's run, and its standard deviation: that of posterior samples with noise about it.

    A fitted model has been tried on held-out runs, whose errors hold the noise and the samples' spread within the data.
    Only what this run's spread has beyond that is added.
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
    rng, columns = np.random.default_rng(0), model.plant.exogenous
    members = _members(model, rng)
    earlier, later = np.r_[[model.holding_action(observations[0])], actions[: given - 1]], actions[given - 1 :]
    states = np.tile(model.lags.state(observations[::-1], earlier[::-1]), (1 + SAMPLES, 1, 1))
    exogenous = held(observations[-1:, columns] if preview is None else preview, len(later))
    held_out = model.fit.errors if model.fit else None
    noise = np.zeros((1 + SAMPLES, 1, size))
    if held_out is None:
        noise[1:] = model.observation_noise

    bounds, means, stds = run_bounds(model, observations), [], []
    for first in range(0, len(later), STEPS_AT_ONCE):
        played, coming = later[first : first + STEPS_AT_ONCE, None, None], Exogenous(columns, exogenous[first:])
        x = free_run(members, states, played, bounds, noise=lambda: rng.normal(0, noise), exogenous=coming)
        states, runs = x[-1, ..., : states.shape[-1]], x[1:, :, 0, :size]
        means.append(runs[:, 0])
        stds.append(np.sqrt(np.square(model.regressors.gap(runs[:, 1:], runs[:, :1])).mean(1)))
    mean, std = np.concatenate(means), np.concatenate(stds)

    if held_out is not None:
        modelled = model.regressors.modelled
        beyond = np.square(std[:, modelled]) - held(_smoothed_squares(_usual_spread(model)), len(std))
        std[:, modelled] = np.sqrt(held(_smoothed_squares(held_out), len(std)) + np.maximum(0, beyond))
    return mean, std


@functools.lru_cache(maxsize=1)
def _usual_spread(model: PlantModel) -> Array:
    """[steps, outputs]: that of the samples about the mean, on runs in the data."""
    assert model.fit and model.fit.errors is not None
    log, lags, rng = model.learned_from, model.lags, np.random.default_rng(0)
    starts = thinned(np.flatnonzero(log.positions >= lags.length), STARTS)
    rows, follows = log.segments_from(starts, len(model.fit.errors))
    exogenous = Exogenous(model.plant.exogenous, log.targets[rows][:, None, :, model.plant.exogenous])
    states = np.tile(lags.at(log, starts)[:, : lags.state_dim], (1 + SAMPLES, 1, 1))
    x = free_run(_members(model, rng), states, log.actions[rows][:, None], log.bounds(REACH), exogenous=exogenous)
    squares = np.square(model.regressors.gap(x[1:, 1:], x[1:, :1])).mean(1)[..., model.regressors.modelled]
    return np.sqrt(mean_of_known(np.where(follows[..., None], squares, np.nan), 1))


def _members(model: PlantModel, rng: np.random.Generator) -> Ensemble:
    return model.posterior.mean().beside([model.posterior.sample(rng) for _ in range(SAMPLES)])


def _smoothed_squares(errors: Array) -> Array:
    """At step k, the mean square over the steps from k / 2 to 3k / 2. Few runs make those of one step noisy."""
    squares = pd.DataFrame(np.square(errors)).ffill().fillna(0).to_numpy()
    return np.array([squares[(k + 1) // 2 : 3 * k // 2 + 1].mean(0) for k in range(len(squares))])


def run_bounds(model: PlantModel, observations: Array) -> Array:
    """The lowest and highest observations of a run that starts from these."""
    seen = np.r_[observations, model.data.extremes]
    reach = REACH * np.ptp(seen, axis=0) if model.data.dataset.size else np.inf
    return np.array([seen.min(0) - reach, seen.max(0) + reach])
