"""Closed-loop runs with posterior samples as the plant."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from gp_control.analysis.simulation import run_bounds
from gp_control.analysis.support import Support
from gp_control.checks import Array
from gp_control.estimation import StateEstimate
from gp_control.model.dynamics import Dynamics
from gp_control.model.noise import SURPRISE
from gp_control.model.plant_model import PlantModel
from gp_control.model.runs import Exogenous, free_run
from gp_control.plant import Names

if TYPE_CHECKING:
    from matplotlib.figure import Figure


WIDENING = 2.0  # of the samples from a fitted model, which take its kernel for certain
NOISE_UNCERTAINTY = 0.2  # the standard deviation of the logarithm of the noise's size in a run
FEWEST_RESIDUALS, MOST_RESIDUALS = 20, 5000
MOST_RUNS, MOST_NUMBERS = 10_000, 2**26
MOST_PANELS = 12
NOTEWORTHY = 0.01  # a share of steps outside the data
Player = Callable[[int, Array], Array]
"""From a step and an observation to an action. It plays one run."""
StepReward = Callable[[Array, Array], Array]
"""Of observations and actions."""


class PlayedRuns(NamedTuple):
    observations: Array
    """[runs, steps + 1, size]. Like the actions, they are NaN after an ending."""
    actions: Array
    returns: Array
    crossed: Array
    outside_data: Array
    """The share of each run's steps."""


@dataclass(frozen=True, repr=False, eq=False)
class Rehearsal:
    """What `rehearse` returns. Print it for its `table`."""

    _by_player: dict[str, PlayedRuns]
    """The new controller, and then any present one."""
    _names: Names
    _limits: Mapping[int, tuple[float | None, float | None]]

    @property
    def observations(self) -> Array:
        """[runs, steps + 1, size], in the plant's units. They are NaN after an ending."""
        return self._own.observations

    @property
    def actions(self) -> Array:
        """[runs, steps, actions]."""
        return self._own.actions

    @property
    def logs(self) -> pd.DataFrame:
        """The readings and the actions that followed them by name, with an index of `run` and `step`."""
        rows = np.concatenate([self.observations[:, :-1], self.actions], 2)
        index = pd.MultiIndex.from_product(map(range, rows.shape[:2]), names=["run", "step"])
        return pd.DataFrame(rows.reshape(len(index), -1), index, [*self._names.observations, *self._names.actions])

    @property
    def returns(self) -> Array:
        """[runs], the sums of the rewards, which are minus the costs."""
        return self._own.returns

    @property
    def crossed(self) -> Array:
        """[runs], whether a reading or an action was past a limit or a constraint."""
        return self._own.crossed

    @property
    def outside_data(self) -> float:
        """The share of its steps at which the model extrapolates. There the plant may do something else entirely."""
        return float(self._own.outside_data.mean())

    @property
    def controller_returns(self) -> Array | None:
        """The same for the plant's present controller, on the same samples and noise; None if there is none."""
        return self._present.returns if self._present else None

    @property
    def controller_crossed(self) -> Array | None:
        """Likewise."""
        return self._present.crossed if self._present else None

    @property
    def _own(self) -> PlayedRuns:
        return next(iter(self._by_player.values()))

    @property
    def _present(self) -> PlayedRuns | None:
        return list(self._by_player.values())[-1] if len(self._by_player) > 1 else None

    @property
    def table(self) -> pd.DataFrame:
        """A row each for the new controller and the present one: the `mean` return, the range from `low` to `high`
        that nine runs in ten lie within, and the share of runs that `crossed` a limit.
        """
        rows = {
            name: [each.returns.mean(), *_range(each.returns), each.crossed.mean()]
            for name, each in self._by_player.items()
        }
        return pd.DataFrame.from_dict(rows, "index", columns=["mean", "low", "high", "crossed"])

    def __repr__(self) -> str:
        runs, steps = self.actions.shape[:2]
        title = f"Returns in {steps} steps on {runs} draws of the plant, their 90% range, and the share past a limit."
        lines = [title, self.table.to_string(float_format="{:.4g}".format)]
        if self.outside_data >= NOTEWORTHY:
            lines.append(f"{self.outside_data:.0%} of its steps are outside the data, where the model only guesses.")
        return "\n".join(lines)

    def figure(self) -> "Figure":
        """Each reading and action over time: the median run, the 90% range and any limits."""
        from matplotlib.figure import Figure  # slow to import

        size, names = self.observations.shape[2], [*self._names.observations, *self._names.actions]
        shown = [*range(min(size, MOST_PANELS)), *range(size, min(len(names), size + MOST_PANELS))]
        figure = Figure(figsize=(7, 0.8 + 1.3 * len(shown)), layout="constrained")
        for i, axes in zip(shown, figure.subplots(len(shown), sharex=True), strict=True):
            for (player, runs), colour in zip(self._by_player.items(), ("#0072B2", "#E69F00"), strict=False):
                values = np.concatenate([runs.observations[:, :-1], runs.actions], 2)[..., i]
                values = values[:, ~np.isnan(values).all(0)]
                axes.plot(
                    np.nanmedian(values, 0),
                    color=colour,
                    label=player,
                    drawstyle="steps-post" if i >= size else "default",
                )
                axes.fill_between(
                    range(values.shape[1]),
                    *_range(values),
                    color=colour,
                    alpha=0.2,
                    linewidth=0,
                    step="post" if i >= size else None,
                )
            for limit in (each for each in self._limits.get(i, ()) if each is not None):
                axes.axhline(limit, color="#D55E00", linestyle=":")
            axes.set_ylabel(names[i], parse_math=False)
        figure.axes[-1].set_xlabel("step")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
        return figure


