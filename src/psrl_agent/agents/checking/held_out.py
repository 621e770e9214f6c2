"""Cross-validation of an agent's model, on stretches of its data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.checking import causes
from psrl_agent.agents.checking.simulation import REACH
from psrl_agent.agents.experience import Experience
from psrl_agent.models.draws.mixtures import side_by_side
from psrl_agent.models.learned.runs import Log, free_run
from psrl_agent.models.posterior import missing_methods

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FOLDS, MOST_ROWS = 5, 2000
MOST_PANELS = 12


@dataclass(frozen=True, repr=False)
class Check:
    """Arrays have a column for each of `coordinates`, which are all but the set-points."""

    coordinates: list[int]
    changes: Array
    """[rows, coordinates]: what each step did."""
    misses: Array
    """[steps, rows, coordinates]: observed less predicted, after one step and more. NaN past an episode's end."""
    stds: Array
    """[rows, coordinates]: of a prediction one step ahead, with the noise. NaN if the model gives none."""
    causes: list[str]

    @property
    def errors(self) -> Array:
        """[steps, coordinates]: root mean squares."""
        return np.sqrt(np.nanmean(np.square(self.misses), 1))

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd  # slow to import

        covered = np.where(np.isnan(self.stds), np.nan, np.abs(self.misses[0]) <= 2 * self.stds)
        columns = {"change": np.sqrt(np.square(self.changes).mean(0)), "one_step": self.errors[0]}
        columns |= {"many_steps": self.errors[-1], "coverage": covered.mean(0)}
        return pd.DataFrame(columns, pd.Index(self.coordinates, name="coordinate"))

    def __repr__(self) -> str:
        title = (
            f"Errors on {len(self.changes)} transitions that the model had not seen, 1 and {len(self.misses)} steps "
            "ahead, beside the usual change in a step. Coverage is of ±2 standard deviations, and should be near 0.95."
        )
        table = self.table.reset_index().to_string(index=False, float_format="{:.3g}".format)
        return "\n".join([title, table, *(f"Likely cause: {cause}." for cause in self.causes)])

    def figure(self) -> "Figure":
        """For each of the first coordinates: predicted against observed change, and how the error grows."""
        from matplotlib.figure import Figure  # slow to import

        shown = self.coordinates[:MOST_PANELS]
        figure = Figure(figsize=(0.5 + 3 * len(shown), 5.6), layout="constrained")
        for column, (i, (fit, growth)) in enumerate(
            zip(shown, figure.subplots(2, len(shown), squeeze=False).T, strict=True)
        ):
            seen = self.changes[:, column]
            predicted, bars = seen - self.misses[0, :, column], 2 * np.nan_to_num(self.stds[:, column])
            fit.errorbar(seen, predicted, bars, fmt=".", markersize=3, elinewidth=0.5, ecolor="0.75")
            fit.axline((seen.mean(), seen.mean()), slope=1, color="black", linewidth=0.8)
            fit.set(title=f"coordinate {i}", xlabel="observed change", ylabel="predicted, ±2 std")
            growth.plot(np.arange(1, len(self.misses) + 1), self.errors[:, column], "o-", markersize=3)
            growth.set(xlabel="steps ahead", ylabel="root mean square error", ylim=(0, None))
        return figure


def cross_validated(belief: Belief, steps: int) -> Check:
    """The kernel and the history stay as they were chosen, and the regression sees only the other stretches."""
    if belief.known.is_bandit:
        raise ValueError("check is of a model of dynamics, and a bandit has none")
    if missing_methods(belief.posterior, "mean_function"):
        raise TypeError("check needs a posterior with mean_function()")
    few = ValueError(f"check needs more transitions than the {belief.seen.size} so far; play another episode")
    if belief.seen.size < 2 * FOLDS or not belief.has_model:
        raise few
    data = belief.seen.kept()
    data = data.where(np.arange(data.size) >= data.size - MOST_ROWS)
    log, lags, learned, parts = Log(data.inputs, data.next_states), belief.lags, belief.learned, []
    function, size, modelled = belief.problem.function, lags.observation_dim, belief.coordinates.modelled
    for held in np.array_split(np.arange(data.size), FOLDS):
        others = data.where(~np.isin(np.arange(data.size), held))
        if not len(starts := held[log.depths[held] >= lags.length]):
            continue
        if learned:
            model = learned.learner.model(learned.fit, Log(others.inputs, others.next_states))
        else:
            model = Belief(belief.stated, belief.settings).caught_up(Experience().extended(others)).posterior
        rows, valid = log.stretches(starts, min(steps, data.size // FOLDS + 1))
        valid &= rows <= held[-1]
        mean, actions = side_by_side([function(model.mean_function())]), data.actions[rows][:, None]
        x = free_run(mean, log.states(lags, starts)[None], actions, log.room(REACH))[:, 0]
        misses = np.where(valid[..., None], belief.gap(log.targets[rows], x[1:, :, :size]), np.nan)
        stds = np.full((len(starts), size), np.nan)
        if not missing_methods(belief.posterior, "std_function"):
            stds = np.hypot(function(model.std_function())(x[0]), belief.problem.task.noise_std)[:, :size]
        parts.append((belief.gap(data.next_states[starts], data.states[starts]), misses, stds))
    if not parts:
        raise few
    moves, misses, stds = (np.concatenate(each, -2)[..., modelled] for each in zip(*parts, strict=True))
    found = causes.likely_causes(belief, data)
    if not found and (np.abs(misses[0]) > 2 * stds).mean() > 0.2:
        found = [
            "the held-out stretches are unlike the rest, so more trials should help; or the dynamics are not smooth"
        ]
    return Check(modelled.tolist(), moves, misses[~np.isnan(misses).all((1, 2))], stds, found)
