"""Any other posterior on the NARX model's regressors: a user's, or one of our GP solvers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from gp_control.data.log import Log
from gp_control.model import compiled
from gp_control.model.candidates import Candidates
from gp_control.model.dynamics import Dynamics, FromRows
from gp_control.model.fit import Fit
from gp_control.model.interpolation import interpolated
from gp_control.model.posterior import Learner, NarxLearner, Regressed, conditioned_on
from gp_control.model.regressors import Regressors
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Function, as_function
from gp_mdp_envs.functions.prior import Prior
from psrl_agent.models.bridge import to_numpy
from psrl_agent.models.draws.combined import Stacked
from psrl_agent.models.gp.base import GP
from psrl_agent.models.posterior import METHODS, GPPosterior, Posterior, conditioned, noise_stds_of
from psrl_agent.models.structure.fitted import FREQUENCIES


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenLearner(Learner):
    """A posterior that needs no fit."""

    posterior: Posterior
    methods: Collection[str]
    needs_fit = False

    @property
    def kind(self) -> str:
        return ""

    def fit(self, log: Log) -> Fit:
        raise TypeError("a given posterior has no fit")

    def model(self, fit: Fit | None, log: Log) -> Regressed:
        log = interpolated(log, self.regressors).whole()
        regressors = self.regressors.suited_to(log.inputs, log.targets, self.space)
        return conditioned_on(OnRegressors(self.posterior, self.methods, regressors), log)

    def has_enough(self, log: Log) -> bool:
        return len(log) > 0


@dataclass(frozen=True, eq=False, kw_only=True)
class SolverLearner(NarxLearner):
    """A fitted RBF kernel and one of our GP solvers, in place of the NARX model's own kernel and regression."""

    solver: Callable[[GP], GPPosterior]

    @property
    def kind(self) -> str:
        return self._kind(has_own_solver=True)

    def fit(self, log: Log) -> Fit:
        regressors, credible = self.credible(log)
        return Candidates(regressors, credible).nonlinear(regressors.lags[2:], only_rbf=True)

    def model(self, fit: Fit | None, log: Log) -> Regressed:
        if fit is None:
            return super().model(fit, log)
        regressors, credible = self.credible(log)
        inner = PerOutput.under(fit, self.solver, is_reward=regressors.is_reward)
        return conditioned_on(OnRegressors(inner, METHODS, regressors), credible)

    def has_enough(self, log: Log) -> bool:
        return Learner.has_enough(self, log)


@dataclass(frozen=True, eq=False)
class PerOutput(Posterior):
    """A GP for each output, around a mean."""

    parts: tuple[GPPosterior, ...]
    baseline: Affine

    @classmethod
    def under(cls, fit: Fit, solver: Callable[[GP], GPPosterior], *, is_reward: bool) -> "PerOutput":
        (_, scales, offsets, sizes), kernel = fit.units, fit.kernel
        lengthscales, parts = tuple((kernel.lengthscales * scales).tolist()), []
        for signal, noise in zip((kernel.signals * sizes).tolist(), (kernel.noises * sizes).tolist(), strict=True):
            prior = Prior("rbf", lengthscales, signal, noise_std=noise)
            parts.append(solver(GP(prior, noise, len(scales), 1, frequencies=FREQUENCIES, is_fitted=True)))
        shape = len(scales), len(sizes)
        return cls(tuple(parts), Affine(np.zeros(shape) if is_reward else np.eye(*shape), offsets))

    def conditioned(self, inputs: Array, targets: Array) -> "PerOutput":
        columns = (targets - self.baseline(inputs)).T[..., None]
        parts = (part.conditioned(inputs, column) for part, column in zip(self.parts, columns, strict=True))
        return replace(self, parts=tuple(parts))

    @property
    def noise_std(self) -> Array:
        return np.array([part.noise_std for part in self.parts])

    @property
    def information_gain(self) -> float:
        return float(np.mean([part.information_gain for part in self.parts]))

    def draw(self, rng: np.random.Generator) -> Function:
        return Stacked([part.draw(rng) for part in self.parts], self.baseline)

    def mean_function(self) -> Function:
        return Stacked([part.mean_function() for part in self.parts], self.baseline)

    def std_function(self) -> Function:
        return Stacked([part.std_function() for part in self.parts], Affine(0 * self.baseline.matrix))


@dataclass(frozen=True, eq=False)
class OnRegressors:
    """`inner` sees the regressors, and predicts their first few one step later."""

    inner: Posterior
    methods: Collection[str]
    regressors: Regressors
    sensor_share = 0.0

    def conditioned(self, x: Array, targets: Array) -> "OnRegressors":
        regressors, is_free = self.regressors, self.regressors.is_free(targets)
        if not is_free.any():
            return self
        u, y = regressors.inputs(x[is_free]), targets[is_free]
        if not regressors.is_plain:
            y = regressors.outputs(x[is_free], y) + u[:, : len(regressors.modelled)]
        return replace(self, inner=conditioned(self.inner, u, y))

    @property
    def has_mean(self) -> bool:
        return "mean_function" in self.methods

    @property
    def has_std(self) -> bool:
        return "std_function" in self.methods

    @property
    def noise_std(self) -> Array | None:
        given = noise_stds_of(self.inner, len(self.regressors.modelled))
        return None if given is None else self._in_state(given[None])[0]

    @property
    def information_gain(self) -> float:
        return self.inner.information_gain  # type: ignore[attr-defined]  # a user's model may have one too

    def sample(self, rng: np.random.Generator) -> Dynamics:
        return self._of_states(self.inner.draw(rng))

    def mean(self) -> Dynamics:
        return self._of_states(self.inner.mean_function())

    def std(self) -> Dynamics:
        inner = self._checked(self.inner.std_function())
        if self.regressors.is_plain:
            return to_numpy(inner)
        return self._of_rows(lambda x: self._in_state(inner(self.regressors.inputs(x))))

    def _of_states(self, function: Function) -> Dynamics:
        inner, regressors = self._checked(function), self.regressors
        if regressors.is_plain:  # so a grid can take the function's shortcuts
            return to_numpy(Stacked([inner], Affine(np.zeros((inner.input_dim, inner.output_dim))), regressors.box))

        def next_states(x: Array) -> Array:
            u, out = regressors.inputs(x), np.empty((1, len(x), regressors.output_dim))
            outputs = inner(u) - u[:, : inner.output_dim] + regressors.expected(x)[:, regressors.modelled]
            compiled.assemble(*map(np.ascontiguousarray, (x[None], outputs[None])), out, *regressors.tables[1:])
            return out[0]

        return self._of_rows(next_states)

    def _checked(self, function: Function) -> Function:
        return as_function(function, input_dim=len(self.regressors.table), output_dim=len(self.regressors.modelled))

    def _of_rows(self, function: Callable[[Array], Array]) -> Dynamics:
        return FromRows(function, input_dim=self.regressors.input_dim, output_dim=self.regressors.output_dim)

    def _in_state(self, stds: Array) -> Array:
        return np.asarray(stds @ np.eye(self.regressors.output_dim)[self.regressors.modelled])
