"""The posterior where no prior is told. It searches for each output's GP again whenever the data have grown."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gp_control.model.posterior import REFIT_GROWTH
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.prior import Prior
from psrl_agent.models.gp.base import GP
from psrl_agent.models.posterior import GPPosterior
from psrl_agent.models.structure.evidence import Hypothesis
from psrl_agent.models.structure.mixture import Component, MixturePosterior
from psrl_agent.models.structure.search import FITTED_ROWS, hypotheses, probabilities

FEWEST_ROWS, ROWS_PER_INPUT = 8, 8
LATER_GROWTH = 1.5  # between searches, once they see only some of the rows
FREQUENCIES = 128  # in each output's draw, since no two outputs can share them
LEAST_NOISE = 0.01  # of a signal that has been widened. With less, float32 would not do for the weights


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedPosterior(GPPosterior):
    """Which rows a search is made from depends on the batches alone. Nothing is computed until it is asked for."""

    solver: Callable[[GP], GPPosterior]
    x: Array
    y: Array
    states: int
    """The outputs that are the next values of x's first columns. A reward has none."""
    least_signal_std: float = 0.0
    """What the spread far from the data is at least, however little they vary."""
    ends: tuple[int, ...] = (0,)
    """The number of rows at the last search, and after each batch since."""
    _last: list[MixturePosterior] = field(default_factory=list)
    """The latest that has been worked out since that search, if any has."""

    @property
    def has_prior(self) -> bool:
        return self.ends[0] > 0

    @property
    def inputs(self) -> Array:
        return self.x.copy()

    @property
    def targets(self) -> Array:
        return self.y.copy()

    @property
    def noise_std(self) -> Array:
        return self.mixture.noise_std

    @property
    def information_gain(self) -> float:
        return self.mixture.information_gain if self.has_prior else 0.0

    @functools.cached_property
    def mixture(self) -> MixturePosterior:
        if not self.has_prior:
            raise ValueError(f"the model is fitted from {FEWEST_ROWS} transitions, and has {len(self.x)}; play first")
        mixture = self._last[0] if self._last else self._empty()
        for end in self.ends:
            if end > len(mixture.x):
                mixture = mixture.conditioned(self.x[len(mixture.x) : end], self.y[len(mixture.x) : end])
        self._last[:] = [mixture]
        return mixture

    def conditioned(self, inputs: Array, targets: Array) -> "FittedPosterior":
        x, y = np.r_[self.x, inputs], np.r_[self.y, targets]
        growth = REFIT_GROWTH if self.ends[0] < FITTED_ROWS else LATER_GROWTH
        if len(x) >= max(FEWEST_ROWS, growth * self.ends[0]) or self._is_novel(targets):
            return replace(self, x=x, y=y, ends=(len(x),), _last=[])
        return replace(self, x=x, y=y, ends=(*self.ends, len(x)), _last=[*self._last])

    def updated(self, inputs: Array, targets: Array) -> GPPosterior:
        return self.mixture.updated(inputs, targets)

    def on(self, inputs: Array, targets: Array) -> MixturePosterior:
        """On other rows alone, with the same hypotheses."""
        return self._empty().conditioned(inputs, targets)

    def draw(self, rng: np.random.Generator) -> Function:
        return self.mixture.draw(rng)

    def mean_function(self) -> Function:
        return self.mixture.mean_function()

    def std_function(self) -> Function:
        return self.mixture.std_function()

    def _is_novel(self, targets: Array) -> bool:
        """Whether they lie well outside those that were fitted, as a first large reward does."""
        fitted = self.y[: self.ends[0]]
        return self.has_prior and bool((np.abs(targets - fitted.mean(0)) > 2 * np.ptp(fitted, axis=0)).any())

    @functools.cached_property
    def _hypotheses(self) -> list[list[Hypothesis]]:
        return hypotheses(self.x[: self.ends[0]], self.y[: self.ends[0]], states=self.states)

    def _empty(self) -> MixturePosterior:
        groups = [
            [self._component(output, *each) for each in zip(found, probabilities(found).tolist(), strict=True)]
            for output, found in enumerate(self._hypotheses)
        ]
        return MixturePosterior(groups=groups, x=self.x[:0], y=self.y[:0])

    def _component(self, output: int, hypothesis: Hypothesis, probability: float) -> Component:
        inputs, adds_to_state, family = hypothesis.form
        signal, noise = hypothesis.signal_std, hypothesis.noise_std
        if self.least_signal_std:
            signal = max(signal, self.least_signal_std)
            noise = max(noise, LEAST_NOISE * signal)
        prior = Prior(family, hypothesis.lengthscales, signal, noise_std=noise)
        return Component(
            earlier=self.solver(GP(prior, noise, len(inputs), 1, frequencies=FREQUENCIES, is_fitted=True)),
            inputs=inputs,
            outputs=(output,),
            matrix=np.eye(self.x.shape[1], 1, -output) * adds_to_state,
            offset=hypothesis.offset,
            probability=probability,
            lengthscales=hypothesis.lengthscales,
            smoothness=prior.smoothness(len(inputs)),
            is_tentative=self.ends[0] < ROWS_PER_INPUT * len(inputs),
        )


def mixture_of(posterior: object) -> MixturePosterior | None:
    """The one that it is, or has found."""
    if isinstance(posterior, FittedPosterior) and posterior.has_prior:
        return posterior.mixture
    return posterior if isinstance(posterior, MixturePosterior) else None
