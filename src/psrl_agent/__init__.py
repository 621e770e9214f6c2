"""Posterior sampling reinforcement learning with Gaussian processes, and its relatives.

The names in `__all__` are the package's public interface.
"""

from gp_mdp_envs.grid.planner import GridPlanner
from gp_mdp_envs.prior import Prior
from gp_mdp_envs.sampling import SamplingPlanner
from psrl_agent.agents.algorithms import GPPSRL, GPTS, GPUCB, GPUCRL, GPGreedy
from psrl_agent.plotting import plot_belief

__all__ = ["GPPSRL", "GPTS", "GPUCB", "GPUCRL", "GPGreedy", "GridPlanner", "Prior", "SamplingPlanner", "plot_belief"]
