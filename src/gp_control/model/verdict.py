"""Whether a model may control its plant, and if not, what to do about it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gp_control.checks import Array, BatchFunction
from gp_control.data.rows import thinned
from gp_control.model.correlation import Correlations
from gp_control.model.plant_model import PlantModel
from gp_control.model.validation import Errors, Folds, mean_of_known, standard_error, useful_horizon
from gp_control.plant import Names

SIGNIFICANT = 1e-4  # a p-value. It is that of four standard errors, at which a gain is known to a quarter
BETTER = 0.95  # the most that a model's error may be, as a share of a naive prediction's
LEAST_OWN_SHARE = 0.25  # of the variance of what is new in an input, that no other signal explains
LEAST_MOVE = 0.02  # an input's standard deviation, as a share of its range
ROUNDING = 1e-9  # of an input's variance
MOST_MISSED = 0.35  # of an input's effect, that may be left in the residuals
WORSE = 0.1  # in the logarithm of the error, beyond a standard error


@dataclass(frozen=True)
class Verdict:
    """Whether a model is fit for control. Print it.

    Attributes:
        reasons: Why not, as sentences that name the signal and the remedy.
    """

    reasons: list[str]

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
        return Verdict([f"The logs have only {size} transitions, too few for a model. Add a longer log or a trial."])
    tests = _Tests(model, Correlations(model.regressors, model.learned_from), names)
    # Each kind of fault would show in the later tests too, whose remedies would then mislead.
    for reasons in (tests.unexcited_inputs(), tests.missed_effects(), tests.unpredicted_outputs(reward)):
        if found := list(reasons):
            return Verdict(found)
    return Verdict([])


def objection(new: PlantModel, verdict: Verdict, present: PlantModel | None) -> str | None:
    """Why the new model may not go into service, if it may not."""
    if not verdict.ok:
        return " ".join(verdict.reasons)
    if present and _predicts_worse(new, present):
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
    ours, theirs = folds.errors(new.fit), folds.errors(present.fit, rows=len(present.learned_from))
    horizon = min(useful_horizon(each, folds.unchanging) for each in (ours, theirs))
    differences = ours.block_losses(horizon) - theirs.block_losses(horizon)
    return bool(mean_of_known(differences, 0) > standard_error(differences) + WORSE)


def _folds(model: PlantModel, longest: int) -> Folds:
    return Folds(model.regressors, model.learned_from, longest, bool(model.learner and model.learner.is_robust))


@dataclass(frozen=True, eq=False)
class _Tests:
    model: PlantModel
    correlations: Correlations
    names: Names

    def unexcited_inputs(self) -> Iterator[str]:
        """Those whose own moves have not been seen to act, and that have hardly any."""
        plant, log = self.model.plant, self.correlations.log
        for j in self._free_inputs:
            name, width = self.names.actions[j], plant.action_high[j] - plant.action_low[j]
            if j in self.model.unmoved_actions:
                yield f"{name} never moves in the logs, so its effect is unknown. Step {name} up and down."
            elif log.actions[:, j].std() < LEAST_MOVE * width and not self._acts(j):
                yield f"{name} moves too little in the logs to show its effect. Step {name} further up and down."
            elif self._is_tied(j) and not self._acts(j):
                yield (
                    f"{name} follows from {self._what_ties(j)} in the logs, so its effect cannot be told apart. Step "
                    f"{name} by itself or change its loop's set-point, or run a trial that explores."
                )

    def missed_effects(self) -> Iterator[str]:
        """Residuals that an input still explains, beyond chance and by much of all that it does."""
        model, correlations, log = self.model, self.correlations, self.correlations.log
        rows, x = model.lags.windows(log)
        predicted = model.posterior.mean()(x)[:, : log.targets.shape[1]]
        residuals = np.zeros(correlations.changes.shape)
        residuals[rows] = model.regressors.gap(log.targets[rows], predicted)[:, model.regressors.modelled]
        residuals[:, log.waits[model.regressors.modelled] > 1] = 0  # a slow signal's are those of its interpolation
        for j in self._free_inputs:
            innovations = correlations.input_innovations(j, correlations.order)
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
        errors = folds.errors(self.model.fit)
        is_predicted = folds.are_exact(errors) | (_beats(errors, folds.unchanging) & _beats(errors, folds.of_the_mean))
        is_predicted &= np.ptp(folds.log.targets, axis=0)[self.model.regressors.modelled] > 0
        # What holds still and jumps is a set-point, whatever it has been called.
        is_wanted = self._is_read_by(reward) & ((self.correlations.changes != 0).mean(0) > 0.15)
        for o in np.flatnonzero(~is_predicted & (is_wanted if is_predicted.any() else True)).tolist():
            yield (
                f'The model predicts {self._output(o)} no better than "nothing changes". Step the inputs further and '
                "hold them until it has answered, and check that the log has the right columns."
            )
        if is_predicted.any() and not _beats(errors, folds.errors_with_other_inputs(self.model.fit)).any():
            inputs = ", ".join(self.names.actions[j] for j in self._free_inputs)
            yield (
                f"The model predicts as well without {inputs}, so no effect has been seen. Make larger and longer "
                "steps, and check that the log has the right columns."
            )

    def _is_tied(self, j: int) -> bool:
        """A smooth test signal follows from its own past, which is no fault; so then its past is left out."""
        correlations, order = self.correlations, self.correlations.order
        whole, alone = correlations.log.actions[:, j].var(), correlations.own_innovations(j, order).var()
        if alone < ROUNDING * whole:
            return bool(correlations.input_innovations(j, 0).var() < np.sqrt(ROUNDING) * whole)
        return bool(correlations.input_innovations(j, order).var() < LEAST_OWN_SHARE * alone)

    def _acts(self, j: int) -> bool:
        correlations = self.correlations
        innovations = correlations.input_innovations(j, correlations.order)
        if innovations.var() < ROUNDING * correlations.log.actions[:, j].var():
            return False
        return bool((correlations.explained(correlations.output_innovations, innovations).p < SIGNIFICANT).any())

    def _what_ties(self, j: int) -> str:
        """The one other signal that explains most of it."""
        regressors, plant, order = self.model.regressors, self.model.plant, self.correlations.order
        others = np.delete(np.arange(plant.input_dim), [*plant.setpoints, plant.observation_dim + j]).tolist()
        i = min(others, key=lambda i: self.correlations.own_innovations(j, order, given=i).var())
        name = [*self.names.observations, *self.names.actions][i]
        return f"{name} by feedback" if i in regressors.modelled else name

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
    """For each output, whether it does so on the steps up to some horizon."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.log(errors.mean_absolute() / rival.mean_absolute())
    ratios[~np.isfinite(ratios)] = np.nan
    horizons = np.unique(np.geomspace(1, len(ratios), 8).round().astype(int))
    return np.asarray((np.array([mean_of_known(ratios[:each], 0) for each in horizons]) < np.log(BETTER)).any(0))
