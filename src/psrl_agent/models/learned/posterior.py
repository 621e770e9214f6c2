"""The learned posterior. It keeps the rows, says when to fit again, and hands them to a solver."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import Function
from psrl_agent.models.gp.base import GP
from psrl_agent.models.learned import noise
from psrl_agent.models.learned.coordinates import Coordinates
from psrl_agent.models.learned.lags import Lags
from psrl_agent.models.learned.model import Fit, FittedModel
from psrl_agent.models.learned.runs import Log
from psrl_agent.models.learned.selection import Selection
from psrl_agent.models.learned.solvers import PerOutput, Transformed
from psrl_agent.models.learned.time_scales import time_scales
from psrl_agent.models.posterior import Posterior

REFIT_GROWTH = 1.2  # so the number of fits grows with the logarithm of the data
FREQUENCIES = 48
MOST_FITTED = 100_000  # rows of a longer log


@dataclass(frozen=True, eq=False, kw_only=True)
class Learner:
    """What does not depend on the data."""

    coordinates: Coordinates
    space: Box
    half_ranges: Array
    """Of the actions."""
    is_robust: bool
    """Whether a row can get a noise of its own."""
    chooses_history: bool = False
    frequencies: int = FREQUENCIES
    solver: Callable[[GP], Any] | None = None
    """For a fitted RBF kernel, in place of the learned model's own kernel and solver."""
    given: Any = None
    """A posterior that needs no fit."""

    @property
    def kind(self) -> str:
        """All that decides whether a stored fit still applies."""
        given = self.coordinates
        parts: tuple[Any, ...] = (
            "auto" if self.chooses_history else given.lags.length,
            bool(given.physics),
            bool(self.solver),
        )
        parts += (list(given.disturbances),) * bool(given.disturbances)
        return f"{list(given.angles)} {list(given.setpoints)} {parts}" * (self.given is None)

    def fit(self, log: Log) -> Fit:
        coordinates, credible = self._credible(log)
        selection = Selection(coordinates, credible, self.chooses_history)
        fit = selection.fitted(coordinates.lags[2:], only_rbf=True).fit if self.solver else selection.best()
        if not (self.solver or coordinates.is_reward):
            fit = replace(fit, time_scales=time_scales(self.model(fit, log), credible, self.half_ranges))
        return replace(fit, rows=len(log.inputs), kind=self.kind)

    def model(self, fit: Fit | None, log: Log) -> Any:
        """With no fit and nothing given, there are too few rows for one, and the scales are taken to be 1."""
        if self.given is not None:
            return _conditioned(Transformed(self.given, self.coordinates.suited_to(*log, self.space)), log, 0)
        coordinates, log = self._credible(log)
        if fit and self.solver:
            inner = PerOutput.under(fit, self.solver, is_reward=coordinates.is_reward)
            return _conditioned(Transformed(inner, coordinates), log, 0)
        fit = fit or Fit.uninformed(coordinates)
        coordinates = coordinates.with_history(fit.history)
        rows, x = coordinates.lags.windows(*log)
        return FittedModel.of(
            fit, coordinates, x, log.targets[rows], frequencies=self.frequencies, is_robust=self.is_robust
        )

    def _credible(self, log: Log) -> tuple[Coordinates, Log]:
        coordinates, log = self.coordinates.suited_to(*log, self.space), log.sampled(MOST_FITTED)
        if not (self.is_robust and len(log.inputs)):
            return coordinates, log
        present = coordinates.with_history((0, 0))
        rows = noise.are_credible(present.inputs(log.inputs), present.outputs(*log), log.depths)
        rows |= ~present.is_free(log.targets)
        kept = Log(log.inputs[rows], log.targets[rows])
        return coordinates, kept if (kept.depths >= coordinates.lags.length).any() else log


