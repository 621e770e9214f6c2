"""The look that all figures share, and their files."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from gp_mdp_envs.checks import Array
from psrl_agent.reporting.statistics import Estimate

# Okabe and Ito's colour-blind safe palette. Dashes differ as well, for print.
COLOURS = ("#0072B2", "#E69F00", "#000000", "#999999", "#D55E00", "#CC79A7", "#009E73", "#56B4E9")
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
STYLE: Any = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "grid.alpha": 0.25,
    "legend.fontsize": "small",
    "legend.frameon": False,
    "legend.handlelength": 3,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.hashsalt": "",
    "text.parse_math": False,
}
_NO_DATE: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Make, draw and encode figures inside this block."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # labels are users' text, and may not fit
        yield


def new_figure(*, columns: int = 1, rows: int = 1) -> Figure:
    return Figure(figsize=(6.4 * columns, 4.0 * rows), layout="constrained")


def encode(figure: Figure, kind: str, *, dpi: int = 130) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=dpi, metadata=_NO_DATE[kind])
    figure.set_layout_engine("none")  # laying out is half the time, and once is enough
    return file.getvalue()


def colour_of(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def band(axes: Axes, x: Array, estimate: Estimate, index: int, label: str) -> None:
    """A mean and its interval, in the index-th colour and dashes."""
    dashes = DASHES[index % len(DASHES)]
    marker = "o" if len(x) < 12 else ""
    axes.plot(x, estimate.mean, label=label, color=colour_of(index), linestyle=dashes, marker=marker, markersize=4)
    axes.fill_between(x, estimate.low, estimate.high, color=colour_of(index), alpha=0.13, linewidth=0)


def finish(axes: Axes) -> None:
    """Add a legend where it hides no curve, and keep a logarithmic scale to the decades that matter."""
    if axes.get_yscale() == "log":
        bottom, top = axes.get_ylim()
        lowest = min(y for line in axes.lines for y in (top, *np.ravel(line.get_ydata())) if y > 0)
        axes.set_ylim(max(bottom, lowest / 2), top)  # an interval can reach zero
    if lines := [line for line in axes.lines if not str(line.get_label()).startswith("_child")]:
        labels = [str(line.get_label()) for line in lines]
        axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(lines) // 20)


def log_scale(axes: Axes, *which: str) -> None:
    """With plain numbers on the ticks, as the style does not parse formulas."""
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = axes.xaxis if name == "x" else axes.yaxis
        axis.set_major_locator(LogLocator(subs=(1, 3), numticks=12))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
