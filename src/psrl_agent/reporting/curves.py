"""Figures of one environment's results. Each function draws on `axes`, or on new ones a column wide, and returns them.

Intervals are of 95%, for the mean over MDPs. Only totals have them: rare bad episodes make up the mean of a single one.
"""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gp_mdp_envs.checks import Array
from psrl_agent.reporting import paper
from psrl_agent.reporting.frames import EXPLOIT, measure_of, notes_of, shown_label, unswept
from psrl_agent.reporting.statistics import Estimate, estimate_difference, estimate_total, mean_alone

MOST_POINTS = 300  # per curve
MOST_BINS = 30
MOST_BANDS = 4  # more would hide each other, and become bars at the markers
MARKS = 5  # per curve
NO_LINE: paper.LineStyle = {"linestyle": ""}
Curve = tuple[Array, Estimate]


class Canvas:
    """Axes, and how the frame's agents look on them."""

    def __init__(self, frame: pd.DataFrame, axes: Axes | None) -> None:
        self.notes = notes_of(frame)
        self.column, self.measure = measure_of(frame)
        self.frame = frame
        self.is_new = axes is None
        self.axes = axes or paper.new_figure().add_subplot()
        names = {label: unswept(label, self.notes.swept) for label in frame["agent"].unique()} | dict(self.notes.names)
        self.names = names
        self.looks = paper.looks_of({unswept(label, self.notes.swept): name for label, name in names.items()} | names)

    def agents(self) -> dict[str, pd.DataFrame]:
        if len(envs := self.frame["env"].unique()) > 1:
            raise ValueError(f"frame has {len(envs)} environments; choose one, as in frame[frame.env == {envs[0]!r}]")
        return dict(tuple(self.frame.groupby("agent", sort=False)))

    def table(self, rows: pd.DataFrame, column: str | None = None) -> pd.DataFrame:
        """[MDPs, episodes]."""
        return rows.pivot(index="mdp_seed", columns="episode", values=column or self.column)

    def estimate_total(self, rows: pd.DataFrame, totals: Array) -> Estimate:
        return estimate_total(totals, self.names[rows["agent"].iloc[0]])

    def name(self, label: str) -> str:
        missing = self.notes.missing.get(self.frame["env"].iloc[0], {}).get(label)
        return shown_label(label, self.notes.labels) + (f" ({missing} missing)" if missing else "")

    def legend(self) -> None:
        lines = [line for line in self.axes.lines if line.get_gid() == "agent"]
        paper.legend_above(self.axes, lines, [str(line.get_label()) for line in lines], grow=self.is_new)


@contextlib.contextmanager
def drawing(frame: pd.DataFrame, axes: Axes | None) -> Iterator[Canvas]:
    """Axes that are given keep their user's style."""
    with paper.style() if axes is None else contextlib.nullcontext():
        yield Canvas(frame, axes)


def plot_cumulative(frame: pd.DataFrame, axes: Axes | None = None) -> Axes:
    """Each agent's mean total so far, by episode, with 95% intervals.

    Args:
        frame: The results of one environment, from `benchmark` or `load_results`.
        axes: To draw on, and to return; by default new ones.
    """
    with drawing(frame, axes) as canvas:

        def curve_of(rows: pd.DataFrame) -> Curve:
            table = canvas.table(rows).cumsum(axis=1)
            table = table.iloc[:, np.unique(np.linspace(0, table.shape[1] - 1, MOST_POINTS).round().astype(int))]
            return table.columns.to_numpy(), canvas.estimate_total(rows, table.to_numpy())

        return _curves(canvas, curve_of, "episode", f"cumulative {canvas.measure}")


def plot_per_episode(frame: pd.DataFrame, axes: Axes | None = None) -> Axes:
    """Means over spans of episodes, which lengthen along the run.

    Args:
        frame: The results of one environment, from `benchmark` or `load_results`.
        axes: To draw on, and to return; by default new ones.
    """
    with drawing(frame, axes) as canvas:

        def curve_of(rows: pd.DataFrame) -> Curve:
            table = canvas.table(rows)
            return _binned(table.columns.to_numpy()), mean_alone(_binned(table.to_numpy()))

        return _curves(canvas, curve_of, "episode", f"{canvas.measure} per episode")


def plot_exploit_regret(frame: pd.DataFrame, axes: Axes | None = None) -> Axes:
    """What `evaluate_every` measured.

    Args:
        frame: The results of one environment, from `benchmark` or `load_results`.
        axes: To draw on, and to return; by default new ones.
    """
    if EXPLOIT not in frame or frame[EXPLOIT].isna().all():
        raise ValueError(f"frame has no {EXPLOIT}; run the benchmark with evaluate_every")
    with drawing(frame, axes) as canvas:
        canvas.frame = frame[frame[EXPLOIT].notna()]

        def curve_of(rows: pd.DataFrame) -> Curve:
            table = canvas.table(rows, EXPLOIT)
            return table.columns.to_numpy(), mean_alone(table.to_numpy())

        return _curves(canvas, curve_of, "episodes learned from", f"{canvas.measure} without exploring")


