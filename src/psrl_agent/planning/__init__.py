"""Choosing a planner, and the policies that only agents need. The grid and iCEM planners are in gp_mdp_envs."""
