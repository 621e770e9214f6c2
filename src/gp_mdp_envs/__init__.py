"""Gymnasium environments whose dynamics are drawn from GP priors, and whose regret can be measured.

Importing the package registers its ids. The names in `__all__` are its public interface.
"""

from gp_mdp_envs import catalog
from gp_mdp_envs.oracle import solve
from gp_mdp_envs.prior import Prior
from gp_mdp_envs.regret import RecordRegret
from gp_mdp_envs.solutions import Solution

__all__ = ["Prior", "RecordRegret", "Solution", "solve"]

catalog.register()