def plot_wall_time(frame: pd.DataFrame, axes: Axes | None = None) -> Axes:
    """As `plot_per_episode`, against the seconds since a run began.

    Args:
        frame: The results of one environment, from `benchmark` or `load_results`.
        axes: To draw on, and to return; by default new ones.
    """
    with drawing(frame, axes) as canvas:

        def curve_of(rows: pd.DataFrame) -> Curve:
            seconds = canvas.table(rows, "seconds").to_numpy().mean(0).cumsum()
            return _binned(seconds), mean_alone(_binned(canvas.table(rows).to_numpy()))

        canvas.axes.set_xscale("log")
        canvas.axes.xaxis.set_major_formatter("{x:g}")
        canvas.axes.xaxis.set_minor_formatter("")
        return _curves(canvas, curve_of, "seconds since the run began", f"{canvas.measure} per episode")


def plot_spread(frame: pd.DataFrame, axes: Axes | None = None) -> Axes:
    """Each run's total, with the quartiles and the range.

    Args:
        frame: The results of one environment, from `benchmark` or `load_results`.
        axes: To draw on, and to return; by default new ones.
    """
    with drawing(frame, axes) as canvas:
        agents = canvas.agents()
        for row, (label, rows) in enumerate(agents.items()):
            totals = canvas.table(rows).to_numpy().sum(1)
            look = canvas.looks[label] | NO_LINE
            offsets = 0.5 * (np.arange(len(totals)) * 0.618 % 1 - 0.5)  # an MDP is at the same height in every row
            canvas.axes.plot(totals[:MOST_POINTS], row + offsets[:MOST_POINTS], markersize=2.5, **look)
            canvas.axes.boxplot(
                totals,
                positions=[row],
                widths=0.7,
                medianprops={"color": "black"},
                whis=(0, 100),
                orientation="horizontal",
                manage_ticks=False,
            )
        return _rows(canvas, list(agents), f"cumulative {canvas.measure} of a run")


def plot_differences(frame: pd.DataFrame, axes: Axes | None = None, *, reference: str | None = None) -> Axes:
    """Each agent's total less the reference's, paired by MDP.

    Args:
        frame: The results of one environment, from `benchmark` or `load_results`.
        axes: To draw on, and to return; by default new ones.
        reference: An agent's label; by default the first.
    """
    with drawing(frame, axes) as canvas:
        totals = {label: canvas.table(rows).sum(axis=1) for label, rows in canvas.agents().items()}
        known = {shown_label(label, canvas.notes.labels): label for label in totals} | {
            label: label for label in totals
        }
        if (base := known.get(next(iter(totals)) if reference is None else reference)) is None:
            raise ValueError(f"reference must be one of {', '.join(totals)}; got {reference!r}")
        others = [label for label in totals if label != base]
        for row, label in enumerate(others):
            ours, theirs = totals[label].align(totals[base], join="inner")
            if len(ours):
                mean, _, high = estimate_difference(ours.to_numpy(), theirs.to_numpy())
                look = canvas.looks[label] | NO_LINE
                canvas.axes.errorbar(mean, row, xerr=np.nan_to_num(high - mean), markersize=4, **look)
        canvas.axes.axvline(0, color="black", linewidth=0.8)
        return _rows(canvas, others, f"cumulative {canvas.measure} minus that of {canvas.name(base)}")


def _binned(values: Array) -> Array:
    edges = np.unique([0, *np.geomspace(1, values.shape[-1], MOST_BINS).round().astype(int)])
    return np.add.reduceat(values, edges[:-1], -1) / np.diff(edges)


def _curves(canvas: Canvas, curve_of: Callable[[pd.DataFrame], Curve], across: str, up: str) -> Axes:
    axes = canvas.axes
    agents = canvas.agents()
    lowest = 0.0
    for number, (label, rows) in enumerate(agents.items()):
        x, (mean, low, high) = curve_of(rows)
        look = canvas.looks[label]
        along = np.log(x + 1e-9) if axes.get_xscale() == "log" else x
        # Each agent is marked at places of its own, so that no bar hides another.
        places = along[0] + np.ptp(along) * (np.arange(MARKS) + (number + 1) / len(agents)) / MARKS
        marks = np.unique(np.abs(along[:, None] - places).argmin(0))
        axes.plot(x, mean, label=canvas.name(label), gid="agent", markevery=marks.tolist(), markersize=3.5, **look)
        if len(agents) <= MOST_BANDS:
            axes.fill_between(x, low, high, color=look["color"], alpha=0.15, linewidth=0)
        else:
            axes.vlines(x[marks], low[marks], high[marks], color=look["color"], linewidth=0.7, alpha=0.8)
        lowest = min(lowest, mean.min())
    if canvas.column == "regret":  # one bad episode can send a symmetric interval far below any possible mean
        axes.set_ylim(bottom=max(axes.get_ylim()[0], lowest - 0.05 * (axes.get_ylim()[1] - lowest)))
    axes.set(xlabel=across, ylabel=paper.typeset(up, 30))
    canvas.legend()
    return axes


def _rows(canvas: Canvas, labels: list[str], across: str) -> Axes:
    axes = canvas.axes
    names = [paper.typeset(canvas.name(label), 20) for label in labels]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=paper.typeset(across, 30), ylim=(max(1, len(names)) - 0.5, -0.5))
    if canvas.is_new:
        lines = max((name.count("\n") + 1 for name in names), default=1)
        paper.figure_of(axes).set_figheight(
            0.9 + len(names) * (0.1 + 0.13 * lines) + 0.13 * axes.get_xlabel().count("\n")
        )
    return axes
