"""Whether a model may control its plant, and if not, what to do about it."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gp_control.checks import Array, BatchFunction
from gp_control.data.rows import thinned
from gp_control.model.correlation import SIGNIFICANT, Correlations
from gp_control.model.plant_model import PlantModel
from gp_control.model.validation import Errors, Folds, mean_of_known, standard_error
from gp_control.plant import Names, PlantSpec

BETTER = 0.95  # the most that a model's error may be, as a share of a naive prediction's
FOLLOWS = 0.2  # of an input's variance. If so much is an answer to another signal, it needs a test of its own
OWN_MOVES = 0.25  # what is new in it must then be this share of its standard deviation, or LEAST_MOVE, or in steps
STEPPED = 20  # the largest new move of an input that is stepped, in medians. Gaussian noise gives 7 at most
LEAST_MOVE = 0.02  # an input's standard deviation, as a share of its range
ROUNDING = 1e-9  # of an input's variance
MOST_MISSED = 0.35  # of an input's effect, that may be left in the residuals
WORSE = 0.1  # in the logarithm of the error, beyond a standard error


@dataclass(frozen=True)
class Verdict:
    """Whether a model is fit for control. Print it.

    Attributes:
        reasons: Why not, as sentences that name the signal and the remedy.
        is_excited: Whether the logs are enough for a model, and move each input by itself.
    """

    reasons: list[str]
    is_excited: bool = True

    @property
    def ok(self) -> bool:
        """Whether there is no reason against it."""
        return not self.reasons

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(["The model fails.", *self.reasons]) if self.reasons else "The model passes."


def verdict_on(model: PlantModel, names: Names, reward: BatchFunction | None) -> Verdict:
    """Of a fitted model. Each output that `reward` reads must be predicted; of the others, one at least."""
    if not (model.exists and model.fit):
        size = len(model.data.log)
        reason = f"The logs have only {size} transitions, too few for a model. Add a longer log or a trial."
        return Verdict([reason], is_excited=False)
    tests = _Tests(model, Correlations(model.regressors, model.learned_from), names)
    # Each kind of fault would show in the later tests too, whose remedies would then mislead.
    if unexcited := list(tests.unexcited_inputs()):
        return Verdict(unexcited, is_excited=False)
    return Verdict(list(tests.missed_effects()) or list(tests.unpredicted_outputs(reward)))


def suits_a_trial(plant: PlantSpec, verdict: Verdict) -> bool:
    """With no limit at stake and no fallback to dither, samples of even a poor model explore better than noise does."""
    return verdict.is_excited and not (plant.has_limits or plant.fallback)


def objection(new: PlantModel, verdict: Verdict, present: PlantModel | None) -> str | None:
    """Why the new model may not go into service, if it may not."""
    if not verdict.ok:
        return " ".join(verdict.reasons)
    if present and (_forgets(new, present) or _predicts_worse(new, present)):
        return (
            "It predicts the logs worse than the present one does. If the latest have the right columns and units, add "
            "more; or if the plant has changed, start anew from its recent logs alone."
        )
    return None


def _predicts_worse(new: PlantModel, present: PlantModel) -> bool:
    """On held-out blocks of all the new one's data. The present one learns from its own rows alone."""
    assert new.fit and present.fit
    folds = _folds(new, max(new.lags.length, present.lags.length))
    if not (folds.log.positions >= folds.longest).any():
        return False
    ours = folds.errors(folds.trained(new.fit))
    theirs = folds.errors(folds.trained(present.fit, rows=len(present.learned_from)))
    return _excess(ours, theirs, min(folds.useful_horizon(ours), folds.useful_horizon(theirs))) > WORSE


