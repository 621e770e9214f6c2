"""Choosing a model by what it is for: its error many steps ahead, on rows that it has not seen."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.data.rows import spread, subset, thinned
from gp_control.model import modes
from gp_control.model.fit import MOST_ROWS, Fit
from gp_control.model.kernel import fitted_kernel, linear_kernel
from gp_control.model.modes import Boundary
from gp_control.model.regressors import Regressors
from gp_control.model.validation import Folds
from gp_control.plant import LARGEST_STATE
from gp_control.seeding import Stream, generator

FITTED_ROWS = 240  # that a nonlinear kernel is fitted to
LONG_LOG = 5000  # rows, which can settle a longer history and a closer fit
OBSERVATION_LAGS, ACTION_LAGS = (0, 1, 2, 3, 5, 8, 12), (1, 2, 3, 5, 8, 12, 17, 24, 32)
MOST_NONLINEAR_INPUTS = 18
LEAST_NOISE, LEAST_NOISE_OF_STEPS = 0.003, 0.25  # in standard deviations of the output
NEGLIGIBLE = 0.01  # an error, in standard deviations of the observation
HIDDEN_STATE = 0.65  # of the error one step ahead. Filtering a sensor's noise leaves 1 / √2 of it at best
WHOLE_STATE = 0.03  # that error, as a share of the usual change
HISTORY_COST, COMPLEXITY_COST = 0.2, 0.05  # what a model must gain in the logarithm of its error
MIRROR_GAIN = 5.0  # in log evidence, for a symmetry to be believed, and for one output to refute it
NONLINEAR_HISTORIES = (2, 2), (5, 5), (8, 8), (3, 12)  # beside the best linear model's
ISOTROPIC_SIGNALS = 1, 3  # times the linear model's noise


class Candidate(NamedTuple):
    fit: Fit
    gain: float
    """A nonlinear kernel's log evidence over a linear kernel's, per row and output."""
    errors: Array = np.zeros((0, 0))
    """[steps, outputs]: held out, in standard deviations of the observations."""
    drift: float = 0.0
    """The same for long runs. Above 1 they are worse than a constant."""


@dataclass(frozen=True, eq=False)
class Selection:
    regressors: Regressors
    log: Log
    chooses_history: bool

    def best(self) -> Fit:
        stops = modes.suspected(*self._windows(self._histories[0]))
        if self.regressors.is_reward:
            return self.fitted((0, 0), stops).fit
        return min((self._best_with(each) for each in sorted({(), stops})), key=self._loss).fit

    def _best_with(self, stops: tuple[Boundary, ...]) -> Candidate:
        nonlinear_fits = [self._simplest[1] if not stops else self._scored(self.fitted(self._histories[0], stops))]
        # A model that predicts nearly all of each change has the whole state.
        shares = nonlinear_fits[0].errors[0] * self._spreads / nonlinear_fits[0].fit.units[3]
        histories = self._histories if (shares > WHOLE_STATE).any() else self._histories[:1]
        linear_fits = sorted((self._scored(self.fitted(each, stops, rows=0)) for each in histories), key=self._loss)
        # Nonlinear kernels are slow to fit, so they get a history only if that explains much of their error.
        small = [
            each for each in linear_fits if each.fit.history[1] and len(each.fit.units[0]) <= MOST_NONLINEAR_INPUTS
        ]
        small = [*small[:1], *(each for each in small[1:] if each.fit.history in NONLINEAR_HISTORIES)]
        if any(_reveals_state(each, nonlinear_fits[0]) for each in small):
            nonlinear_fits += [self._scored(self.fitted(each.fit.history, stops)) for each in small[:3]]
        if linear_fits[0].fit.history[1] and _errors_add_up(linear_fits[0]):
            nonlinear_fits += [self._isotropic(each, signal) for each in small for signal in ISOTROPIC_SIGNALS]
        nonlinear_fit = min(nonlinear_fits, key=self._loss)
        if (
            len(self.log) > LONG_LOG
            and nonlinear_fit.fit.history[1]
            and self._loss(nonlinear_fit) < self._loss(linear_fits[0])
        ):
            tried = {nonlinear_fit.fit.history, (12, 12)} & set(self._histories)
            nonlinear_fits = [self._scored(self.fitted(each, stops, rows=2 * FITTED_ROWS)) for each in sorted(tried)]
            nonlinear_fit = min(nonlinear_fit, *nonlinear_fits, key=self._loss)
        return min(linear_fits[0], self._mirrored(nonlinear_fit), key=self._loss)

    def _loss(self, candidate: Candidate) -> float:
        """The mean logarithm of the errors over steps and outputs, plus the costs of being elaborate."""
        fit, weights = candidate.fit, np.arange(1, len(candidate.errors) + 1) ** -0.5
        loss = weights @ np.log(candidate.errors + NEGLIGIBLE).mean(1) / weights.sum()
        loss += math.log(max(1, candidate.drift))
        inputs, is_nonlinear = len(fit.units[0]), fit.kernel.is_nonlinear
        if fit.history != self._histories[0] and not _reveals_state(candidate, *self._simplest):
            loss += HISTORY_COST if candidate.errors[-1].mean() < 0.5 else math.inf
        # The kernel has seen the held-out rows, which flatters it by about its parameters per row.
        loss += (1 + is_nonlinear) * inputs / fit.rows
        loss += COMPLEXITY_COST * (is_nonlinear + bool(fit.boundaries) + math.log(inputs))
        # Few held-out rows tell little, so within their standard error the evidence for nonlinearity decides.
        gain = candidate.gain * (fit.history == self._histories[0])
        return float(loss - np.clip(3 * gain, 0, 3 / math.sqrt(fit.rows) + inputs / fit.rows + COMPLEXITY_COST))

    def fitted(
        self,
        history: tuple[int, int],
        stops: tuple[Boundary, ...] = (),
        *,
        rows: int = FITTED_ROWS,
        is_mirrored: bool = False,
        only_rbf: bool = False,
    ) -> Candidate:
        """A nonlinear kernel from so many rows, or with none a linear one from all."""
        regressors, x, targets = self._windows(history)
        smooth = regressors.is_free(targets) & (modes.active_modes(stops, x, targets[:, regressors.modelled]) == -1)
        kept = thinned(np.flatnonzero(smooth if smooth.any() else ~smooth), MOST_ROWS)
        u, y = regressors.inputs(x[kept]), regressors.outputs(x[kept], targets[kept])
        wide = (np.r_[u, u * regressors.mirror], np.r_[y, -y]) if is_mirrored else (u, y)
        scales = np.maximum(spread(wide[0], 1.0), regressors.least_scales), spread(wide[1], 1e-6)
        units = wide[0].mean(0), scales[0], wide[1].mean(0), scales[1]
        # Fitted exactly, a reward's steps would be put down to whichever inputs happen to tell the rows apart.
        least_noise = LEAST_NOISE_OF_STEPS if regressors.is_reward and is_sparse(y) else LEAST_NOISE
        u, y = (u - units[0]) / units[1], (y - units[2]) / units[3] * (np.ptp(wide[1], axis=0) > 0)
        if rows:  # spread over the outputs too, so that rare ones are among them
            chosen = subset(np.c_[u, y], rows, generator(0, Stream.FIT, len(u)))
            u, y = u[chosen], y[chosen]
        kernel, gain = linear_kernel(u, y, least_noise=least_noise), 0.0
        if rows:
            mirror, linear = regressors.mirror if is_mirrored else None, kernel.log_evidence(u, y)[0].sum()
            kernel, height = fitted_kernel(u, y, least_noise=least_noise, mirror=mirror, only_rbf=only_rbf)
            gain = (height - linear) / y.size
        fit = Fit(
            rows=len(self.log),
            history=history,
            units=units,
            kernel=kernel,
            is_mirrored=is_mirrored,
            boundaries=stops,
        )
        return Candidate(fit, gain)

    def _isotropic(self, linear_fit: Candidate, signal: float) -> Candidate:
        """With a nonlinear part that is not fitted. The evidence takes rows for independent, and so on a noisy record
        it finds detail that free runs do not bear out.
        """
        kernel = linear_fit.fit.kernel
        lengthscales = np.full(len(kernel.gains), math.sqrt(len(kernel.gains)))
        kernel = kernel._replace(lengthscales=lengthscales, gains=1 / lengthscales, signals=signal * kernel.noises)
        return self._scored(linear_fit._replace(fit=replace(linear_fit.fit, kernel=kernel)))

    def _mirrored(self, plain: Candidate) -> Candidate:
        """With the symmetry, if the evidence is for it. Data far from their image cannot test it."""
        regressors, x, targets = self._windows(plain.fit.history)
        centre, scale, *_ = plain.fit.units
        if not plain.gain or (np.abs(centre) > 3 * scale)[regressors.mirror < 0].any():
            return plain
        other = self.fitted(plain.fit.history, plain.fit.boundaries, is_mirrored=True)

        def evidences(fit: Fit) -> Array:
            u, y, active_modes = fit.standardised(regressors, x, targets)
            rows = thinned(np.flatnonzero(active_modes == -1), FITTED_ROWS)
            mirror = regressors.mirror if fit.is_mirrored else None
            return fit.kernel.log_evidence(u[rows], y[rows], mirror)[0] - len(rows) * np.log(fit.units[3])

        # What most outputs gain can hide one that keeps its sign, and whose images would all be wrong.
        gains = evidences(other.fit) - evidences(plain.fit)
        if gains.sum() < MIRROR_GAIN or gains.min() < -MIRROR_GAIN:
            return plain
        other = self._scored(other)
        return other if self._loss(other) < self._loss(plain) + 3 / math.sqrt(plain.fit.rows) else plain

    def _scored(self, candidate: Candidate) -> Candidate:
        errors, squares, drifts = self._folds.score(candidate.fit, self.regressors.with_history(candidate.fit.history))
        drift = float(np.mean(drifts / self._spreads))
        return Candidate(replace(candidate.fit, errors=squares), candidate.gain, errors / self._spreads, drift)

    def _windows(self, history: tuple[int, int]) -> tuple[Regressors, Array, Array]:
        regressors = self.regressors.with_history(history)
        rows, x = regressors.lags.windows(self.log)
        return regressors, x, self.log.targets[rows]

    @functools.cached_property
    def _histories(self) -> list[tuple[int, int]]:
        """The shortest first. Dead time needs more earlier actions than observations."""
        positions, found = self.log.positions, [self.regressors.lags[2:]]
        for history in ((n, m) for n in OBSERVATION_LAGS for m in ACTION_LAGS if m >= n and self.chooses_history):
            regressors, rows = self.regressors.with_history(history), (positions >= history[1]).sum()
            has_rows = rows >= max(2 / 3 * len(positions), 3 * len(regressors.table))
            if has_rows and regressors.output_dim <= LARGEST_STATE:
                found.append(history)
        return found

    @functools.cached_property
    def _folds(self) -> Folds:
        return Folds(self.log, max(actions for _, actions in self._histories))

    @functools.cached_property
    def _simplest(self) -> list[Candidate]:
        """Linear and nonlinear, with the shortest history."""
        return [self._scored(self.fitted(self._histories[0], rows=rows)) for rows in (0, FITTED_ROWS)]

    @functools.cached_property
    def _spreads(self) -> Array:
        return spread(self.log.targets, 1.0)[self.regressors.modelled]


def is_sparse(rewards: Array) -> bool:
    """Whether most are exactly the least or exactly the most."""
    return bool(len(rewards) and np.isin(rewards, [rewards.min(), rewards.max()]).mean() > 0.5)


def _reveals_state(longer: Candidate, *shorter: Candidate) -> bool:
    return bool((longer.errors[0] < HIDDEN_STATE * np.min([each.errors[0] for each in shorter], 0)).any())


def _errors_add_up(candidate: Candidate) -> bool:
    """Errors that stay small, or that a few steps make as large as the signal, leave nothing to gain."""
    errors = candidate.errors.mean(1)
    return bool(len(errors) > 10 and errors[10] < 0.6 and errors[-1] > max(2 * NEGLIGIBLE, 1.5 * errors[0]))
