"""Likely causes of a poor model. Each is tried, and named only if it helps."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.adapters.labels import Names
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.experience import Experience, Transitions
from psrl_agent.agents.settings import Settings
from psrl_agent.models.learned.coordinates import SLACK

FEWEST_ROWS = 50
HELPS, HARMS = 0.7, 1.5  # factors on the held-out error one step ahead


def noise_shares(belief: Belief) -> Array:
    """How much of each coordinate's changes the model puts down to noise. Empty while it is too early to tell."""
    if belief.seen.size < FEWEST_ROWS or not belief.can_plan or belief.known.is_bandit:
        return np.zeros(0)
    changes, modelled = belief.problem.usual_changes, belief.coordinates.modelled
    moving = modelled[changes[modelled] > 0]
    return np.broadcast_to(belief.problem.task.noise_std, belief.lags.state_dim)[moving] / changes[moving]


def plain_fault(belief: Belief, names: Names) -> str | None:
    """A warning's text, for a model with much noise."""
    causes = likely_causes(belief, belief.seen.kept(), names)
    causes += ["it predicts nothing of how the observations change"] * bool((noise_shares(belief) > 0.9).all())
    return f"the model is no good yet: {causes[0]}. agent.check() says more" if causes else None


def likely_causes(belief: Belief, data: Transitions, names: Names) -> list[str]:
    """Changes to the plant are tried in turn on the learned model, and each that helps is kept for the next."""
    plant = dataclasses.replace(belief.plant, history="auto" if belief.chooses_history else belief.lags.length)
    now, found = None, []
    for field, value, cause in _suspects(belief, data, names.observations):
        changes: Any = {field: value if field == "history" else (*getattr(plant, field), value)}
        is_outside = field in ("setpoints", "disturbances")
        if is_outside and (value in plant.outside or len(plant.outside) + 1 == data.states.shape[1]):
            continue
        changed = dataclasses.replace(plant, **changes)
        now = _errors(belief, plant, data) if now is None else now
        ratios = (then := _errors(belief, changed, data)) / now
        # Its jumps no longer have to be predicted. A disturbance looks like a set-point, but others need it.
        if (is_outside or (ratios < HELPS).any()) and not (ratios > HARMS).any():
            plant, now = changed, then
            found.append(cause)
    return found


def _suspects(belief: Belief, data: Transitions, names: tuple[str, ...]) -> Iterator[tuple[str, object, str]]:
    plant, moves = belief.plant, data.next_states - data.states
    for i in np.delete(np.arange(moves.shape[1]), plant.angles + plant.outside).tolist():
        if i not in plant.limits and 0 < (moves[:, i] != 0).mean() < 0.15:
            yield "setpoints", i, f"{names[i]} holds still and jumps, like a set-point; try Plant(setpoints=[{i}])"
            yield "disturbances", i, f"{names[i]} jumps by itself and acts on the rest; try Plant(disturbances=[{i}])"
        elif abs(np.ptp(data.states[:, i]) - math.tau) < 2 * SLACK and np.abs(moves[:, i]).max() > 0.8 * math.tau:
            yield "angles", i, f"{names[i]} wraps round like an angle; try Plant(angles=[{i}])"
    if not belief.chooses_history and belief.known.outlasts_horizon:
        yield (
            "history",
            "auto",
            (
                "earlier steps explain much that it cannot, so there is hidden state, such as a velocity, or a delay; "
                'try Plant(history="auto") with the default model and planner'
            ),
        )


def _errors(belief: Belief, plant: Any, data: Transitions) -> Array:
    """Per observed coordinate, and NaN for one that is not predicted."""
    trial = Belief(dataclasses.replace(belief.stated, prior=None), Settings(plant=plant, reward=belief.settings.reward))
    fit, errors = trial.caught_up(Experience().extended(data)).posterior.fit, np.full(data.states.shape[1], np.nan)
    if fit and fit.errors is not None:
        errors[trial.coordinates.modelled] = fit.errors[0] + 1e-300
    return errors