def _forgets(new: PlantModel, present: PlantModel) -> bool:
    """Whether it has twice the present one's error on that one's logs, as it has after a wrong log of any length.

    Learning a wider range may cost more: up to half of the lead over "nothing changes".
    """
    assert present.fit
    folds = _folds(present, max(new.lags.length, present.lags.length))
    if not (folds.log.positions >= folds.longest).any():
        return False
    theirs = folds.errors(folds.trained(present.fit))
    mean, steps = new.posterior.mean(), folds.useful_horizon(theirs)
    ours = folds.errors_of(mean.beside([mean] * (len(folds.starts) - 1)), new.regressors)
    (low, high), added = folds.log.bounds(0.1), max(1, len(new.learned_from) - len(folds.log))
    later = new.learned_from.targets[-added:]
    is_beyond = ((later < low) | (later > high))[:, new.regressors.modelled].any(1)
    is_wider = is_beyond.mean() > 0.5 and not is_beyond.all()  # a log in other units is wholly apart
    lead = folds.unchanging.loss(steps) - theirs.loss(steps)
    return _excess(ours, theirs, steps) > max(math.log(2), lead / 2 if is_wider else 0)


def _excess(errors: Errors, others: Errors, horizon: int) -> float:
    """Of the loss, less a standard error."""
    differences = errors.block_losses(horizon) - others.block_losses(horizon)
    return float(mean_of_known(differences, 0) - standard_error(differences))


def _folds(model: PlantModel, longest: int) -> Folds:
    return Folds(model.regressors, model.learned_from, longest, bool(model.learner and model.learner.is_robust))


