"""What `check` found, as a table and a figure."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.adapters.labels import Names

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

MOST_PANELS = 12


class FreeRun(NamedTuple):
    """Over a second log. Each is [rows, coordinates], and a prediction is NaN while a stretch's history is read."""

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
        causes: Changes to the `Plant` that were tried and found to help.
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
    def table(self) -> "pd.DataFrame":
        """For each coordinate, root mean squares of the `change` in a step, and of the errors `one_step` and
        `many_steps` ahead and over any `free_run`; and the `coverage` of ±2 standard deviations one step ahead.
        """
        import pandas as pd  # slow to import

        covered = np.where(np.isnan(self.stds), np.nan, np.abs(self.misses[0]) <= 2 * self.stds)
        columns = {"change": np.sqrt(np.square(self.changes).mean(0)), "one_step": self.errors[0]}
        columns |= {"many_steps": self.errors[-1], "coverage": covered.mean(0)}
        if self.free_run:
            columns["free_run"] = np.sqrt(np.nanmean(np.square(self.free_run.misses), 0))
        names = [self._names.observations[i] if self._names.are_given else i for i in self.coordinates]
        return pd.DataFrame(columns, pd.Index(names, name="coordinate"))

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
