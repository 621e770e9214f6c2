"""Closed-loop runs with posterior draws as the plant."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from psrl_agent.agents import controller
from psrl_agent.agents.adapters.labels import Names
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.checking.simulation import room_for
from psrl_agent.agents.episode import Episode
from psrl_agent.agents.estimate import StateEstimate
from psrl_agent.models.draws.mixtures import shrunk, side_by_side
from psrl_agent.models.learned.noise import SURPRISE
from psrl_agent.models.learned.reward import LearnedReward
from psrl_agent.models.learned.runs import free_run

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


WIDENING = 2.0  # of the draws, which take the fitted kernel for certain
NOISE_DOUBT = 0.2  # the standard deviation of the logarithm of the noise's size in a run
FEWEST_MISSES, MOST_MISSES = 20, 5000
MOST_NUMBERS = 2**26
MOST_PANELS = 12


class Runs(NamedTuple):
    observations: Array
    """[runs, steps + 1, size]. Like the actions, they are NaN after an ending."""
    actions: Array
    returns: Array
    crossed: Array


@dataclass(frozen=True, repr=False, eq=False)
class Rehearsal:
    """What `rehearse` returns. Print it for its `table`.

    Attributes:
        observations: [runs, steps + 1, size], in the plant's units. They are NaN after an ending.
        actions: [runs, steps, actions].
        returns: [runs], the sums of the rewards.
        crossed: [runs], whether a reading or an action was past a limit or a constraint.
        controller_returns: The same for the plant's controller, on the same draws and noise; None if there is none.
        controller_crossed: Likewise.
    """

    observations: Array
    actions: Array
    returns: Array
    crossed: Array
    controller_returns: Array | None
    controller_crossed: Array | None
    _by_player: dict[str, Runs]
    _names: Names
    _limits: dict[int, tuple[float | None, float | None]]

    @property
    def table(self) -> "pd.DataFrame":
        """A row each for the agent and the controller: the `mean` return, the range from `low` to `high` that nine
        runs in ten lie within, and the share of runs that `crossed` a limit.
        """
        import pandas as pd  # slow to import

        rows = {
            name: [each.returns.mean(), *_range(each.returns), each.crossed.mean()]
            for name, each in self._by_player.items()
        }
        return pd.DataFrame.from_dict(rows, "index", columns=["mean", "low", "high", "crossed"])

    def __repr__(self) -> str:
        runs, steps = self.actions.shape[:2]
        title = f"Returns in {steps} steps on {runs} draws of the plant, their 90% range, and the share past a limit."
        return f"{title}\n{self.table.to_string(float_format='{:.4g}'.format)}"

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


def rehearsed(
    belief: Belief,
    new_episode: Callable[[int], Episode],
    first: Array,
    names: Names,
    *,
    outside: Array,
    is_foreseen: bool,
    runs: int,
) -> Rehearsal:
    """`outside` has the set-points and disturbances after each step."""
    if runs * len(outside) * belief.known.input_dim > MOST_NUMBERS:
        raise ValueError(f"runs × steps × inputs may be {MOST_NUMBERS:,} at most; got {runs} runs of {len(outside):,}")
    present, played = belief.plant.controller, dict[str, list[Runs]]()
    if present and controller.independent(present) is None:
        raise ValueError("rehearse plays copies of the plant's controller, and this one cannot be copied")
    misses = _misses(belief)
    for run in range(runs):
        rng, episode = np.random.default_rng(run), new_episode(run)
        plant = _plant(belief, rng, first, outside, misses)
        played.setdefault("agent", []).append(
            plant(functools.partial(_agents_action, episode, outside if is_foreseen else None))
        )
        if fresh := present and controller.independent(present):
            act = functools.partial(controller.action_of, fresh, task=belief.known)
            played.setdefault("controller", []).append(plant(act))
    by_player = {name: Runs(*map(np.array, zip(*each, strict=True))) for name, each in played.items()}
    ours, theirs = by_player["agent"], by_player.get("controller")
    returns, crossed = (theirs.returns, theirs.crossed) if theirs else (None, None)
    return Rehearsal(*ours, returns, crossed, by_player, names, belief.plant.limits)


def _agents_action(episode: Episode, outside: Array | None, step: int, observation: Array) -> Array:
    return episode.act_at(observation, None, None if outside is None else outside[step:])


def _misses(belief: Belief) -> Array:
    """The mean's latest errors one step ahead, in their order and scaled to the noise. They serve as the runs' noise,
    since a sensor's errors are undone at the next reading and independent ones would not be.
    """
    data, size, problem = belief.problem.summary.data, belief.known.state_dim, belief.problem
    noise = np.broadcast_to(problem.task.noise_std, problem.task.state_dim)[:size] * np.isin(
        range(size), belief.coordinates.modelled
    )
    rows, x = (each[-MOST_MISSES:] for each in belief.lags.windows(data.inputs, data.next_states))
    if len(rows) < FEWEST_MISSES or not belief.has_mean:
        return noise * np.random.default_rng(0).standard_normal((MOST_MISSES, size))
    misses = belief.gap(data.next_states[rows], problem.function(belief.posterior.mean_function())(x)[:, :size])
    misses = misses.clip(-SURPRISE * noise, SURPRISE * noise)
    return (misses - misses.mean(0)) * np.maximum(1, noise / (misses.std(0) + 1e-300))


def _plant(
    belief: Belief, rng: np.random.Generator, first: Array, outside: Array, misses: Array
) -> Callable[[Any], Runs]:
    """One draw with its noise, as a function that plays `act(step, observation)` on it."""
    task, function = belief.known, belief.problem.function
    draw = function(belief.posterior.draw(rng))
    if belief.learned and belief.has_mean:
        draw = shrunk(draw, function(belief.posterior.mean_function()), WIDENING)
    noise = misses.take(rng.integers(len(misses)) + np.arange(len(outside)), 0, mode="wrap")
    noise *= rng.choice([-1, 1]) * np.exp(NOISE_DOUBT * rng.standard_normal())
    reward: Any = task.reward or (belief.rewards and LearnedReward(belief.rewards.draw(rng), task.state_dim))
    members, room, terminal = side_by_side([draw]), room_for(belief, first[None]), belief.problem.summary.terminal
    start, columns = StateEstimate.first(belief, first, None).state(belief)[None, None], list(belief.plant.outside)

    def play(act: Callable[[int, Array], Any]) -> Runs:
        seen, actions = (
            np.full((len(outside) + 1, len(first)), np.nan),
            np.full((len(outside), task.action_dim), np.nan),
        )
        seen[0], state = first, start
        for step in range(len(outside)):
            actions[step] = np.ravel(act(step, seen[step].copy()))
            x = free_run(
                members, state, actions[step][None, None, None], room, noise[step].copy, (columns, outside[step:])
            )
            state, seen[step + 1] = x[1, ..., : start.shape[-1]], x[1, 0, 0, : len(first)]
            if terminal and terminal(torch.from_numpy(seen[step + 1 : step + 2])) > 0.5:
                break
        states, played = seen[: step + 2], actions[: step + 1]
        crossed = (belief.plant.overshoots(states[:-1], played) > 0).any() or belief.plant.is_past_a_limit(states[-1])
        return Runs(seen, actions, reward(states[:-1], played).sum(), np.asarray(crossed))

    return play


def _range(values: Array) -> Array:
    """Over axis 0: the quantiles between which a further run lies nine times in ten."""
    return np.nanquantile(values, [0.05, 0.95], axis=0, method="weibull")