@dataclass(frozen=True, eq=False)
class _Tests:
    model: PlantModel
    correlations: Correlations
    names: Names

    def unexcited_inputs(self) -> Iterator[str]:
        plant, log = self.model.plant, self.correlations.log
        for j in self._free_inputs:
            name, least = self.names.actions[j], LEAST_MOVE * (plant.action_high[j] - plant.action_low[j])
            if j in self.model.unmoved_actions:
                yield f"{name} never moves in the logs, so its effect is unknown. Step {name} up and down."
            elif (leader := self._leader(j)) and not self._is_tested(j, least):
                yield (
                    f"{name} follows from {leader} in the logs, so its effect cannot be told apart. Step {name} by "
                    "itself or change its loop's set-point, or run a trial that explores."
                )
            elif log.actions[:, j].std() < least and not self._effects[j].any():
                yield f"{name} moves too little in the logs to show its effect. Step {name} further up and down."

    def missed_effects(self) -> Iterator[str]:
        """Residuals that an input still explains, beyond chance and by much of all that it does."""
        model, correlations, log = self.model, self.correlations, self.correlations.log
        rows, x = model.lags.windows(log)
        predicted = model.posterior.mean()(x)[:, : log.targets.shape[1]]
        residuals = np.zeros(correlations.changes.shape)
        residuals[rows] = model.regressors.gap(log.targets[rows], predicted)[:, model.regressors.modelled]
        residuals[:, log.waits[model.regressors.modelled] > 1] = 0  # a slow signal's are those of its interpolation
        for j in self._free_inputs:
            innovations = correlations.input_innovations[:, j]
            missed, whole = (correlations.explained(each, innovations) for each in (residuals, correlations.changes))
            for o in np.flatnonzero((missed.p < SIGNIFICANT) & (missed.energy > MOST_MISSED**2 * whole.energy))[:1]:
                longer = "a longer log, or a longer step" if model.chose_history else 'history="auto"'
                yield (
                    f"{self.names.actions[j]} still explains the residuals of {self._output(o)}, so the model misses "
                    f"much of its effect, as behind a long dead time. Try {longer}."
                )

    def unpredicted_outputs(self, reward: BatchFunction | None) -> Iterator[str]:
        assert self.model.fit
        folds = _folds(self.model, self.model.lags.length)
        trained = folds.trained(self.model.fit)
        errors = folds.errors(trained)
        is_predicted = folds.are_exact(errors) | (_beats(errors, folds.unchanging) & _beats(errors, folds.of_the_mean))
        is_predicted &= np.ptp(folds.log.targets, axis=0)[self.model.regressors.modelled] > 0
        # What holds still and jumps is a set-point, whatever it has been called.
        is_wanted = self._is_read_by(reward) & ((self.correlations.changes != 0).mean(0) > 0.15)
        for o in np.flatnonzero(~is_predicted & (is_wanted if is_predicted.any() else True)).tolist():
            yield (
                f'The model predicts {self._output(o)} no better than "nothing changes". Step the inputs further and '
                "hold them until it has answered, and check that the log has the right columns."
            )
        if not is_predicted.any() or self._effects[:, folds.log.waits[self.model.regressors.modelled] == 1].any():
            return
        # The F test sees no effect whose sign varies, and is not valid for an interpolated signal.
        if _excess(folds.errors_with_other_inputs(trained), errors, folds.useful_horizon(errors)) < WORSE:
            inputs = ", ".join(self.names.actions[j] for j in self._free_inputs)
            yield (
                f"The model predicts as well without {inputs}, so no effect has been seen. Make larger and longer "
                "steps, and check that the log has the right columns."
            )

    def _leader(self, j: int) -> str | None:
        """The signal that input j's moves are much of an answer to, if there is one."""
        correlations, plant = self.correlations, self.model.plant
        column = correlations.collinear_signal(j)
        if column is None:
            own = plant.observation_dim + j
            shares = {i: np.nan_to_num(each[j]) for i, each in correlations.answers.items() if i != own}
            column = max(shares, key=shares.__getitem__)
            if shares[column] < FOLLOWS:
                return None
        name = [*self.names.observations, *self.names.actions][column]
        return f"{name} by feedback" if column in self.model.regressors.modelled else name

    def _is_tested(self, j: int, least: float) -> bool:
        """Whether what is new in it has been seen to act, and is more than a logger's noise or rounding would be."""
        sizes, values = np.abs(self.correlations.input_innovations[:, j]), self.correlations.log.actions[:, j]
        is_large = np.sqrt(np.square(sizes).mean()) > min(least, OWN_MOVES * values.std())
        is_stepped = sizes.max() > STEPPED * np.median(sizes)
        # A slow plant's answer to one step may not be significant, but such a step is no noise.
        return bool((is_large or is_stepped) and (self._effects[j].any() or sizes.max() > 5 * least))

    @functools.cached_property
    def _effects(self) -> Array:
        """[inputs, outputs]: whether what is new in the one has a significant effect on the other."""
        correlations, innovations = self.correlations, self.correlations.input_innovations
        p = np.array([correlations.explained(correlations.output_innovations, each).p for each in innovations.T])
        is_real = innovations.var(0) > ROUNDING * correlations.log.actions.var(0)
        return np.asarray((p < SIGNIFICANT) & is_real[:, None])

    def _is_read_by(self, reward: BatchFunction | None) -> Array:
        """For each output, whether shuffling it among the rows makes a difference."""
        modelled, log = self.model.regressors.modelled, self.correlations.log
        if reward is None:
            return np.zeros(len(modelled), dtype=bool)
        states, actions = (thinned(each, 200) for each in (log.observations, log.actions))
        shuffled, paid = np.random.default_rng(0).permutation(states), np.asarray(reward(states, actions))
        tried = (np.where(np.arange(states.shape[1]) == i, shuffled, states) for i in modelled)
        return np.array([(np.asarray(reward(each, actions)) != paid).any() for each in tried])

    def _output(self, o: int) -> str:
        return self.names.observations[self.model.regressors.modelled[o]]

    @property
    def _free_inputs(self) -> list[int]:
        return np.flatnonzero(self.model.plant.action_high > self.model.plant.action_low).tolist()


def _beats(errors: Errors, rival: Errors) -> Array:
    """For each output, whether it does so on the steps up to some horizon.

    Squares show it in a step test that is mostly at rest, and absolute values where a few runs diverge.
    """
    ours, theirs = (np.array([each.root_mean_square(), each.mean_absolute()]) for each in (errors, rival))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.log(ours / theirs)
    ratios[~np.isfinite(ratios)] = np.nan
    horizons = np.unique(np.geomspace(1, ratios.shape[1], 8).round().astype(int))
    means = np.array([mean_of_known(ratios[:, :each], 1) for each in horizons])
    return np.asarray((means < np.log(BETTER)).any((0, 1)))
