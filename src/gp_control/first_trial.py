"""A trial that begins with nothing to plan on: what it plays, and when the model of its own steps is believed."""

import numpy as np

from gp_control.checks import Array
from gp_control.estimation import REMEMBERED, StateEstimate
from gp_control.excitation import LONGEST_WAIT, WAIT, dithered, safe_amplitudes
from gp_control.model.plant_model import PlantModel
from gp_control.plant import PlantSpec

GROWTH = 1.5  # of its rows, between fits of the model that checks it
TRUSTED_ROWS = 40  # from which that model's verdict means something


def is_refit_due(first: PlantModel, present: PlantModel, rows: int) -> bool:
    fitted = present.data.dataset.size - first.data.dataset.size
    return rows >= max(GROWTH * fitted, 2 * first.plant.input_dim + 2 if first.exists else 0)


def has_enough_rows(model: PlantModel) -> bool:
    return model.data.dataset.size >= TRUSTED_ROWS


def is_near_a_limit(plant: PlantSpec, estimate: StateEstimate, action: Array, share: float) -> bool:
    """Nearer than that share of how far its coordinate has moved in this run."""
    violations = plant.violations(estimate.observations, np.tile(action, (len(estimate.observations), 1)))
    return bool((violations[0] + share * np.ptp(violations, axis=0) >= 0).any())


def excited(model: PlantModel, estimate: StateEstimate, usual: Array, at_random: Array, step: int) -> Array:
    """`usual` with an excitation, which where there are limits starts small and grows as its effect is seen.

    `model` is of the logs from before the trial.
    """
    plant, log, recent = model.plant, model.data.log, estimate.observations
    if not plant.has_limits:
        return dithered(plant, usual, at_random, step) if plant.fallback else at_random
    wait = min(max(WAIT, step // 3), LONGEST_WAIT)  # the larger an action, the longer a dead time must be ruled out
    amplitudes = safe_amplitudes(plant, usual, recent, recent, estimate.actions[wait - 1 :])
    if len(log):
        last = log[-min(REMEMBERED, log.positions[-1] + 1) :]
        amplitudes = np.maximum(amplitudes, safe_amplitudes(plant, usual, recent, last.targets[::-1], last.actions))
    if plant.fallback:
        action = dithered(plant, usual, at_random, step, amplitudes)
    else:
        action = np.where(plant.is_integer, at_random, usual + amplitudes * (at_random - usual))
    return usual if is_near_a_limit(plant, estimate, action, 0.5 * plant.is_integer.any()) else action
