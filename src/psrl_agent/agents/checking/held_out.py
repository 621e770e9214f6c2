"""An agent's model on data that it has not seen: stretches of its own in turn, or a second log."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.adapters.labels import Names
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.checking import causes
from psrl_agent.agents.checking.result import Check, FreeRun
from psrl_agent.agents.checking.simulation import REACH, simulated
from psrl_agent.agents.experience import Experience, Transitions
from psrl_agent.models.draws.mixtures import side_by_side
from psrl_agent.models.learned.rows import thinned
from psrl_agent.models.learned.runs import Log, free_run
from psrl_agent.models.posterior import missing_methods

FOLDS, MOST_ROWS = 5, 2000
LONGEST_RUN, MOST_STRETCHES = 20_000, 100  # of the free run over a second log


def checked(belief: Belief, steps: int, names: Names, second: Transitions | None) -> Check:
    if belief.known.is_bandit:
        raise ValueError("check is of a model of dynamics, and a bandit has none")
    if missing_methods(belief.posterior, "mean_function"):
        raise TypeError("check needs a posterior with mean_function()")
    few = ValueError(f"check needs more transitions than the {belief.seen.size} so far; play another episode")
    if belief.seen.size < 2 * FOLDS or not belief.has_model:
        raise few
    own = belief.seen.kept()
    own = own.where(np.arange(own.size) >= own.size - MOST_ROWS)
    data, parts = second or own, []
    log, steps = (
        Log(data.inputs, data.next_states),
        min(steps, LONGEST_RUN // 10, data.size if second else data.size // FOLDS + 1),
    )
    for held, model in [(np.arange(data.size), belief.posterior)] if second else _folds(belief, data):
        if len(starts := thinned(held[log.depths[held] >= belief.lags.length], MOST_ROWS)):
            parts.append(_errors(belief, model, log, starts, steps, last=held[-1]))
    if not parts:
        short = f"the log has no {belief.lags.length + 2} readings in a row, which the model's history needs"
        raise ValueError(short) if second else few
    modelled = belief.coordinates.modelled
    moves, misses, stds = (np.concatenate(each, -2)[..., modelled] for each in zip(*parts, strict=True))
    found = causes.likely_causes(belief, own, names)
    if not found and (np.abs(misses[0]) > 2 * stds).mean() > 0.2:
        unseen = "the second log is" if second else "the held-out stretches are"
        found = [f"{unseen} unlike the rest, so more trials should help; or the dynamics are not smooth"]
    run = _free_run(belief, log) if second else None
    return Check(modelled.tolist(), moves, misses[~np.isnan(misses).all((1, 2))], stds, found, run, names)


def _folds(belief: Belief, data: Transitions) -> Iterator[tuple[Array, Any]]:
    """Rows, and a model of the others. Its kernel and its history stay as they were chosen."""
    for held in np.array_split(np.arange(data.size), FOLDS):
        others = data.where(~np.isin(np.arange(data.size), held))
        if learned := belief.learned:
            yield held, learned.learner.model(learned.fit, Log(others.inputs, others.next_states))
        else:
            yield held, Belief(belief.stated, belief.settings).caught_up(Experience().extended(others)).posterior


def _errors(
    belief: Belief, model: Any, log: Log, starts: Array, steps: int, *, last: int
) -> tuple[Array, Array, Array]:
    """The changes, misses and standard deviations of `Check`, for all coordinates."""
    function, size, columns = belief.problem.function, belief.lags.observation_dim, list(belief.plant.outside)
    rows, valid = log.stretches(starts, steps)
    mean, actions = side_by_side([function(model.mean_function())]), log.inputs[rows, size:][:, None]
    outside = columns, log.targets[rows][..., columns]
    x = free_run(mean, log.states(belief.lags, starts)[None], actions, log.room(REACH), outside=outside)[:, 0]
    misses = np.where((valid & (rows <= last))[..., None], belief.gap(log.targets[rows], x[1:, :, :size]), np.nan)
    stds = np.full((len(starts), size), np.nan)
    if not missing_methods(belief.posterior, "std_function"):
        stds = np.hypot(function(model.std_function())(x[0]), belief.problem.task.noise_std)[:, :size]
    return belief.gap(log.targets[starts], log.inputs[starts, :size]), misses, stds


def _free_run(belief: Belief, log: Log) -> FreeRun:
    """It starts afresh after each break, from as many readings as the history needs."""
    size, warm, depths = belief.lags.observation_dim, belief.lags.length + 1, log.depths[:LONGEST_RUN]
    parts = [rows for rows in np.split(np.arange(len(depths)), np.flatnonzero(depths == 0)) if len(rows) >= warm]
    observed = log.targets[: len(depths)]
    mean, std = np.full((2, *observed.shape), np.nan)
    for rows in parts[:MOST_STRETCHES]:
        later = rows[warm - 1 :]
        preview = observed[later][:, list(belief.plant.outside)]
        mean[later], std[later] = simulated(belief, log.inputs[rows[:warm], :size], log.inputs[rows, size:], preview)
    modelled = belief.coordinates.modelled
    return FreeRun(*(each[:, modelled] for each in (observed, mean, std, belief.gap(observed, mean))))
