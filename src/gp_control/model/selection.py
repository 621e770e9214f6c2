"""Choosing a model for control: the simplest whose held-out error is within one standard error of the least."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.model.candidates import Candidates
from gp_control.model.correlation import Correlations
from gp_control.model.fit import Fit
from gp_control.model.regressors import Regressors
from gp_control.model.validation import NEGLIGIBLE, Errors, Folds, mean_of_known, standard_error

# What a history can gain, in the logarithm of the error, just by filtering a sensor's noise: one step ahead, and in the
# loss. The estimator does that without one.
FILTERING_ONE_STEP, FILTERING = math.log(2) / 2, 0.15
SYMMETRY = 0.3  # how far a mirrored model may be behind in the loss
FEEDBACK_HORIZON = 10  # steps
NONLINEARITY = 0.05  # what it must gain one step ahead. On linear plants it gains up to 0.01, or 0.046 with rare kicks


class Tried(NamedTuple):
    errors: Errors
    one_step: float
    """The mean logarithm of the leave-one-out errors."""


def select(
    regressors: Regressors, log: Log, *, chooses_history: bool, is_robust: bool, only_nonlinear: bool = False
) -> Fit:
    candidates = Candidates(regressors, log)
    if regressors.is_reward:
        return candidates.nonlinear((0, 0), candidates.boundaries)
    orders = [regressors.lags[2:], *(candidates.longer_orders if chooses_history else [])]
    folds = Folds(regressors, log, max(map(max, orders)), is_robust)
    tried = {fit: _tried(fit, folds) for fit in candidates.shortest()}
    has_whole_state = any(folds.are_exact(each.errors).all() for each in tried.values())
    if chooses_history and not has_whole_state:
        tried |= {fit: _tried(fit, folds) for fit in candidates.longer()}

    has_feedback = Correlations(regressors, log).has_feedback
    if only_nonlinear:
        eligible = _about_as_good({fit: each.one_step for fit, each in tried.items() if fit.kernel.is_nonlinear})
    else:
        eligible = _causal(tried, has_feedback=has_feedback)
    errors = {fit: tried[fit].errors for fit in eligible}
    horizon = folds.useful_horizon(errors[simplest_adequate(errors, folds.fewest_steps)])
    if has_feedback:
        horizon = min(horizon, max(FEEDBACK_HORIZON, folds.fewest_steps))
    chosen = simplest_adequate(errors, horizon)
    return replace(chosen, errors=_at_every_step(errors[chosen]) * folds.spreads)


def _tried(fit: Fit, folds: Folds) -> Tried:
    """A slow signal's steps are interpolated, so its error is that at its next reading."""
    model, is_slow = folds.trained(fit), folds.log.waits[folds.regressors.modelled] > 1
    errors = folds.errors(model)
    at_readings = mean_of_known(errors.root_mean_square()[: folds.fewest_steps], 0)
    one_step = np.where(is_slow, at_readings, folds.one_step_errors(model))
    return Tried(errors, float(np.nan_to_num(mean_of_known(np.log(one_step + NEGLIGIBLE), 0))))


def _causal(tried: dict[Fit, Tried], *, has_feedback: bool) -> list[Fit]:
    """Those that do about as well as any one step ahead.

    Under feedback, later inputs betray the disturbances to a free run, so a wrong model can win there. A nonlinear one
    can also learn that the output returns to its set-points. Neither helps with one step.
    """
    one_step = {fit: each.one_step for fit, each in tried.items()}
    orders = {fit.history for fit in tried if fit.kernel.is_nonlinear}
    linear = min(one_step[fit] for fit in tried if not fit.kernel.is_nonlinear and fit.history in orders)
    nonlinear = min(one_step[fit] for fit in tried if fit.kernel.is_nonlinear)
    if has_feedback and nonlinear > linear - NONLINEARITY:
        one_step = {fit: each for fit, each in one_step.items() if not fit.kernel.is_nonlinear}
    # A held-out block may be a whole trial in new territory, where a linear model merely fails more gently.
    shortest = min(fit.history for fit in tried)
    plain = [one_step[fit] + _flattery(fit) for fit in one_step if fit.history == shortest and fit.kernel.is_nonlinear]
    most_for_linear = min(plain, default=math.inf)
    return [fit for fit in _about_as_good(one_step) if fit.kernel.is_nonlinear or one_step[fit] <= most_for_linear]


def _about_as_good(one_step: dict[Fit, float]) -> list[Fit]:
    return [fit for fit, each in one_step.items() if each <= min(one_step.values()) + FILTERING_ONE_STEP]


def _flattery(fit: Fit) -> float:
    """A fitted kernel has seen the row that is left out, which gains it about its hyperparameters per value."""
    outputs, regressors = fit.kernel.slopes.shape
    return (2 * regressors + outputs) / (fit.rows * outputs)


def simplest_adequate(errors: dict[Fit, Errors], horizon: int) -> Fit:
    """The one-standard-error rule. All run from the same rows, so it is the error of their difference that counts."""
    losses = {fit: each.loss(horizon) for fit, each in errors.items()}
    best = min(losses, key=losses.__getitem__)
    of_best = errors[best].block_losses(horizon)

    def is_adequate(fit: Fit) -> bool:
        # A candidate that fails in some blocks must not be excused by its own scatter.
        allowed = min(standard_error(errors[fit].block_losses(horizon) - of_best), standard_error(of_best))
        if fit.history == (0, 0) != best.history:
            allowed = max(allowed, FILTERING)
        if fit.is_mirrored:  # the evidence is for it, and it shows its worth only where no run has been
            allowed = max(allowed, SYMMETRY)
        return fit is best or losses[fit] <= losses[best] + allowed

    return min(filter(is_adequate, errors), key=lambda fit: (complexity(fit), losses[fit]))


def complexity(fit: Fit) -> float:
    """A weight for each regressor in each mode, and half as much again for a nonlinear kernel, or less if mirrored."""
    nonlinear = fit.kernel.is_nonlinear / (4 if fit.is_mirrored else 2)
    return len(fit.kernel.gains) * (1 + nonlinear + len(fit.boundaries))


def _at_every_step(errors: Errors) -> Array:
    """[steps, outputs]. A slow signal's are known only at the steps at which it is read."""
    return pd.DataFrame(errors.root_mean_square()).interpolate(limit_direction="both").fillna(0).to_numpy()
