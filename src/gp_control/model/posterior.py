"""The posterior of a NARX model. It keeps the rows, says when to fit again, and hands them to a learner."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
from threadpoolctl import threadpool_limits

from gp_control.checks import Array, Box
from gp_control.data.log import Log
from gp_control.model import bounds, noise
from gp_control.model.dynamics import Posterior
from gp_control.model.fit import Fit, FittedModel
from gp_control.model.interpolation import interpolated
from gp_control.model.regressors import Lags, Regressors
from gp_control.model.selection import select
from gp_control.model.time_scales import time_scales
from gp_control.plant import PlantSpec

REFIT_GROWTH = 1.2  # so the number of fits grows with the logarithm of the data
FREQUENCIES = 48  # Fourier features in a sample
MOST_FITTED = 100_000  # rows of a longer log


class Regressed(Posterior, Protocol):
    """A posterior on given regressors. Its targets are the next observations, or rewards."""

    @property
    def regressors(self) -> Regressors: ...

    @property
    def noise_std(self) -> Array | None: ...

    @property
    def information_gain(self) -> float: ...

    def conditioned(self, x: Array, targets: Array) -> "Regressed": ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Learner(ABC):
    """How rows become a posterior. It does not depend on the data."""

    regressors: Regressors
    space: Box
    """The bounds that are stated for the observation."""
    half_ranges: Array
    """Of the actions."""
    is_robust: bool
    """Whether a row can get a noise of its own."""
    chooses_history: bool = False
    only_nonlinear: bool = False
    """For a batch, whose best recipe a linear model would always put at the inputs' bounds."""
    frequencies: int = FREQUENCIES
    needs_fit = True

    @classmethod
    def of(cls, plant: PlantSpec, regressors: Regressors | None = None, *, is_robust: bool = True) -> Self:
        regressors = regressors or Regressors.of(plant)
        return cls(
            regressors=regressors,
            space=bounds.or_infinite(plant.observation_bounds, plant.observation_dim or 1),
            half_ranges=(plant.action_high - plant.action_low) / 2,
            is_robust=is_robust and not regressors.is_reward,  # a rare reward is real
        )

    @property
    def kind(self) -> str:
        """All that decides whether a stored fit still applies. Files hold it, so its form never changes."""
        return self._kind(has_own_solver=False)

    @abstractmethod
    def fit(self, log: Log) -> Fit: ...

    @abstractmethod
    def model(self, fit: Fit | None, log: Log) -> Regressed:
        """With no fit, there are too few rows for one."""

    def has_enough(self, log: Log) -> bool:
        """For a first fit."""
        log = interpolated(log, self.regressors).whole()
        return len(self.regressors.lags.windows(log)[0]) >= 2 * len(self.regressors.table) + 2

    def _kind(self, *, has_own_solver: bool) -> str:
        regressors = self.regressors
        history = "auto" if self.chooses_history else regressors.lags.length
        parts: list[object] = [history, bool(regressors.physics), has_own_solver]
        if regressors.disturbances:
            parts.append(list(regressors.disturbances))
        return f"{list(regressors.angles)} {list(regressors.setpoints)} {tuple(parts)}"

    def credible(self, log: Log) -> tuple[Regressors, Log]:
        """The regressors with the bounds and wrap points that the log shows, and its rows that are not glitches."""
        log = interpolated(log, self.regressors).whole()
        regressors = self.regressors.suited_to(log.inputs, log.targets, self.space)
        log = log.sampled(MOST_FITTED)
        if not (self.is_robust and len(log)):
            return regressors, log
        present = regressors.with_history((0, 0))
        rows = noise.are_credible(present.inputs(log.inputs), present.outputs(log.inputs, log.targets), log.positions)
        rows |= ~present.is_free(log.targets)
        kept = log.where(rows)
        return regressors, kept if (kept.positions >= regressors.lags.length).any() else log


@dataclass(frozen=True, eq=False, kw_only=True)
class NarxLearner(Learner):
    """It chooses a history and a kernel, and regresses on them."""

    def fit(self, log: Log) -> Fit:
        regressors, credible = self.credible(log)
        fit = select(
            regressors,
            credible,
            chooses_history=self.chooses_history,
            is_robust=self.is_robust,
            only_nonlinear=self.only_nonlinear,
        )
        if regressors.is_reward:
            return fit
        return replace(fit, time_scales=time_scales(self._regressed(fit, log), credible, self.half_ranges))

    def model(self, fit: Fit | None, log: Log) -> Regressed:
        return self._regressed(fit, log)

    def _regressed(self, fit: Fit | None, log: Log) -> FittedModel:
        regressors, log = self.credible(log)
        fit = fit or Fit.uninformed(regressors)
        regressors = regressors.with_history(fit.history)
        rows, x = regressors.lags.windows(log)
        targets = log.targets[rows]
        model = FittedModel.of(fit, regressors, x, targets, frequencies=self.frequencies, is_robust=self.is_robust)
        waits = log.waits[regressors.modelled]
        if fit.errors is None or (waits == 1).all():
            return model
        # Interpolated values have no noise. A step gets its share of the held-out error at the next reading.
        noises = np.maximum(fit.kernel.noises, (waits > 1) * fit.errors[0] / np.sqrt(waits) / fit.units[3])
        return model.with_noises(noises, x, targets)

    def has_enough(self, log: Log) -> bool:
        return len(log) > 0 if self.regressors.is_reward else super().has_enough(log)


