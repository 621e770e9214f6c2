"""Posterior sampling reinforcement learning with Gaussian processes, and its relatives.

The names in `__all__` are the package's public interface.
"""

from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.planners.grid.planner import GridPlanner
from gp_mdp_envs.planners.mpc import SamplingPlanner
from gp_mdp_envs.planners.value.planner import ValuePlanner
from psrl_agent.agents.agent import Agent
from psrl_agent.agents.algorithms import (
    GPPSRL,
    GPTS,
    GPUCB,
    GPUCRL,
    GPBestDraw,
    GPBonus,
    GPGreedy,
    GPNoisyGreedy,
    OnlinePSRL,
)
from psrl_agent.agents.plant import Plant
from psrl_agent.models.posterior import Posterior
from psrl_agent.reporting.belief_plot import plot_belief

__all__ = [
    "GPPSRL",
    "GPTS",
    "GPUCB",
    "GPUCRL",
    "Agent",
    "GPBestDraw",
    "GPBonus",
    "GPGreedy",
    "GPNoisyGreedy",
    "GridPlanner",
    "OnlinePSRL",
    "Plant",
    "Posterior",
    "Prior",
    "SamplingPlanner",
    "ValuePlanner",
    "plot_belief",
]