@dataclass(frozen=True, eq=False)
class LearnedPosterior(Posterior):
    """It is conditioned on rows (observation, action) in their order. Its functions take the state with its history.

    Which rows a fit is made from depends on the batches alone. Nothing is computed until it is asked for.
    """

    learner: Learner
    log: Log
    ends: tuple[int, ...] = (0,)
    """The number of rows at the last fit, and after each batch since."""
    resumed: Fit | None = None
    _done: dict[str, Any] = field(default_factory=dict)
    """The fit, and the model after the first `batches` of those."""

    @classmethod
    def empty(cls, learner: Learner, resumed: Fit | None = None) -> "LearnedPosterior":
        coordinates, lags = learner.coordinates, learner.coordinates.lags
        if resumed := resumed if resumed and resumed.kind == learner.kind else None:
            resumed.require_sizes(coordinates)
        sizes = len(lags.present), 1 if coordinates.is_reward else lags.observation_dim
        return cls(learner, Log(np.zeros((0, sizes[0])), np.zeros((0, sizes[1]))), resumed=resumed)

    def conditioned(self, inputs: Array, targets: Array) -> "LearnedPosterior":
        if inputs.shape[1] != self.log.inputs.shape[1]:
            inputs, targets = inputs[:, self.lags.present], targets[:, : self.lags.observation_dim]
        log = Log(np.concatenate([self.log.inputs, inputs]), np.concatenate([self.log.targets, targets]))
        count, resumed = len(log.inputs), self.resumed
        if resumed and count <= resumed.rows:
            return replace(self, log=log, ends=(count,), _done={"fit": resumed})
        is_due = count >= REFIT_GROWTH * self.ends[0] or self._is_novel(inputs, targets)
        if is_due and not (resumed and count <= resumed.kept_until) and self._has_enough(log):
            return replace(self, log=log, ends=(count,), _done={})
        return replace(self, log=log, ends=(*self.ends, count), _done=dict(self._done))

    def updated(self, x: Array, targets: Array) -> "LearnedPosterior":
        """After steps of the present episode, with no new fit. They are not kept among the rows."""
        model = self.model.conditioned(x, targets)
        return replace(self, _done=self._done | {"model": model})

    @property
    def has_prior(self) -> bool:
        return self.learner.given is not None or self.ends[0] > 0

    @property
    def fit(self) -> Fit | None:
        if "fit" not in self._done and self.learner.given is None and self.has_prior:
            with threadpool_limits(1):  # threads only slow such small matrices down
                self._done["fit"] = self.learner.fit(self._first(self.ends[0]))
        return self._done.get("fit")

    @property
    def model(self) -> Any:
        done, ends = self._done, self.ends
        if "model" not in done:
            fit = self.fit
            with threadpool_limits(1):
                done.update(model=self.learner.model(fit, self._first(ends[0])), batches=1)
        for batch in range(done["batches"], len(ends)):
            done.update(model=_conditioned(done["model"], self._first(ends[batch]), ends[batch - 1]), batches=batch + 1)
        return done["model"]

    @property
    def coordinates(self) -> Coordinates:
        return self.model.coordinates

    @property
    def lags(self) -> Lags:
        return self.coordinates.lags if self.learner.chooses_history else self.learner.coordinates.lags

    @property
    def delegate(self) -> Any:
        """The object whose methods say what this posterior can do."""
        return self if self.learner.given is None else self.learner.given

    @property
    def inputs(self) -> Array:
        """With a history only if that was given, so that the columns do not depend on the data."""
        return self.learner.coordinates.lags.windows(*self.log)[1].copy()

    @property
    def targets(self) -> Array:
        lags = self.learner.coordinates.lags
        rows, x = lags.windows(*self.log)
        return lags.next_states(x, self.log.targets[rows]) if lags.length else self.log.targets.copy()

    @property
    def noise_std(self) -> Array | None:
        return self.model.noise_std

    @property
    def information_gain(self) -> float:
        return self.model.information_gain

    def draw(self, rng: np.random.Generator) -> Function:
        return self.model.draw(rng)

    def mean_function(self) -> Function:
        return self.model.mean_function()

    def std_function(self) -> Function:
        return self.model.std_function()

    def mean(self, x: Any) -> Array:
        return self.lags.either(super().mean, x)

    def std(self, x: Any) -> Array:
        return self.lags.either(super().std, x)

    def predictive_std(self, x: Any) -> Array:
        return self.lags.either(super().predictive_std, x)

    def _first(self, count: int) -> Log:
        return Log(self.log.inputs[:count], self.log.targets[:count])

    def _has_enough(self, log: Log) -> bool:
        coordinates = self.learner.coordinates
        if self.learner.given is not None or (coordinates.is_reward and not self.learner.solver):
            return len(log.inputs) > 0
        return len(coordinates.lags.windows(*log)[0]) >= 2 * len(coordinates.recipes) + 2

    def _is_novel(self, inputs: Array, targets: Array) -> bool:
        """Whether an output lies well outside the range of those that were fitted, as a first reward does; or
        an action has moved for the first time.
        """
        coordinates = self.learner.coordinates.with_history((0, 0))
        old, new = coordinates.outputs(*self._first(self.ends[0])), coordinates.outputs(inputs, targets)
        actions = [each[:, coordinates.lags.observation_dim :] for each in (self.log.inputs[: self.ends[0]], inputs)]
        has_moved = ((np.ptp(actions[0], axis=0) == 0) & (actions[1] != actions[0][0])).any()
        return bool(has_moved or (np.abs(2 * new - old.min(0) - old.max(0)) > 2 * np.ptp(old, axis=0)).any())


def _conditioned(model: Any, log: Log, first: int) -> Any:
    """On the rows from `first` on. Those just before lend their history."""
    lags = model.coordinates.lags
    start = max(0, first - lags.length)
    rows, x = lags.windows(log.inputs[start:], log.targets[start:])
    return model.conditioned(x, log.targets[start + rows])
