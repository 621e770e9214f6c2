"""The figure of how long agents take to succeed for the first time, against a swept parameter."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from psrl_agent.reporting import paper
from psrl_agent.reporting.curves import Canvas, drawing
from psrl_agent.reporting.sweeps import laid_out, lines_of, ordered

NEVER = 2.2  # times the budget: the height of the runs that never succeed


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
    lines, budget = list(lines_of(canvas, runs, ("first", "min"), parameter, fixed)), frame["episode"].max()
    places = laid_out(axes, ordered(frame[parameter]))
    is_log, x = axes.get_xscale() == "log", np.array(list(places.values()))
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
