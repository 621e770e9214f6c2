"""An entry point. Stored specs, such as a Minari dataset's, name it."""

from gp_mdp_envs.envs.bandit import GPBanditEnv

__all__ = ["GPBanditEnv"]
