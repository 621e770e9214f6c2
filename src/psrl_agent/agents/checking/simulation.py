"""Free runs of the model, for users."""

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.estimate import holding_action
from psrl_agent.models.draws.mixtures import side_by_side
from psrl_agent.models.learned.rows import spread
from psrl_agent.models.learned.runs import free_run

DRAWS, CHUNK = 32, 1000
MOST_STEPS = 10**6
REACH = 10  # ranges of the data, beyond which a run that diverges is held


def simulated(belief: Belief, observations: Array, actions: Array, preview: Array | None = None) -> tuple[Array, Array]:
    """The mean's run. Its standard deviation is that of posterior draws with noise about it, or the error of the
    held-out runs if that is larger.
    """
    if belief.known.is_bandit or not belief.has_model:
        raise ValueError("simulate needs a model of dynamics; play a trial or observe a log first")
    if not belief.has_mean:
        raise TypeError("simulate needs a posterior with mean_function()")
    given, size = observations.shape
    if not 0 < given <= len(actions) < given + MOST_STEPS:
        raise ValueError(
            "simulate takes k observations and the k − 1 + n actions that follow the first of them, with k at least 1 "
            f"and n from 1 to {MOST_STEPS:,}; got {given} observations and {len(actions)} actions"
        )
    problem, posterior, rng = belief.problem, belief.posterior, np.random.default_rng(0)
    earlier = np.r_[[holding_action(belief, observations[0])], actions[: given - 1]]
    states = np.tile(belief.lags.state(observations[::-1], earlier[::-1]), (1 + DRAWS, 1, 1))
    functions = [posterior.mean_function(), *(posterior.draw(rng) for _ in range(DRAWS))]
    members, noise = side_by_side([*map(problem.function, functions)]), np.zeros((1 + DRAWS, 1, size))
    noise[1:] = np.broadcast_to(problem.task.noise_std, problem.task.state_dim)[:size]
    room, means, stds, columns = room_for(belief, observations), [], [], list(belief.plant.outside)
    outside = held(observations[-1:, columns] if preview is None else preview, len(actions) - given + 1)
    for first in range(0, len(outside), CHUNK):
        part, values = actions[given - 1 :][first : first + CHUNK, None, None], (columns, outside[first:])
        x = free_run(members, states, part, room, lambda: noise * rng.standard_normal(noise.shape), values)
        states, runs = x[-1, ..., : states.shape[-1]], x[1:, :, 0, :size]
        means.append(runs[:, 0])
        stds.append(np.sqrt(np.square(belief.gap(runs[:, 1:], runs[:, :1])).mean(1)))
    mean, std, modelled = np.concatenate(means), np.concatenate(stds), belief.coordinates.modelled
    if belief.fit and belief.fit.errors is not None:
        held_out = np.maximum.accumulate(belief.fit.errors).take(np.arange(len(std)), 0, mode="clip")
        # An error in a gain grows with the distance that a run has come.
        usual = np.sqrt(2) * spread(problem.summary.data.next_states, np.inf)
        distances = (np.abs(belief.gap(mean, observations[-1])) / usual)[:, modelled]
        std[:, modelled] = np.maximum(std[:, modelled], held_out * np.maximum(1, distances))
    return mean, std


def room_for(belief: Belief, observations: Array) -> Array:
    """The lowest and highest observations of a run."""
    seen = np.r_[observations, belief.problem.summary.extremes]
    reach = REACH * np.ptp(seen, axis=0) if belief.seen.size else np.inf
    return np.array([seen.min(0) - reach, seen.max(0) + reach])


def held(preview: Array, steps: int) -> Array:
    """That many rows, with the last one holding."""
    return preview.take(np.arange(steps), 0, mode="clip")
