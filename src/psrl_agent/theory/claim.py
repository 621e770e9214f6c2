"""What each claim provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes

from gp_mdp_envs.checks import Array
from psrl_agent.bench import charts
from psrl_agent.theory.evidence import Check
from psrl_agent.theory.sizes import Sizes
from psrl_agent.theory.studies import Outcome, Study

Outcomes = Mapping[Any, Outcome]
NewAxes = Callable[[str], Axes]
"""Starts a figure with this caption."""


@dataclass(frozen=True)
class Claim:
    name: str
    statement: str
    method: str
    studies: Callable[[Sizes], dict[Any, Study]]
    judge: Callable[[Outcomes, Sizes, NewAxes], list[Check]]
    """Given each study's outcome under the study's key, it draws the figures and returns the checks."""


def draw_shape(axes: Axes, x: Array, shape: Array, *, through: float, label: str, at: int = -1, index: int = 2) -> None:
    """A bound with an unknown constant, scaled to meet the data at one point."""
    style: Any = {"linewidth": 1.6, "linestyle": ":", "color": charts.colour_of(index)}
    axes.plot(x, shape * through / shape[at], label=label, **style)
