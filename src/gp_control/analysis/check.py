"""A model on data that it has not seen: blocks of its own in turn, or a second log."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from gp_control.analysis.causes import Cause, likely_causes
from gp_control.analysis.simulation import REACH, simulate
from gp_control.checks import Array
from gp_control.data.dataset import Transitions
from gp_control.data.log import Log
from gp_control.data.rows import thinned
from gp_control.model.dynamics import Posterior
from gp_control.model.plant_model import PlantModel
from gp_control.model.validation import FOLDS, fold_numbers, run_errors
from gp_control.plant import Names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_ROWS, MOST_ROWS = 10, 2000
LONGEST_RUN, MOST_SEGMENTS = 20_000, 100  # of the free run over a second log
MOST_PANELS = 12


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
        causes: Changes to the plant's description that were tried and found to help.
        free_run: Over a second log, the `observed` values, the run's `mean` and its `std`; otherwise None.
    """

    coordinates: list[int]
    changes: Array
    misses: Array
    stds: Array
    causes: list[str]
    free_run: FreeRun | None
    _names: Names

    @property
    def errors(self) -> Array:
        """[steps, coordinates], the root mean squares of `misses`."""
        return np.sqrt(np.nanmean(np.square(self.misses), 1))

    @property
    def table(self) -> pd.DataFrame:
        """For each coordinate, root mean squares of the `change` in a step, and of the errors `one_step` and
        `many_steps` ahead and over any `free_run`; and the `coverage` of ±2 standard deviations one step ahead.
        """
        covered = np.where(np.isnan(self.stds), np.nan, np.abs(self.misses[0]) <= 2 * self.stds)
        columns = {"change": np.sqrt(np.square(self.changes).mean(0)), "one_step": self.errors[0]}
        columns |= {"many_steps": self.errors[-1], "coverage": covered.mean(0)}
        if self.free_run:
            columns["free_run"] = np.sqrt(np.nanmean(np.square(self.free_run.misses), 0))
        names = [self._names.observations[i] if self._names.are_given else i for i in self.coordinates]
        return pd.DataFrame(columns, pd.Index(names, name="coordinate"))

    def in_units(self, units: Array) -> "Check":
        """With each observed coordinate times its entry in `units`."""
        units = units[self.coordinates]
        run = self.free_run and FreeRun(*(part * units for part in self.free_run))
        return replace(
            self, changes=self.changes * units, misses=self.misses * units, stds=self.stds * units, free_run=run
        )

    def __repr__(self) -> str:
        title = (
            f"Errors on {len(self.changes)} transitions that the model had not seen, 1 and {len(self.misses)} steps "
            "ahead, beside the usual change in a step. Coverage is of ±2 standard deviations, and should be near 0.95."
        )
        table = self.table.reset_index().to_string(index=False, float_format="{:.3g}".format)
        return "\n".join([title, table, *(f"Likely cause: {cause}." for cause in self.causes)])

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
    second: Transitions | None,
    posterior_on: Callable[[Transitions], Posterior],
    names: Names,
    remedy: Callable[[Cause], str],
) -> Check:
    """`posterior_on` gives the posterior on some rows alone, with the kernel and the history as they were chosen."""
    if not model.posterior.has_mean:
        raise TypeError("check needs a posterior with mean_function()")
    count = model.data.dataset.size
    too_few = ValueError(f"check needs more transitions than the {count} so far; play another trial")
    if count < FEWEST_ROWS or not model.exists:
        raise too_few
    own = model.data.transitions
    own = own.where(np.arange(own.size) >= own.size - MOST_ROWS)
    data = second or own
    log = Log.of(data)
    steps = min(steps, LONGEST_RUN // 10, data.size if second else data.size // FOLDS + 1)

    parts = []
    for rows, posterior in [(np.arange(data.size), model.posterior)] if second else _folds(own, posterior_on):
        starts = thinned(rows[log.positions[rows] >= model.lags.length], MOST_ROWS)
        if len(starts):
            parts.append(_errors(model, posterior, log, starts, steps, last=rows[-1]))
    if not parts and second:
        raise ValueError(f"the log has no {model.lags.length + 2} readings in a row, which the model's history needs")
    if not parts:
        raise too_few
    changes, residuals, stds = (np.concatenate(each, -2) for each in zip(*parts, strict=True))

    causes = [f"{cause.symptom(names.observations)}; {remedy(cause)}" for cause in likely_causes(model, own)]
    if not causes and (np.abs(residuals[0]) > 2 * stds).mean() > 0.2:
        unseen = "the second log is" if second else "the held-out blocks are"
        causes = [f"{unseen} unlike the rest, so more trials should help; or the dynamics are not smooth"]
    residuals = residuals[~np.isnan(residuals).all((1, 2))]
    run = _free_run(model, log) if second else None
    return Check(model.regressors.modelled.tolist(), changes, residuals, stds, causes, run, names)


def _folds(data: Transitions, posterior_on: Callable[[Transitions], Posterior]) -> Iterator[tuple[Array, Posterior]]:
    folds = fold_numbers(data.size)
    for fold in range(FOLDS):
        yield np.flatnonzero(folds == fold), posterior_on(data.where(folds != fold))


def _errors(
    model: PlantModel, posterior: Posterior, log: Log, starts: Array, steps: int, *, last: int
) -> tuple[Array, Array, Array]:
    """The changes, residuals and standard deviations of `Check`."""
    regressors, modelled = model.regressors, model.regressors.modelled
    rows, valid, residuals = run_errors(posterior.mean(), regressors, log, starts[None], steps, reach=REACH)
    residuals = np.where((valid & (rows <= last))[..., None], residuals, np.nan)[:, 0]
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
    residuals = model.regressors.gap(observed, mean)
    return FreeRun(*(each[:, model.regressors.modelled] for each in (observed, mean, std, residuals)))
