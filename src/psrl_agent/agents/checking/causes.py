"""Likely causes of a poor model, each found from the data by a test much cheaper than a fit."""

import math

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.experience import Experience, Transitions
from psrl_agent.agents.plants.plant import Plant
from psrl_agent.models.plant.coordinates import SLACK, TURN, Coordinates
from psrl_agent.models.plant.lags import Lags

NO_GOOD = "the model is no good yet: "
MOST_ROWS, FEWEST_ROWS = 2000, 50
LONGEST_HISTORY = 8
# Averaging a sensor's noise over the past leaves 1 / √2 of the error at best, so any more shows hidden state.
CURED = 0.6


def latest(experience: Experience) -> Transitions:
    data = experience.kept()
    return data.where(np.arange(data.size) >= data.size - MOST_ROWS)


def changes(data: Transitions, plant: Plant) -> Array:
    """Of each observed coordinate, with angles taken the short way round."""
    moves, angles = data.next_states - data.states, list(plant.angles)
    moves[:, angles] = (moves[:, angles] + math.pi) % TURN - math.pi
    return moves


def plain_fault(belief: Belief, experience: Experience, plant: Plant | None) -> str | None:
    """A warning's text, if the model has had to put most of what happens down to noise."""
    if experience.size < FEWEST_ROWS or not belief.can_plan or (noise := noise_of(belief)) is None:
        return None
    plant, data = plant or Plant(), latest(experience)
    moves = changes(data, plant).std(0)
    shares = np.delete(np.divide(noise, moves, where=moves > 0, out=np.full_like(moves, np.nan)), list(plant.setpoints))
    if not (shares > 0.5).any():
        return None
    if found := likely_causes(data, plant, noise):
        return f"{NO_GOOD}{found[0]}. agent.check() says more"
    hopeless = not (shares < 0.9).any()
    return f"{NO_GOOD}it predicts nothing of how the observations change. agent.check() says more" if hopeless else None


def noise_of(belief: Belief) -> Array | None:
    """Per observed coordinate, if the model tells."""
    if (noise := getattr(belief.posterior, "noise_std", None)) is None:
        return None
    values = np.broadcast_to(torch.as_tensor(noise).detach().cpu().numpy().squeeze(), belief.task.state_dim)
    return values[: belief.known.state_dim].astype(float)


def likely_causes(data: Transitions, plant: Plant, unexplained: Array) -> list[str]:
    """`unexplained` is the size of the one-step error that the model is left with, per coordinate."""
    moves, both = data.next_states - data.states, np.concatenate([data.states, data.next_states])
    others = [i for i in range(moves.shape[1]) if i not in (*plant.angles, *plant.setpoints)]
    jumps = (moves != 0).mean(0)
    wrapping = [i for i in others if abs(np.ptp(both[:, i]) - TURN) < SLACK and np.abs(moves[:, i]).max() > 0.8 * TURN]
    commanded = [
        i for i in others if 0 < jumps[i] < 0.15 and unexplained[i] > 0.5 * moves[:, i].std() and len(others) > 1
    ]
    found = [f"coordinate {i} wraps round like an angle; try Plant(angles=[{i}])" for i in wrapping]
    found += [f"coordinate {i} holds still and jumps, like a set-point; try Plant(setpoints=[{i}])" for i in commanded]
    if not found and (length := _history_that_helps(data, plant, unexplained)):
        found.append(
            "earlier steps explain much that it cannot, so there is hidden state, such as a velocity, or a delay; "
            f"try Plant(history={length})"
        )
    return found


def _history_that_helps(data: Transitions, plant: Plant, unexplained: Array) -> int | None:
    """The shortest with which a linear fit does about as well as with any, if that is far better than the model."""
    errors = {}
    for length in range(plant.history, max(LONGEST_HISTORY, plant.history + 4) + 1):
        if (error := _linear_error(data, plant, length)) is not None:
            errors[length] = error
    if len(errors) < 2 or plant.history not in errors:
        return None
    modelled = np.delete(np.arange(len(unexplained)), list(plant.setpoints))
    now, best = np.minimum(unexplained[modelled], errors[plant.history]), np.min(list(errors.values()), 0)
    helped = (best < CURED * now) & (now > 0.03 * changes(data, plant).std(0)[modelled])
    if not helped.any():
        return None
    enough = best + 0.15 * np.minimum(now - best, 2 * best + 0.1 * now)
    return min((length for length, error in errors.items() if (error <= enough)[helped].all()), default=max(errors))


def _linear_error(data: Transitions, plant: Plant, length: int) -> Array | None:
    """Leave-one-out, per modelled coordinate. None where the rows are too few to tell."""
    lags = Lags(data.states.shape[1], data.actions.shape[1], length)
    rows, states, _ = lags.windows(data.states, data.actions, data.next_states, data.terminated)
    coordinates = Coordinates(lags, tuple(plant.angles), tuple(plant.setpoints))
    if len(rows) < 3 * len(coordinates.least_scales) + 5:
        return None
    x = coordinates.inputs(torch.from_numpy(np.c_[states, data.actions[rows]])).numpy()
    basis = np.linalg.qr(np.c_[np.ones(len(x)), x - x.mean(0)])[0]
    y = changes(data, plant)[rows][:, coordinates.modelled]
    misses = (y - basis @ (basis.T @ y)) / np.maximum(1e-6, 1 - np.square(basis).sum(1, keepdims=True))
    return np.asarray(np.sqrt(np.square(misses).mean(0)))
