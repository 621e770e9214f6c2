"""A model on data that it has not seen: blocks of its own in turn, or a second log."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from gp_control.analysis.assumptions import assumptions_of
from gp_control.analysis.causes import Cause, likely_causes
from gp_control.analysis.simulation import REACH, simulate
from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.model.correlation import Correlations
from gp_control.model.dynamics import Posterior
from gp_control.model.interpolation import interpolated
from gp_control.model.plant_model import PlantModel
from gp_control.model.validation import FOLDS, fold_numbers, mean_of_known, run_errors
from gp_control.model.verdict import Verdict
from gp_control.plant import Names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_ROWS, MOST_ROWS = 10, 2000
LONGEST_RUN, MOST_SEGMENTS = 20_000, 100  # of the free run over a second log
MOST_PANELS = 12
LAGS = 25  # of the correlations
CHANCE = 3.1  # standard errors, which 25 correlations of noise all stay within 19 times in 20


class FreeRun(NamedTuple):
    """Over a second log. Each is [rows, coordinates], and a prediction is NaN while a segment's history is read."""

    observed: Array
    mean: Array
    std: Array
    misses: Array


@dataclass(frozen=True, repr=False, eq=False)
class Check:
    """What `check` returns. Print it for its `table` and `causes`. All is in the plant's units.

    Attributes:
        coordinates: Those that the model predicts. Each array has a column for each.
        changes: [rows, coordinates], what each step did.
        misses: [steps, rows, coordinates], observed less predicted after one step and more. NaN past a break.
        stds: [rows, coordinates], of a prediction one step ahead, with the noise. NaN if the model gives none.
        causes: Changes to the plant's description that were tried and found to help; and any reasons of the verdict.
        free_run: Over a second log, the `observed` values, the run's `mean` and its `std`; otherwise None.
        autocorrelation: Of each output's residuals one step ahead, by the lag.
        cross_correlation: Of those with what was new in each input so many steps before, by (output, input).
        assumptions: The model's order, and any symmetry, modes and bounds that it has taken from the data.
    """

    coordinates: list[int]
    changes: Array
    misses: Array
    stds: Array
    causes: list[str]
    free_run: FreeRun | None
    autocorrelation: pd.DataFrame
    cross_correlation: pd.DataFrame
    assumptions: list[str]
    _names: Names

    @property
    def errors(self) -> Array:
        """[steps, coordinates], the root mean squares of `misses`."""
        return np.sqrt(mean_of_known(np.square(self.misses), 1))

    @property
    def table(self) -> pd.DataFrame:
        """For each coordinate, root mean squares of the `change` in a step, and of the errors `one_step` and
        `many_steps` ahead and over any `free_run`; and the `coverage` of ±2 standard deviations one step ahead.
        """
        covered = np.where(np.isnan(self.stds), np.nan, np.abs(self.misses[0]) <= 2 * self.stds)
        covered[np.isnan(self.misses[0])] = np.nan
        columns = {"change": np.sqrt(np.square(self.changes).mean(0)), "one_step": self.errors[0]}
        columns |= {"many_steps": self.errors[-1], "coverage": mean_of_known(covered, 0)}
        if self.free_run:
            columns["free_run"] = np.sqrt(np.nanmean(np.square(self.free_run.misses), 0))
        return pd.DataFrame(columns, _labels(self._names, self.coordinates))

    def __repr__(self) -> str:
        title = (
            f"Errors on {len(self.changes)} transitions that the model had not seen, 1 and {len(self.misses)} steps "
            "ahead, beside the usual change in a step. Coverage is of ±2 standard deviations, and should be near 0.95."
        )
        table = self.table.reset_index().to_string(index=False, float_format="{:.3g}".format)
        lines = [title, table, *self._correlations_in_words()]
        if self.assumptions:
            lines.append(f"It assumes {'; '.join(self.assumptions)}.")
        return "\n".join([*lines, *(f"Likely cause: {cause}." for cause in self.causes)])

    def _correlations_in_words(self) -> Iterator[str]:
        chance = CHANCE / np.sqrt(len(self.changes))
        yield f"The residuals' largest correlations, where chance gives up to {chance:.2f}:"
        for label, i in zip(self.autocorrelation, self.coordinates, strict=True):
            own, crossed = self.autocorrelation[label], self.cross_correlation[label].stack()
            lag, (later, name) = own.abs().idxmax(), crossed.index[crossed.abs().argmax()]
            yield (
                f"  {self._names.observations[i]}: {own[lag]:.2f} with themselves at lag {lag}, and "
                f"{crossed[later, name]:.2f} with {name} at lag {later}"
            )

    def figure(self) -> "Figure":
        """For the first coordinates: predicted against observed change, the error's growth, and any free run."""
        from matplotlib.figure import Figure  # slow to import

        shown, rows = self.coordinates[:MOST_PANELS], 2 + bool(self.free_run)
        figure = Figure(figsize=(0.5 + 3.5 * len(shown), 2.6 * rows), layout="constrained")
        for column, (fit, growth, *run) in enumerate(figure.subplots(rows, len(shown), squeeze=False).T):
            seen = self.changes[:, column]
            predicted, bars = seen - self.misses[0, :, column], 2 * np.nan_to_num(self.stds[:, column])
            fit.errorbar(seen, predicted, bars, fmt=".", markersize=3, elinewidth=0.5, ecolor="0.75")
            fit.axline((seen.mean(), seen.mean()), slope=1, color="black", linewidth=0.8)
            fit.set(xlabel="observed change", ylabel="predicted, ±2 std")
            fit.set_title(self._names.observations[shown[column]], parse_math=False)
            growth.plot(np.arange(1, len(self.misses) + 1), self.errors[:, column], "o-", markersize=3)
            growth.set(xlabel="steps ahead", ylabel="root mean square error", ylim=(0, None))
            for axes in run:
                observed, mean, std, _ = (each[:, column] for each in self.free_run or ())
                axes.plot(observed, color="black", linewidth=0.8, label="log")
                axes.plot(mean, label="free run, ±2 std")
                axes.fill_between(range(len(mean)), mean - 2 * std, mean + 2 * std, alpha=0.2, linewidth=0)
                axes.set_xlabel("step")
                axes.legend(frameon=False)
        return figure


