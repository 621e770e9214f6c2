"""The figures of one claim."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from gp_mdp_envs.checks import Array
from psrl_agent.reporting import charts

DATA_STYLES = (0, 1, 4, 5, 6)  # none is dotted, as a bound's shape is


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
    style: Any = {"linewidth": 1.6, "linestyle": ":", "color": charts.colour_of(index)}
    axes.plot(x, shape * through / shape[at], label=label, **style)
