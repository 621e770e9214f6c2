"""Likely causes of a poor model. Each is tried, and named only if it helps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.model.plant_model import PlantModel
from gp_control.model.posterior import NarxPosterior, default_learner
from gp_control.model.regressors import SLACK
from gp_control.plant import PlantSpec

FEWEST_ROWS = 50
HELPS, HARMS = 0.7, 1.5  # factors on the held-out error one step ahead


class Cause(NamedTuple):
    """What the plant's description lacks."""

    kind: Literal["setpoint", "disturbance", "angle", "history"]
    coordinate: int = 0

    def symptom(self, names: tuple[str, ...]) -> str:
        name = names[self.coordinate]
        return {
            "setpoint": f"{name} holds still and jumps, like a set-point",
            "disturbance": f"{name} jumps by itself and acts on the rest",
            "angle": f"{name} wraps round like an angle",
            "history": (
                "earlier steps explain much that it cannot, so there is hidden state, such as a velocity, or a delay"
            ),
        }[self.kind]

    def mended(self, plant: PlantSpec) -> PlantSpec:
        if self.kind == "setpoint":
            return replace(plant, setpoints=(*plant.setpoints, self.coordinate))
        if self.kind == "disturbance":
            return replace(plant, disturbances=(*plant.disturbances, self.coordinate))
        if self.kind == "angle":
            return replace(plant, angles=(*plant.angles, self.coordinate))
        return replace(plant, history="auto")


def noise_shares(model: PlantModel) -> Array:
    """How much of each coordinate's changes the model puts down to noise. Empty while it is too early to tell."""
    if model.data.dataset.size < FEWEST_ROWS or not model.exists or model.unmoved_actions:
        return np.zeros(0)
    changes, modelled = model.data.usual_changes, model.regressors.modelled
    moving = modelled[changes[modelled] > 0]
    return model.noise_std[moving] / changes[moving]


def likely_causes(model: PlantModel, log: Log) -> list[Cause]:
    """Changes to the description are tried in turn on the default model, and each that helps is kept for the next."""
    plant = replace(model.plant, history="auto" if model.chose_history else model.lags.length)
    errors, found = None, []
    for cause in _suspects(plant, log):
        is_exogenous = cause.kind in ("setpoint", "disturbance")
        if is_exogenous and (cause.coordinate in plant.exogenous or len(plant.exogenous) + 1 == plant.observation_dim):
            continue
        errors = _one_step_errors(plant, log) if errors is None else errors
        then = _one_step_errors(cause.mended(plant), log)
        # Its jumps no longer have to be predicted. A disturbance looks like a set-point, but others need it.
        if (is_exogenous or (then / errors < HELPS).any()) and not (then / errors > HARMS).any():
            plant, errors = cause.mended(plant), then
            found.append(cause)
    return found


def _suspects(plant: PlantSpec, log: Log) -> Iterator[Cause]:
    changes = log.targets - log.observations
    for i in np.delete(np.arange(plant.observation_dim), [*plant.angles, *plant.exogenous]).tolist():
        spans_a_turn = abs(np.ptp(log.observations[:, i]) - math.tau) < 2 * SLACK
        if i not in plant.limits and 0 < (changes[:, i] != 0).mean() < 0.15:
            yield Cause("setpoint", i)
            yield Cause("disturbance", i)
        elif spans_a_turn and np.abs(changes[:, i]).max() > 0.8 * math.tau:
            yield Cause("angle", i)
    if plant.history != "auto" and plant.is_physical:
        yield Cause("history")


def _one_step_errors(plant: PlantSpec, log: Log) -> Array:
    """Held out, for each observed coordinate; NaN for one that is not predicted."""
    learner, errors = default_learner(plant), np.full(plant.observation_dim, np.nan)
    fit = NarxPosterior.empty(learner).conditioned(log).fit
    if fit and fit.errors is not None:
        errors[learner.regressors.modelled] = fit.errors[0] + 1e-300
    return errors
