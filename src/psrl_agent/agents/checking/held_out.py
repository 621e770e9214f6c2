"""Cross-validation of an agent's model, on stretches of its data."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import as_function
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.checking import causes
from psrl_agent.agents.experience import Experience, Transitions
from psrl_agent.agents.plants.plant import Plant
from psrl_agent.models.posterior import missing_methods

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FOLDS = 5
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


def cross_validated(belief: Belief, experience: Experience, plant: Plant | None, steps: int) -> Check:
    if belief.task.is_bandit:
        raise ValueError("check is of a model of dynamics, and a bandit has none")
    if missing_methods(belief.posterior, "mean_function"):
        raise TypeError("check needs a posterior with mean_function()")
    plant, size = plant or Plant(), belief.known.state_dim
    few = ValueError(f"check needs more transitions than the {experience.size} so far; play another episode")
    if experience.size < 2 * FOLDS:
        raise few
    data, parts = causes.latest(experience), []
    for held in np.array_split(np.arange(data.size), FOLDS):
        others = belief.afresh().caught_up(Experience().extended(data.where(~np.isin(np.arange(data.size), held))))
        # The rows just before lend their history, and are not predicted.
        rows = belief.as_modelled(data.where(np.arange(max(0, held[0] - plant.history), held[-1] + 1)))
        if not getattr(others.posterior, "has_prior", True):
            raise few
        if rows.size:
            parts.append((causes.changes(rows, plant), _misses(others, rows, plant, steps), _stds(others, rows)))
    if not parts:
        raise few
    kept = [i for i in range(size) if i not in plant.setpoints]
    moves, misses, stds = (np.concatenate(each, -2) for each in zip(*parts, strict=True))
    unexplained = causes.noise_of(belief)
    found = causes.likely_causes(data, plant, misses[0, :, :size].std(0) if unexplained is None else unexplained)
    if not found and (np.abs(misses[0]) > 2 * stds)[:, kept].mean() > 0.2:
        found = [
            "the held-out stretches are unlike the rest, so more trials should help; or the dynamics are not smooth"
        ]
    reached = ~np.isnan(misses).all((1, 2))
    return Check(kept, moves[:, kept], misses[reached][..., kept], stds[:, kept], found)


def _function(belief: Belief, function: Any) -> Any:
    return as_function(function, input_dim=belief.task.input_dim, output_dim=belief.task.state_dim)


def _misses(belief: Belief, rows: Transitions, plant: Plant, steps: int) -> Array:
    """From every row, the mean is followed under the actions that were played."""
    mean, angles = _function(belief, belief.posterior.mean_function()), list(plant.angles)
    goes_on = np.r_[(rows.states[1:] == rows.next_states[:-1]).all(1), False]
    misses = np.full((min(steps, causes.MOST_ROWS), *rows.states.shape), np.nan)
    starts, states = np.arange(rows.size), rows.states
    for ahead in range(len(misses)):
        if not len(starts):
            break
        now = starts + ahead
        states = mean(np.c_[states, rows.actions[now]])
        misses[ahead, starts] = rows.next_states[now] - states
        starts, states = starts[goes_on[now]], states[goes_on[now]]
    misses[..., angles] = (misses[..., angles] + math.pi) % math.tau - math.pi
    return misses


def _stds(belief: Belief, rows: Transitions) -> Array:
    if missing_methods(belief.posterior, "std_function"):
        return np.full(rows.states.shape, np.nan)
    stds, noise = _function(belief, belief.posterior.std_function())(rows.inputs), causes.noise_of(belief)
    if noise is not None:
        stds[:, : len(noise)] = np.hypot(stds[:, : len(noise)], noise)
    return np.asarray(stds)
