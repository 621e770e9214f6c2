"""Figures for print: their sizes, their legends, how each agent looks, and the map of a suite's scores."""

import colorsys
import contextlib
import itertools
import re
import textwrap
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from psrl_agent.reporting import charts
from psrl_agent.reporting.markup import with_formulas

WIDTHS = {"column": 3.25, "page": 6.75}  # inches
FONT = 8.0
STYLE: Any = {"font.size": FONT, "legend.fontsize": FONT - 1, "lines.linewidth": 1.1, "text.parse_math": True}
# The n-th look has the n-th colour, dashes and marker.
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2, 1.2)), (0, (7, 1.5)), (0, (4, 1, 1, 1, 1, 1)))
MARKERS = "os.x^vDP*<>Xph+"
NAMES = (
    *("psrl", "greedy", "oracle", "random", "sac", "td3", "ppo", "pets", "tqc", "ucrl", "ts", "dqn", "ucb", "crossq"),
    *("pets-ts", "psrl-online", "best-draw", "greedy-online", "noisy-greedy", "bonus", "bonus-online"),
    *("shaped", "nearest", "pets-online", "sac-bonus", "constant", "pets-mean-online"),
)
# Okabe and Ito's, then from Paul Tol's colour-blind safe schemes. Those past NAMES are for variants of these agents.
COLOURS = (
    *charts.COLOURS,
    *("#663333", "#882255", "#77AADD", "#666633", "#EE8866", "#225555", "#99DDFF", "#332288", "#44AA99", "#997700"),
    *("#DDCC77", "#117733", "#88BB22", "#AA4499", "#555555", "#EE3377", "#CC3311", "#AA44FF", "#33BBEE"),
    *("#6699CC", "#994455", "#EECC66", "#004488"),
)
# For users' own agents, the strongest first. All are dark and fully saturated.
OWN_COLOURS = ("#D00020", "#6A00E0", "#0020D0", "#B000A0", "#007000", "#803000")
OWN_LINE = {"linewidth": 1.8, "zorder": 3}
LineStyle = dict[str, Any]
"""Keywords for Matplotlib's lines."""
_width = ContextVar("width", default=WIDTHS["column"])


@contextlib.contextmanager
def style(width: str | None = None) -> Iterator[None]:
    """New figures have that width, or that of any such block around this one, or a column's."""
    inches = WIDTHS[width] if width else _width.get()
    token = _width.set(inches)
    try:
        with charts.style(), matplotlib.rc_context(STYLE):
            yield
    finally:
        _width.reset(token)


def new_figure(width: str | None = None, *, height: float | None = None) -> Figure:
    inches = WIDTHS[width] if width else _width.get()
    return Figure(figsize=(inches, height or 1.35 + 0.22 * inches), layout="constrained")


def figure_of(axes: Axes) -> Figure:
    """The whole one, even if they lie in a subfigure."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def looks_of(names: Mapping[str, str]) -> dict[str, LineStyle]:
    """Line properties for each label, given the agents' names. Order does not matter, and no two share a colour.

    A built-in agent has its own, and a variant of one has those that follow from its label, unless another has taken
    them. Users' own agents get the strongest colours, in the order of their labels, and thicker lines on top.
    """
    own = sorted(label for label, name in names.items() if name not in NAMES)[: len(OWN_COLOURS)]
    looks = {
        label: {"color": OWN_COLOURS[n], "linestyle": DASHES[n], "marker": MARKERS[-4 - n]} | OWN_LINE
        for n, label in enumerate(own)
    }
    chosen: dict[str, int] = {}
    for label in sorted(names, key=lambda label: (label != names[label], len(label), label)):
        if names[label] in NAMES and NAMES.index(names[label]) not in chosen.values():
            chosen[label] = NAMES.index(names[label])
    for label in sorted(names.keys() - chosen.keys() - looks.keys()):
        start = zlib.crc32(label.encode())
        spare = len(COLOURS) - len(NAMES)
        tried = itertools.chain((len(NAMES) + (start + i) % spare for i in range(spare)), itertools.count(len(COLOURS)))
        chosen[label] = next(n for n in tried if n not in chosen.values())
    return looks | {
        label: {"color": _colour(n), "linestyle": DASHES[n % len(DASHES)], "marker": MARKERS[n % len(MARKERS)]}
        for label, n in chosen.items()
    }


def _colour(n: int) -> str:
    """Past the palette, hues step by the golden angle, and so never repeat."""
    return (
        COLOURS[n] if n < len(COLOURS) else to_hex(colorsys.hsv_to_rgb(n * 0.381966 % 1, 0.75, 0.55 + 0.15 * (n % 3)))
    )


def typeset(label: str, columns: int = 48) -> str:
    """For Matplotlib: in lines of about that many characters, and with only whole formulas parsed."""
    unbroken = re.sub(r"\$[^$]*\$", lambda match: match[0].replace(" ", "\0"), label)
    must_split = "$" not in label and any(len(word) > 1.5 * columns for word in label.split())
    lines = textwrap.wrap(unbroken, columns, break_on_hyphens=False, break_long_words=must_split) or [""]
    return "\n".join(with_formulas(line.replace("\0", " "), lambda text: text.replace("$", r"\$")) for line in lines)


def legend_above(parent: Axes | Figure, handles: Sequence[Line2D], labels: Sequence[str], *, grow: bool) -> None:
    """Of axes or of a figure, in as many columns as fit. With `grow`, the figure is made taller by its height."""
    is_figure = isinstance(parent, Figure)
    figure = parent if isinstance(parent, Figure) else figure_of(parent)
    room = parent.bbox.width * (0.97 if is_figure else 1.0)
    place: Any = {"loc": "outside upper center"} if is_figure else {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
    texts = [typeset(label, max(12, int(15 * room / figure.dpi) - 6)) for label in labels]
    for columns in range(min(len(texts), 6), 0, -1):
        legend = parent.legend(
            handles,
            texts,
            ncols=columns,
            frameon=False,
            columnspacing=1,
            handlelength=2.6,
            handletextpad=0.5,
            borderpad=0,
            **place,
        )
        if columns == 1 or legend.get_window_extent().width <= room:
            break
        legend.remove()
    if grow:
        figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)


def score_map(scores: Mapping[str, Mapping[str, float]]) -> Figure:
    """A row for each agent and a column for each task, shaded from random play's score to optimal play's."""
    names = list(next(iter(scores.values())))
    table = np.array([list(row.values()) for row in scores.values()])
    figure = new_figure(height=0.85 + 0.19 * len(table))
    axes = figure.add_subplot()
    axes.imshow(table, cmap="YlGnBu", vmin=0, vmax=1, aspect="auto")
    for (row, column), score in np.ndenumerate(table):
        colour = "white" if score > 0.55 else "black"
        text = f"{score:z.2f}".replace("-", "−")
        axes.text(column, row, text, color=colour, ha="center", va="center", fontsize=FONT - 2)
    axes.set_yticks(range(len(table)), [typeset(agent, 24) for agent in scores], fontsize=FONT - 1)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="left", rotation_mode="anchor", fontsize=FONT - 1)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    if names[0] == "overall":  # the mean of the others
        axes.axvline(0.5, color="white", linewidth=2)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    return figure
