"""Choosing a model for control: the simplest whose held-out error is within one standard error of the least."""

from dataclasses import replace

import pandas as pd

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.model.candidates import Candidates
from gp_control.model.fit import Fit
from gp_control.model.regressors import Regressors
from gp_control.model.validation import FEWEST_STEPS, Errors, Folds, standard_error, useful_horizon

# Filtering a sensor's noise can gain a history this much in the loss. The estimator does that without one.
FILTERING = 0.15


def select(regressors: Regressors, log: Log, *, chooses_history: bool, is_robust: bool) -> Fit:
    candidates = Candidates(regressors, log)
    if regressors.is_reward:
        return candidates.nonlinear((0, 0), candidates.boundaries)
    orders = [regressors.lags[2:], *(candidates.longer_orders if chooses_history else [])]
    folds = Folds(regressors, log, max(map(max, orders)), is_robust)
    errors = {fit: folds.errors(fit) for fit in candidates.shortest()}
    has_whole_state = any(folds.are_exact(each).all() for each in errors.values())
    if chooses_history and not has_whole_state:
        errors |= {fit: folds.errors(fit) for fit in candidates.longer()}

    best_nearby = errors[simplest_adequate(errors, FEWEST_STEPS)]
    chosen = simplest_adequate(errors, useful_horizon(best_nearby, folds.unchanging))
    return replace(chosen, errors=_at_every_step(errors[chosen]) * folds.spreads)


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
        return fit is best or losses[fit] <= losses[best] + allowed

    return min(filter(is_adequate, errors), key=lambda fit: (complexity(fit), losses[fit]))


def complexity(fit: Fit) -> float:
    """A weight for each regressor in each mode, and half as much again for a nonlinear kernel, or less if mirrored."""
    nonlinear = fit.kernel.is_nonlinear / (4 if fit.is_mirrored else 2)
    return len(fit.kernel.gains) * (1 + nonlinear + len(fit.boundaries))


def _at_every_step(errors: Errors) -> Array:
    """[steps, outputs]. A slow signal's are known only at the steps at which it is read."""
    return pd.DataFrame(errors.root_mean_square()).interpolate(limit_direction="both").fillna(0).to_numpy()
