"""Figures against a swept parameter: a run's total, and the episodes to its first success."""

import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Real

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gp_mdp_envs.checks import Array
from psrl_agent.reporting import paper
from psrl_agent.reporting.curves import Canvas, drawing
from psrl_agent.reporting.frames import notes_of, shown_label, unswept

MOST_PANELS = 24
MOST_TICKS = 8
NEVER = 2.2  # times the budget: the height of the runs that never succeed


def plot_sweep(frame: pd.DataFrame, parameter: str, axes: Axes | None = None) -> Axes:
    """One line per agent, with 95% intervals. An agent that does not have the parameter is a level line.

    Args:
        frame: The results of a sweep.
        parameter: The swept column.
        axes: To draw on, and to return; by default new ones.
    """
    with drawing(frame, axes) as canvas:
        draw_totals(canvas, parameter)
        canvas.legend()
        return canvas.axes


def sweep_figures(frame: pd.DataFrame, draw: Callable[..., None]) -> Iterator[tuple[str, str, Figure]]:
    """One for each environment and parameter, with a panel for each value of a second. Use it in `paper.style()`."""
    swept = notes_of(frame).swept
    for env, rows in frame.groupby(_mapped(frame["env"], swept), sort=False) if swept else ():
        for parameter in (name for name in swept if rows[name].nunique() > 1):
            has_it = rows[parameter].notna()
            others = [name for name in swept if name != parameter and rows.loc[has_it, name].notna().any()]
            unrelated = [name for name in swept if name != parameter and name not in others]
            yield env, parameter, _panels(rows[rows[unrelated].isna().all(axis=1)], parameter, others[:1], draw)


def _panels(frame: pd.DataFrame, parameter: str, second: list[str], draw: Callable[..., None]) -> Figure:
    parts = {"": frame}
    for name in second:
        values = ordered(frame[name])[:MOST_PANELS]
        parts = {f"{name} = {_text(value)}": frame[(frame[name] == value) | frame[name].isna()] for value in values}
    columns = min(len(parts), 3 if len(parts) in (5, 6, 9) else 4)
    rows = math.ceil(len(parts) / columns)
    figure = paper.new_figure() if len(parts) == 1 else paper.new_figure("page", height=0.3 + 1.8 * rows)
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    lines: dict[str, Line2D] = {}
    for axes, (title, part) in zip(panels, parts.items(), strict=False):
        draw(Canvas(part, axes), parameter, fixed=second)
        axes.set_title(paper.typeset(title, 26))
        axes.set_ylabel(axes.get_ylabel() if axes in panels[::columns] else "")
        lines |= {str(line.get_label()): line for line in axes.lines if line.get_gid() == "agent"}
    for axes in panels[len(parts) :]:
        axes.remove()
    paper.legend_above(figure, list(lines.values()), list(lines), grow=True)
    return figure


def lines_of(
    canvas: Canvas, frame: pd.DataFrame, total: tuple[str, str], parameter: str, fixed: list[str] | None
) -> Iterator[tuple[pd.DataFrame, paper.LineStyle]]:
    """For each line of a figure, a row per run and how the line looks. `total` is a column, and how to reduce it."""
    swept = canvas.notes.swept
    if parameter not in swept or frame[parameter].isna().all():
        raise ValueError(f"parameter must be a swept column ({', '.join(swept) or 'there is none'}), got {parameter!r}")
    if len(envs := _mapped(frame["env"], swept).unique()) > 1:
        raise ValueError(f"frame has the environments {', '.join(envs)}; choose the rows of one")
    runs = frame.groupby(["env", "agent", "mdp_seed"], sort=False, as_index=False).agg(
        dict([total]) | dict.fromkeys(swept, "first")
    )
    runs["series"] = _mapped(runs["agent"], swept)
    line = pd.Series("", runs.index)
    for name in (name for name in swept if name not in (parameter, *(fixed or ())) and runs[name].nunique() > 1):
        line += runs[name].map(lambda value, name=name: "" if pd.isna(value) else f" {name}={_text(value)}")
    groups = dict(tuple(runs.groupby(["series", line], sort=False)))
    looks = canvas.looks
    if any(more for _, more in groups):
        looks = paper.looks_of(
            {
                series + more: canvas.notes.names.get(rows["agent"].iloc[0], series)
                for (series, more), rows in groups.items()
            }
        )
    for (series, more), rows in groups.items():
        missing = sum(
            canvas.notes.missing.get(e, {}).get(a, 0) for e, a in {*zip(rows["env"], rows["agent"], strict=True)}
        )
        label = shown_label(series, canvas.notes.labels) + more + (f" ({missing} missing)" if missing else "")
        yield rows, looks[series + more] | {"label": label, "gid": "agent"}


