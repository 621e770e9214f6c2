"""The NARX model of `gp_control`, as the posterior that algorithms are given."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gp_control.data.log import Log
from gp_control.data.rows import chained
from gp_control.model.fit import Fit
from gp_control.model.posterior import NarxPosterior
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from psrl_agent.models.bridge import to_torch
from psrl_agent.models.posterior import Posterior


@dataclass(frozen=True, eq=False)
class LearnedPosterior(Posterior):
    """It is conditioned on rows (observation, action) in their order. Its functions take the state with its history."""

    narx: NarxPosterior

    def conditioned(self, inputs: Array, targets: Array) -> "LearnedPosterior":
        if inputs.shape[1] != self.narx.log.inputs.shape[1]:
            lags = self.narx.lags
            inputs, targets = inputs[:, lags.present], targets[:, : lags.observation_dim]
        batch, known = Log.unordered(inputs, targets), self.narx.log
        if not self.narx.learner.regressors.is_reward:
            both = known[-1:] + batch
            batch = replace(batch, follows=chained(both.observations, both.targets)[len(both) - len(batch) :])
        return self.extended(batch)

    def extended(self, batch: Log) -> "LearnedPosterior":
        """The same for rows whose segments are known."""
        return LearnedPosterior(self.narx.conditioned(batch))

    def updated(self, x: Array, targets: Array) -> "LearnedPosterior":
        """After steps of the present episode, with no new fit. They are not kept among the rows."""
        return LearnedPosterior(self.narx.updated(x, targets))

    def draw(self, rng: np.random.Generator) -> Function:
        return to_torch(self.narx.model.sample(rng), self.narx.lags)

    def mean_function(self) -> Function:
        return to_torch(self.narx.model.mean(), self.narx.lags)

    def std_function(self) -> Function:
        return to_torch(self.narx.model.std(), self.narx.lags)

    def predictive_std(self, x: ArrayLike) -> Array:
        if self.noise_std is None:
            return super().predictive_std(x)
        std = self.std(x)
        return np.hypot(std, self.noise_std[: std.shape[-1]])

    @property
    def has_prior(self) -> bool:
        return self.narx.has_model

    @property
    def fit(self) -> Fit | None:
        return self.narx.fit

    @property
    def inputs(self) -> Array:
        """With a history only if that was given, so that the columns do not depend on the data."""
        return self.narx.learner.regressors.lags.windows(self.narx.log)[1].copy()

    @property
    def targets(self) -> Array:
        lags, log = self.narx.learner.regressors.lags, self.narx.log
        rows, x = lags.windows(log)
        return lags.next_states(x, log.targets[rows]) if lags.length else log.targets.copy()

    @property
    def noise_std(self) -> Array | None:
        return self.narx.model.noise_std

    @property
    def information_gain(self) -> float:
        return self.narx.model.information_gain
