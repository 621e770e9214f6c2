"""A benchmark's figures, as functions from its frame of results to Matplotlib axes."""

from psrl_agent.reporting.curves import (
    plot_cumulative,
    plot_differences,
    plot_exploit_regret,
    plot_per_episode,
    plot_spread,
    plot_wall_time,
)
from psrl_agent.reporting.sweeps import plot_first_success, plot_sweep

__all__ = [
    "plot_cumulative",
    "plot_differences",
    "plot_exploit_regret",
    "plot_first_success",
    "plot_per_episode",
    "plot_spread",
    "plot_sweep",
    "plot_wall_time",
]