def default_learner(plant: PlantSpec, *, is_robust: bool = True) -> NarxLearner:
    """A simulation's observation is its whole state, so only a physical plant has its history chosen."""
    chooses_history = plant.history == "auto" and plant.is_physical
    learner = NarxLearner.of(plant, is_robust=is_robust)
    return replace(learner, chooses_history=chooses_history, only_nonlinear=plant.is_batch)


@dataclass
class _Computed:
    fit: Fit | None = None
    model: Regressed | None = None
    batches: int = 0
    """Those that the model has seen, counting the rows of the fit as one."""
    extremes: tuple[Array, Array] | None = None
    """Of the actions and of the outputs in the rows of the fit, each as [lowest, highest]."""


@dataclass(frozen=True, eq=False)
class NarxPosterior:
    """It is conditioned on rows (observation, action) in their order.

    Which rows a fit is made from depends on the batches alone. Nothing is computed until it is asked for.
    """

    learner: Learner
    log: Log
    ends: tuple[int, ...] = (0,)
    """The number of rows at the last fit, and after each batch since."""
    stored_fit: Fit | None = None
    """From a file. It stands until there are more rows than there were then."""
    _computed: _Computed = field(default_factory=_Computed)

    @classmethod
    def empty(cls, learner: Learner, stored_fit: Fit | None = None) -> "NarxPosterior":
        regressors = learner.regressors
        if stored_fit and stored_fit.kind != learner.kind:
            stored_fit = None
        if stored_fit:
            stored_fit.require_sizes(regressors)
        outputs = 1 if regressors.is_reward else regressors.lags.observation_dim
        log = Log.unordered(np.zeros((0, len(regressors.lags.present))), np.zeros((0, outputs)))
        return cls(learner, log, stored_fit=stored_fit)

    def conditioned(self, batch: Log) -> "NarxPosterior":
        """On one more batch."""
        log = self.log + batch
        count, stored = len(log), self.stored_fit
        if stored and count <= stored.rows:
            return replace(self, log=log, ends=(count,), _computed=_Computed(stored))
        is_due = count >= REFIT_GROWTH * self.ends[0] or self._is_novel(batch)
        is_kept = stored is not None and count <= stored.kept_until
        if is_due and not is_kept and self.learner.has_enough(log):
            return replace(self, log=log, ends=(count,), _computed=_Computed())
        return replace(self, log=log, ends=(*self.ends, count), _computed=replace(self._computed))

    def updated(self, x: Array, targets: Array) -> "NarxPosterior":
        """After steps of the present run, with no new fit. They are not kept among the rows."""
        model = self.model.conditioned(x, targets)
        return replace(self, _computed=replace(self._computed, model=model))

    @property
    def has_model(self) -> bool:
        return not self.learner.needs_fit or self.ends[0] > 0

    @property
    def fit(self) -> Fit | None:
        if self._computed.fit is None and self.learner.needs_fit and self.has_model:
            with threadpool_limits(1):  # threads only slow such small matrices down
                fit = self.learner.fit(self._first(self.ends[0]))
            self._computed.fit = replace(fit, rows=self.ends[0], kind=self.learner.kind)
        return self._computed.fit

    @property
    def fit_to_store(self) -> Fit | None:
        return self.fit and replace(self.fit, kept_until=len(self.log))

    @property
    def model(self) -> Regressed:
        done, ends = self._computed, self.ends
        # A later reading of a slow signal changes the values before it, so then all rows are taken anew.
        if done.model is None or (done.batches < len(ends) and not self.log.is_whole):
            fit, batches = self.fit, 1 if self.log.is_whole else len(ends)
            with threadpool_limits(1):
                done.model, done.batches = self.learner.model(fit, self._first(ends[batches - 1])), batches
        for batch in range(done.batches, len(ends)):
            done.model, done.batches = conditioned_on(done.model, self._first(ends[batch]), ends[batch - 1]), batch + 1
        return done.model

    @property
    def lags(self) -> Lags:
        return (self.model if self.learner.chooses_history else self.learner).regressors.lags

    def unmoved_actions(self, plant: PlantSpec) -> list[int]:
        """A fit would take them to do nothing."""
        if not (self.learner.needs_fit and len(self.log)):
            return []
        is_constant = np.ptp(self.log.inputs[:, plant.observation_dim :], axis=0) == 0
        return np.flatnonzero(is_constant & (plant.action_high > plant.action_low)).tolist()

    def _first(self, count: int) -> Log:
        return self.log[:count]

    def _is_novel(self, batch: Log) -> bool:
        """Whether an action has moved for the first time, or an output lies well outside those that were fitted."""
        if self._computed.extremes is None:
            fitted = interpolated(self._first(self.ends[0]), self.learner.regressors)
            actions, outputs = (np.array([each.min(0), each.max(0)]) for each in self._actions_and_outputs(fitted))
            self._computed.extremes = actions, outputs
        (least, most), (lowest, highest) = self._computed.extremes
        actions, outputs = self._actions_and_outputs(batch)
        has_moved = ((least == most) & (actions != least)).any()
        return bool(has_moved or (np.abs(2 * outputs - lowest - highest) > 2 * (highest - lowest)).any())

    def _actions_and_outputs(self, log: Log) -> tuple[Array, Array]:
        regressors, whole = self.learner.regressors.with_history((0, 0)), log.whole()
        return log.inputs[:, regressors.lags.observation_dim :], regressors.outputs(whole.inputs, whole.targets)


def conditioned_on(model: Regressed, log: Log, first: int = 0) -> Regressed:
    """On the rows from `first` on. Those just before lend their history."""
    lags = model.regressors.lags
    start = max(0, first - lags.length)
    rows, x = lags.windows(log[start:])
    return model.conditioned(x, log.targets[start + rows])