def draw_totals(canvas: Canvas, parameter: str, fixed: list[str] | None = None) -> None:
    axes = canvas.axes
    lines = list(lines_of(canvas, canvas.frame, (canvas.column, "sum"), parameter, fixed))
    places = laid_out(axes, ordered(canvas.frame[parameter]))
    for rows, look in lines:
        if rows[parameter].isna().all():
            mean, low, high = canvas.estimate_total(rows, rows[canvas.column].to_numpy())
            axes.axhline(float(mean), **look).set_marker("")
            axes.axhspan(*np.nan_to_num([low, high], nan=float(mean)), color=look["color"], alpha=0.1, linewidth=0)
            continue
        values = ordered(rows[parameter])
        totals = [rows.loc[rows[parameter] == value, canvas.column].to_numpy() for value in values]
        mean, low, high = np.array([canvas.estimate_total(rows, each) for each in totals]).T
        x = [places[value] for value in values]
        axes.plot(x, mean, markersize=4, **look)
        axes.errorbar(x, mean, np.nan_to_num(high - mean), fmt="none", ecolor=look["color"], linewidth=0.7, capsize=2)
    axes.set(xlabel=paper.typeset(parameter), ylabel=paper.typeset(f"cumulative {canvas.measure}", 30))


def laid_out(axes: Axes, values: list[object]) -> dict[object, float]:
    """Each value's place. The axis is logarithmic if that spaces them more evenly."""
    places = np.array(values, dtype=float) if all(map(_is_number, values)) else np.arange(len(values), dtype=float)

    def unevenness(x: Array) -> float:
        return float(np.diff(x).max() / np.diff(x).min())

    is_log = len(places) > 2 and places[0] > 0 and unevenness(np.log(places)) < unevenness(places)
    axes.set_xscale("log" if is_log else "linear")
    if len(values) <= MOST_TICKS or not _is_number(values[0]):
        axes.set_xticks(places, [paper.typeset(_text(value), max(8, 40 // len(values))) for value in values])
        axes.minorticks_off()
    return dict(zip(values, places.tolist(), strict=True))


def ordered(column: pd.Series) -> list[object]:
    values = list(column.dropna().unique())
    return sorted(values) if all(map(_is_number, values)) else values


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _text(value: object) -> str:
    return f"{value:g}" if _is_number(value) else str(value)


def _mapped(labels: pd.Series, swept: Sequence[str]) -> pd.Series:
    return labels.map({label: unswept(label, swept) for label in labels.unique()})


def plot_first_success(frame: pd.DataFrame, parameter: str, axes: Axes | None = None) -> Axes:
    """A dot for each run and a line through the medians. Runs that never succeed are counted in a band at the top.

    Args:
        frame: The results of a sweep.
        parameter: The swept column.
        axes: To draw on, and to return; by default new ones.
    """
    with drawing(frame, axes) as canvas:
        draw_first_success(canvas, parameter)
        canvas.legend()
        return canvas.axes


def has_successes(frame: pd.DataFrame) -> bool:
    return "success" in frame and frame["success"].notna().any() and frame["success"].dropna().isin([0, 1]).all()


def draw_first_success(canvas: Canvas, parameter: str, fixed: list[str] | None = None) -> None:
    frame, axes = canvas.frame, canvas.axes
    if not has_successes(frame):
        raise ValueError('frame has no successes to draw; they come from an environment\'s info["is_success"]')
    runs = frame.assign(first=frame["episode"].where(frame["success"] == 1, np.inf))
    lines = list(lines_of(canvas, runs, ("first", "min"), parameter, fixed))
    budget = frame["episode"].max()
    places = laid_out(axes, ordered(frame[parameter]))
    is_log = axes.get_xscale() == "log"
    x = np.array(list(places.values()))
    gap = np.diff(np.log(x) if is_log else x).min() if len(x) > 1 else 1.0
    for number, (rows, look) in enumerate(lines):
        shift = 0.75 * gap * ((number + 0.5) / len(lines) - 0.5)  # so that no agent hides another
        across, medians = [], []
        for value in ordered(rows[parameter]) or places:  # an agent without the parameter stands at every value
            firsts = rows["first"][(rows[parameter] == value) | rows[parameter].isna()].to_numpy()
            across.append(places[value] * np.exp(shift) if is_log else places[value] + shift)
            medians.append(np.median(firsts))
            found = firsts[np.isfinite(firsts)]
            axes.plot(np.full(len(found), across[-1]), found, ".", markersize=2.5, alpha=0.45, color=look["color"])
            if never := len(firsts) - len(found):
                size = paper.FONT - 2.5
                axes.text(
                    across[-1], NEVER * budget, str(never), color=look["color"], size=size, ha="center", va="center"
                )
        axes.plot(across, np.where(np.isfinite(medians), medians, np.nan), markersize=4, **look)
    axes.set_yscale("log")
    axes.axhspan(NEVER * budget / 1.45, NEVER * budget * 1.45, color="0.93", linewidth=0, zorder=0)
    ticks = [tick for power in range(9) for tick in (10**power, 3 * 10**power) if tick <= budget]
    axes.set_yticks([*ticks, NEVER * budget], [*map(str, ticks), "never"])
    axes.tick_params(axis="y", which="minor", left=False, labelleft=False)
    ends = (np.log(x) if is_log else x)[[0, -1]] + np.array([-gap, gap]) / 2
    axes.set(xlim=np.exp(ends) if is_log else ends, ylim=(0.8, NEVER * budget * 1.45))
    axes.set(xlabel=paper.typeset(parameter), ylabel="episodes to the first success")
