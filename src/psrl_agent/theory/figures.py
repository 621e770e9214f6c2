"""A claim's figures, and the fit of a regret curve's exponent where the curve is above its floor."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from gp_mdp_envs.checks import Array
from psrl_agent.reporting import charts
from psrl_agent.reporting.statistics import Estimate, estimate
from psrl_agent.theory import evidence
from psrl_agent.theory.studies import StudyOutcome

DATA_STYLES = (0, 1, 4, 5, 6)  # none is dotted, as a bound's shape is
ABOVE_FLOOR = 2
CLEAR_OF_FLOOR = 5  # a curve that ends below so many floors is marked
FEWEST_EPISODES = 3


class Figures:
    """Use it inside `charts.style()`."""

    def __init__(self) -> None:
        self._drawn: list[tuple[str, Figure]] = []

    def axes(self, caption: str, *, height: float = 4.0) -> Axes:
        return self._new(caption, height).add_subplot()

    def panels(self, caption: str, count: int) -> Sequence[Axes]:
        """For a logarithmic x. They share the first one's legend."""
        columns, rows = min(count, 2), math.ceil(count / 2)
        figure = self._new(caption, 3.0 + rows)
        return [figure.add_subplot(rows, columns, index + 1) for index in range(count)]

    def finished(self) -> list[tuple[str, Figure]]:
        for _, figure in self._drawn:
            first, *others = figure.axes
            if others:
                for axes in figure.axes:
                    if axes.get_xlim()[1] > 3000:  # such long numbers leave room for the decades only
                        axes.xaxis.set_major_locator(LogLocator())
                figure.legend(*first.get_legend_handles_labels(), loc="outside lower center", ncols=3)
            else:
                charts.finish(first)
        return self._drawn

    def _new(self, caption: str, height: float) -> Figure:
        figure = charts.new_figure()
        figure.set_figheight(height)
        self._drawn.append((caption, figure))
        return figure


def draw_shape(axes: Axes, x: Array, shape: Array, *, through: float, label: str, at: int = -1, index: int = 2) -> None:
    """A bound with an unknown constant, scaled to meet the data at one point."""
    axes.plot(x, shape * through / shape[at], label=label, linewidth=1.6, linestyle=":", color=charts.colour_of(index))


def episodes_above_floor(outcome: StudyOutcome) -> int:
    """Until the mean regret over the latest half of the episodes first falls to ABOVE_FLOOR floors."""
    totals = np.concatenate([[0], outcome.regret.mean(0).cumsum()])
    ends = np.arange(1, outcome.regret.shape[1] + 1)
    recent = (totals[ends] - totals[ends // 2]) / (ends - ends // 2)
    below = np.flatnonzero(recent < ABOVE_FLOOR * outcome.measured["floor"].mean())
    return int(below[0]) if len(below) else len(ends)


def fitted_rate(name: str, outcome: StudyOutcome, bound: float) -> evidence.Check:
    """Over the last tenfold of T that is above the floor."""
    span = _span(outcome)
    if not len(span):
        unknown = Estimate(*np.full(3, np.nan))
        return evidence.at_most(f"{name}: exponent (too few episodes are above the floor)", unknown, bound)
    steps = outcome.steps[span]
    # The bound hides about (d + 2)/2 powers of log T, each of which adds 1 / log T to its slope.
    logarithms = (outcome.task.input_dim + 2) / 2 / np.log(steps).mean()
    fitted = evidence.exponent(steps, outcome.regret.cumsum(1)[:, span])
    quantity = f"{name}: exponent over T = {steps[0]:,} to {steps[-1]:,}"
    return evidence.at_most(quantity, fitted, bound, slack=evidence.SLACK, doubt=logarithms)


def draw_rate(axes: Axes, outcome: StudyOutcome, bound: float, *, title: str, label: str) -> None:
    """The curve, its floor, and the bound's slope over the span that is fitted."""
    steps = outcome.steps
    totals = outcome.regret.cumsum(1)
    span = _span(outcome)
    shown = evidence.log_spaced(1, len(steps)) - 1
    curve = estimate(totals[:, shown])
    charts.band(axes, steps[shown], curve, 0, label)
    floor = outcome.measured["floor"].mean()
    axes.plot(steps[shown], floor * (shown + 1), "-.", color=charts.colour_of(3), label="floor")
    if len(span):
        start = totals[:, span[0]].mean()
        draw_shape(axes, steps[span], steps[span] ** bound, through=start, at=0, label="the bound's slope")
    charts.log_scale(axes, "x", "y")
    latest = outcome.regret[:, -max(1, len(steps) // 10) :].mean()
    met = ", met" if latest < CLEAR_OF_FLOOR * floor else ""
    axes.set(title=f"{title}\nfloor {floor:.2g} per episode{met}", xlabel="T", ylabel="cumulative regret")
    if (least := curve.mean.min()) > 0:  # an interval that reaches zero, or a tiny floor, would flatten the curve
        axes.set_ylim(bottom=np.clip(floor * len(steps) / 3, least / 30, least / 3))


def _span(outcome: StudyOutcome) -> Array:
    """Indices of episodes, or none if there are too few to fit."""
    last = episodes_above_floor(outcome)
    return evidence.log_spaced(last / 10, last) - 1 if last >= FEWEST_EPISODES else np.zeros(0, dtype=int)
