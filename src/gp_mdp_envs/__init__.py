"""Gymnasium environments whose dynamics are drawn from GP priors, and whose regret can be measured.

Importing the package registers its ids. The names in `__all__` are its public interface.
"""

from gp_mdp_envs.envs import catalog
from gp_mdp_envs.envs.mdp_env import MDPEnv
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.planning import Planner, Policy
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.oracle.regret import RecordRegret, VectorRecordRegret
from gp_mdp_envs.oracle.solutions import Solution
from gp_mdp_envs.oracle.solving import solve

__all__ = [
    "MDP",
    "Function",
    "MDPEnv",
    "Planner",
    "Policy",
    "Prior",
    "RecordRegret",
    "Solution",
    "Task",
    "VectorRecordRegret",
    "solve",
]

catalog.register()
