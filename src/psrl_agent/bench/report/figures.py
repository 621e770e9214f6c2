"""Plots of a benchmark's results."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from gp_mdp_envs.checks import Array
from psrl_agent.bench.report.summary import paired_differences
from psrl_agent.bench.store.results import AgentResults, EnvResults
from psrl_agent.reporting import charts
from psrl_agent.reporting.statistics import estimate

MOST_POINTS = 300  # per curve
MOST_BINS = 30
MOST_PANELS = 24  # in one figure

Panel = Callable[[Axes, EnvResults], None]


def cumulative(axes: Axes, env: EnvResults) -> None:
    ends = np.unique(np.linspace(1, env.spec["episodes"], MOST_POINTS).round().astype(int))
    _curves(axes, env, lambda agent: (ends, agent.measures[env.measure].cumsum(1)[:, ends - 1]))
    axes.set(xlabel="episode", ylabel=f"cumulative {env.measure_name}")


def per_episode(axes: Axes, env: EnvResults) -> None:
    episodes = _binned(np.arange(1, env.spec["episodes"] + 1))
    _curves(axes, env, lambda agent: (episodes, _binned(agent.measures[env.measure])))
    axes.set(xlabel="episode", ylabel=f"{env.measure_name} per episode")


def wall_time(axes: Axes, env: EnvResults) -> None:
    def curve_of(agent: AgentResults) -> tuple[Array, Array]:
        return _binned(agent.measures["seconds"].mean(0).cumsum()), _binned(agent.measures[env.measure])

    _curves(axes, env, curve_of)
    axes.set(xlabel="seconds since the run began, scoring aside", ylabel=f"{env.measure_name} per episode")
    if env.finished:
        charts.log_scale(axes, "x")


def spread(axes: Axes, env: EnvResults) -> None:
    for row, agent in enumerate(env.finished):
        totals = agent.measures[env.measure].sum(1)
        offsets = 0.5 * (np.arange(len(totals)) * 0.618 % 1 - 0.5)  # the same MDP is at the same height in every row
        axes.scatter(totals[:MOST_POINTS], row + offsets[:MOST_POINTS], s=12, color=charts.colour_of(agent.index))
        axes.boxplot(
            totals,
            positions=[row],
            widths=0.7,
            whis=(0, 100),
            orientation="horizontal",
            medianprops={"color": "black"},
            manage_ticks=False,
        )
    _rows(axes, [_name(agent) for agent in env.finished])
    axes.set(xlabel=f"cumulative {env.measure_name} of each run; quartiles and range")


def differences(axes: Axes, env: EnvResults) -> None:
    first, others = env.finished[:1], env.finished[1:]
    for row, agent in enumerate(others):
        if len(gaps := paired_differences(agent, first[0], env.measure)):
            mean, _, high = estimate(gaps)
            axes.errorbar(mean, row, xerr=np.nan_to_num(high - mean), fmt="o", color=charts.colour_of(agent.index))
    axes.axvline(0, color="black", linewidth=0.8)
    _rows(axes, [_name(agent) for agent in others])
    axes.set(xlabel=f"cumulative {env.measure_name} minus that of {first[0].label}, paired" if first else "")


PANELS: dict[str, tuple[str, Panel]] = {
    "cumulative": ("Cumulative {}", cumulative),
    "per-episode": ("{} per episode", per_episode),
    "wall-time": ("{} against wall time", wall_time),
    "spread": ("Spread of the {} over runs", spread),
    "differences": ("Paired differences in {}", differences),
}


def draw(panel: Panel, envs: Sequence[EnvResults], *, formats: Sequence[str]) -> list[bytes]:
    """One panel per environment, encoded in each format."""
    envs = envs[:MOST_PANELS]
    columns = min(len(envs), 3)
    rows = math.ceil(len(envs) / columns)
    with charts.style():
        figure = charts.new_figure(columns=columns, rows=rows)
        for index, env in enumerate(envs):
            axes = figure.add_subplot(rows, columns, index + 1)
            panel(axes, env)
            runs = max(len(agent.seeds) for agent in env.agents)
            intervals = ", 95% intervals" * (runs > 1 and panel is not spread)
            axes.set_title(f"{env.label}, {runs} {'MDP' if env.oracles else 'seed'}{'s' * (runs != 1)}{intervals}")
        return [charts.encode(figure, kind, dpi=130 if len(envs) == 1 else 90) for kind in formats]


def _binned(values: Array) -> Array:
    """Means along the last axis, over spans of episodes that lengthen as learning slows."""
    edges = np.unique([0, *np.geomspace(1, values.shape[-1], MOST_BINS).round().astype(int)])
    return np.add.reduceat(values, edges[:-1], -1) / np.diff(edges)


def _curves(axes: Axes, env: EnvResults, curve_of: Callable[[AgentResults], tuple[Array, Array]]) -> None:
    for agent in env.finished:
        x, samples = curve_of(agent)
        charts.band(axes, x, estimate(samples), agent.index, _name(agent))
    charts.finish(axes)
    if env.oracles and axes.lines:  # one bad episode can send a symmetric interval far below any possible mean
        lowest = min(0, *(np.min(line.get_ydata()) for line in axes.lines))
        axes.set_ylim(bottom=max(axes.get_ylim()[0], lowest - 0.05 * (axes.get_ylim()[1] - lowest)))


def _rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(max(1, len(labels)) - 0.5, -0.5)


def _name(agent: AgentResults) -> str:
    return agent.label + (f" ({len(agent.failures)} missing)" if agent.failures else "")