def check(
    model: PlantModel,
    *,
    steps: int,
    second: Log | None,
    posterior_on: Callable[[Log], Posterior],
    verdict: Verdict | None,
    names: Names,
    units: Array,
    remedy: Callable[[Cause], str],
) -> Check:
    """`posterior_on` gives the posterior on some rows alone, with the kernel and the history as they were chosen.

    `units` has what one unit of each observed coordinate is in the signal's own.
    """
    if not model.posterior.has_mean:
        raise TypeError("check needs a posterior with mean_function()")
    count = model.data.dataset.size
    too_few = ValueError(f"check needs more transitions than the {count} so far; play another trial")
    if count < FEWEST_ROWS or not model.exists:
        raise too_few
    own = model.data.log[-MOST_ROWS:]
    log = own if second is None else interpolated(second, model.regressors).whole()
    steps = min(steps, LONGEST_RUN // 10, len(log) // FOLDS + 1 if second is None else len(log))

    parts, judged = [], []
    blocks = _folds(own, posterior_on) if second is None else [(np.arange(len(log)), model.posterior)]
    for rows, posterior in blocks:
        starts = rows[log.positions[rows] >= model.lags.length][-MOST_ROWS:]
        if len(starts):
            parts.append(_errors(model, posterior, log, starts, steps, last=rows[-1]))
            judged.append(starts)
    if not parts and second is not None:
        raise ValueError(f"the log has no {model.lags.length + 2} readings in a row, which the model's history needs")
    if not parts:
        raise too_few
    changes, residuals, stds = (np.concatenate(each, -2) for each in zip(*parts, strict=True))

    causes = [f"{cause.symptom(names.observations)}; {remedy(cause)}" for cause in likely_causes(model, own)]
    causes += [] if verdict is None else [reason.removesuffix(".") for reason in verdict.reasons]
    if not causes and (np.abs(residuals[0]) > 2 * stds).mean() > 0.2:
        unseen = "the held-out blocks are" if second is None else "the second log is"
        causes = [f"{unseen} unlike the rest, so more trials should help; or the dynamics are not smooth"]
    autocorrelation, cross_correlation = _correlations(model, log.where(np.concatenate(judged)), residuals[0], names)
    modelled = model.regressors.modelled
    return Check(
        coordinates=modelled.tolist(),
        changes=changes * units[modelled],
        misses=residuals[~np.isnan(residuals).all((1, 2))] * units[modelled],
        stds=stds * units[modelled],
        causes=causes,
        free_run=None if second is None else FreeRun(*(part * units[modelled] for part in _free_run(model, log))),
        autocorrelation=autocorrelation,
        cross_correlation=cross_correlation,
        assumptions=assumptions_of(model, names, units),
        _names=names,
    )


def _labels(names: Names, coordinates: list[int]) -> pd.Index:
    return pd.Index([names.observations[i] if names.are_given else i for i in coordinates], name="coordinate")


def _correlations(model: PlantModel, log: Log, residuals: Array, names: Names) -> tuple[pd.DataFrame, pd.DataFrame]:
    """With an input's innovations and not the input itself, so that feedback does not count."""
    correlations = Correlations(model.regressors, log)
    lags = pd.RangeIndex(max(2, min(LAGS, len(log) // 4)), name="lag")
    residuals = np.nan_to_num(residuals - mean_of_known(residuals, 0))
    innovations = correlations.input_innovations.T

    def correlation(later: Array, earlier: Array) -> Array:
        size = np.linalg.norm(later) * np.linalg.norm(earlier)
        return np.asarray(later @ correlations.delayed(earlier, len(lags)) / (size + 1e-300))

    labels = _labels(names, model.regressors.modelled.tolist())
    own = np.transpose([correlation(each, each) for each in residuals.T])
    crossed = np.transpose([correlation(each, other) for each in residuals.T for other in innovations])
    pairs = pd.MultiIndex.from_product([labels, names.actions], names=["coordinate", "input"])
    return pd.DataFrame(own, lags, labels)[1:], pd.DataFrame(crossed, lags, pairs)


def _folds(log: Log, posterior_on: Callable[[Log], Posterior]) -> Iterator[tuple[Array, Posterior]]:
    folds = fold_numbers(len(log))
    for fold in range(FOLDS):
        yield np.flatnonzero(folds == fold), posterior_on(log.where(folds != fold))


def _errors(
    model: PlantModel, posterior: Posterior, log: Log, starts: Array, steps: int, *, last: int
) -> tuple[Array, Array, Array]:
    """The changes, residuals and standard deviations of `Check`."""
    regressors, modelled = model.regressors, model.regressors.modelled
    rows, residuals = run_errors(posterior.mean(), regressors, log, starts[None], steps, reach=REACH)
    residuals = np.where((rows <= last)[..., None], residuals, np.nan)[:, 0]
    stds = np.full(residuals.shape[1:], np.nan)
    if posterior.has_std:
        x = regressors.lags.at(log, starts)
        stds = np.hypot(posterior.std()(x), model.noise_std)[:, modelled]
    return regressors.gap(log.targets[starts], log.observations[starts])[:, modelled], residuals, stds


def _free_run(model: PlantModel, log: Log) -> FreeRun:
    """It starts afresh in each segment, from as many readings as the history needs."""
    size, needed, positions = model.plant.observation_dim, model.lags.length + 1, log.positions[:LONGEST_RUN]
    segments = np.split(np.arange(len(positions)), np.flatnonzero(positions == 0))
    observed = log.targets[: len(positions)]
    mean, std = np.full((2, *observed.shape), np.nan)
    for rows in [rows for rows in segments if len(rows) >= needed][:MOST_SEGMENTS]:
        later = rows[needed - 1 :]
        preview = observed[later][:, model.plant.exogenous]
        mean[later], std[later] = simulate(model, log.inputs[rows[:needed], :size], log.inputs[rows, size:], preview)
    observed = np.where(log.measured[: len(positions)], observed, np.nan)
    residuals = model.regressors.gap(observed, mean)
    return FreeRun(*(each[:, model.regressors.modelled] for each in (observed, mean, std, residuals)))
