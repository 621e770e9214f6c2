"""Plots of a benchmark's results."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gp_mdp_envs.checks import Array
from psrl_agent.bench.results import EnvResults
from psrl_agent.bench.statistics import estimate

# Okabe and Ito's colour-blind safe palette. Dashes differ as well, for print.
COLOURS = ("#0072B2", "#E69F00", "#000000", "#999999", "#D55E00", "#CC79A7", "#009E73", "#56B4E9")
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
MOST_POINTS = 300  # per curve
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "pdf.fonttype": 42}

Panel = Callable[[Axes, EnvResults], None]


def cumulative(axes: Axes, env: EnvResults) -> None:
    episodes = _shown_episodes(env)
    _curves(axes, env, lambda agent: (episodes, agent.measures[env.measure].cumsum(1)[:, episodes - 1]))
    axes.set(xlabel="episode", ylabel=f"cumulative {env.measure_name}")


def per_episode(axes: Axes, env: EnvResults) -> None:
    ends = _shown_episodes(env)
    starts = np.concatenate([[0], ends[:-1]])
    _curves(axes, env, lambda agent: (ends, np.add.reduceat(agent.measures[env.measure], starts, 1) / (ends - starts)))
    axes.set(xlabel="episode", ylabel=f"{env.measure_name} per episode")


def _shown_episodes(env: EnvResults) -> Array:
    return np.unique(np.linspace(1, env.spec["episodes"], MOST_POINTS).round().astype(int))


def _curves(axes: Axes, env: EnvResults, curve_of: Callable[[Any], tuple[Array, Array]]) -> None:
    lines, labels = [], []
    for index, agent in enumerate(env.agents):
        if agent.seeds:
            x, samples = curve_of(agent)
            mean, low, high = estimate(samples)
            colour, dashes = COLOURS[index % len(COLOURS)], DASHES[index % len(DASHES)]
            lines += axes.plot(x, mean, color=colour, linestyle=dashes, marker="o" if len(x) == 1 else None)
            axes.fill_between(x, low, high, color=colour, alpha=0.13, linewidth=0)
            labels.append(agent.label + (f" ({len(agent.failures)} missing)" if agent.failures else ""))
    if lines:
        axes.legend(lines, labels, frameon=False, fontsize="small", handlelength=3)


def draw(panel: Panel, envs: Sequence[EnvResults], *, formats: Sequence[str] = ("png",)) -> list[bytes]:
    """One panel per environment, encoded in each format."""
    columns = min(len(envs), 3)
    rows = math.ceil(len(envs) / columns)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(6.4 * columns, 4.0 * rows), layout="constrained")
        for index, env in enumerate(envs):
            axes = figure.add_subplot(rows, columns, index + 1)
            panel(axes, env)
            runs = max(len(agent.seeds) for agent in env.agents)
            axes.set_title(
                f"{env.label}, {runs} {'MDPs' if env.oracles else 'seeds'}, 95% intervals", fontsize="medium"
            )
            axes.grid(alpha=0.2)
        files = [io.BytesIO() for _ in formats]
        for file, kind in zip(files, formats, strict=True):
            figure.savefig(file, format=kind, dpi=130 if len(envs) == 1 else 90)
    return [file.getvalue() for file in files]