def rehearse(
    model: PlantModel,
    players: Mapping[str, Callable[[int], Player]],
    first: Array,
    exogenous: Array,
    *,
    runs: int,
    reward: Callable[[np.random.Generator], StepReward],
    is_fitted: bool = True,
    ends: Callable[[Array], bool] | None = None,
) -> dict[str, PlayedRuns]:
    """Each of `players` gives a fresh one for a run's number. `exogenous` has those coordinates after each step."""
    if runs * len(exogenous) * model.plant.input_dim > MOST_NUMBERS:
        raise ValueError(
            f"runs × steps × inputs may be {MOST_NUMBERS:,} at most; got {runs} runs of {len(exogenous):,}"
        )
    residuals, support = _residuals(model), Support.of(model)
    played: dict[str, list[PlayedRuns]] = {name: [] for name in players}
    for run in range(runs):
        rng = np.random.default_rng(run)
        dynamics = model.posterior.sample(rng)
        if is_fitted and model.has_mean:
            dynamics = dynamics.towards(model.posterior.mean(), WIDENING)
        noise = residuals.take(rng.integers(len(residuals)) + np.arange(len(exogenous)), 0, mode="wrap")
        noise *= rng.choice([-1, 1]) * np.exp(NOISE_UNCERTAINTY * rng.standard_normal())
        plant = _SampledPlant(model, support, dynamics, noise, first, exogenous, reward(rng), ends)
        for name, fresh in players.items():
            played[name].append(plant.play(fresh(run)))
    return {name: PlayedRuns(*map(np.array, zip(*each, strict=True))) for name, each in played.items()}


def _residuals(model: PlantModel) -> Array:
    """The mean's latest errors one step ahead, in their order and scaled to the noise. They serve as the runs' noise,
    since a sensor's errors are undone at the next reading and independent ones would not be.
    """
    log, size = model.data.log, model.plant.observation_dim
    noise = np.where(np.isin(range(size), model.regressors.modelled), model.observation_noise, 0)
    rows, x = (each[-MOST_RESIDUALS:] for each in model.lags.windows(log))
    if len(rows) < FEWEST_RESIDUALS or not model.has_mean:
        return noise * np.random.default_rng(0).standard_normal((MOST_RESIDUALS, size))
    residuals = model.regressors.gap(log.targets[rows], model.posterior.mean()(x)[:, :size])
    residuals = residuals.clip(-SURPRISE * noise, SURPRISE * noise)
    return (residuals - residuals.mean(0)) * np.maximum(1, noise / (residuals.std(0) + 1e-300))


@dataclass(frozen=True, eq=False)
class _SampledPlant:
    model: PlantModel
    support: Support
    dynamics: Dynamics
    noise: Array
    first: Array
    exogenous: Array
    reward: StepReward
    ends: Callable[[Array], bool] | None

    @functools.cached_property
    def start(self) -> Array:
        return StateEstimate.first(self.model, self.first, None).state(self.model)

    def play(self, act: Player) -> PlayedRuns:
        """One run."""
        plant, steps = self.model.plant, len(self.exogenous)
        seen = np.full((steps + 1, plant.observation_dim), np.nan)
        actions = np.full((steps, plant.action_dim), np.nan)
        seen[0], state, bounds = self.first, self.start[None, None], run_bounds(self.model, self.first[None])
        visited = []
        for step in range(steps):
            actions[step] = np.ravel(act(step, seen[step].copy()))
            given = Exogenous(plant.exogenous, self.exogenous[step:])
            played = actions[step][None, None, None]
            x = free_run(self.dynamics, state, played, bounds, noise=self.noise[step].copy, exogenous=given)
            visited.append(x[0, 0, 0])
            state = x[1, ..., : len(self.start)]
            seen[step + 1] = state[0, 0, : plant.observation_dim]
            if self.ends and self.ends(seen[step + 1]):
                break
        before, played = seen[: step + 1], actions[: step + 1]
        crossed = (plant.violations(before, played) > 0).any() or plant.is_past_a_limit(seen[step + 1])
        outside = self.support.are_outside(np.array(visited)).mean()
        return PlayedRuns(seen, actions, self.reward(before, played).sum(), np.asarray(crossed), np.asarray(outside))


def _range(values: Array) -> Array:
    """Over axis 0: the quantiles between which a further run lies nine times in ten."""
    return np.nanquantile(values, [0.05, 0.95], axis=0, method="weibull")
