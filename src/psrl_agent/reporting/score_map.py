"""Where each agent is strong and weak."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from psrl_agent.reporting import paper


def score_map(scores: Mapping[str, Mapping[str, float]]) -> Figure:
    """A row for each agent and a column for each task, shaded from random play's score to optimal play's."""
    names, table = list(next(iter(scores.values()))), np.array([list(row.values()) for row in scores.values()])
    figure = paper.new_figure(height=0.85 + 0.19 * len(table))
    axes = figure.add_subplot()
    axes.imshow(table, cmap="YlGnBu", vmin=0, vmax=1, aspect="auto")
    for (row, column), score in np.ndenumerate(table):
        colour, text = "white" if score > 0.55 else "black", f"{score:z.2f}".replace("-", "−")
        axes.text(column, row, text, color=colour, ha="center", va="center", fontsize=paper.FONT - 2)
    axes.set_yticks(range(len(table)), [paper.typeset(agent, 24) for agent in scores], fontsize=paper.FONT - 1)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="left", rotation_mode="anchor", fontsize=paper.FONT - 1)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    if names[0] == "overall":  # the mean of the others
        axes.axvline(0.5, color="white", linewidth=2)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    return figure
