"""Scoring whoever plays."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.drawn import DrawnEnv
from gp_mdp_envs.oracle import solve
from gp_mdp_envs.solutions import Solution


class RecordRegret(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Records the regret of each finished episode in `regrets`, and in `info["regret"]` on its last step.

    The regret is Σ_h V*_h(s_h) − Q*_h(s_h, a_h), never clipped at zero. Where the solution is not exact, it is
    the reference's mean return minus the episode's. It is taken from the states and actions of the unwrapped
    environment, so wrappers that rescale them may go on either side.

    `solution` saves solving again, if you have `solve`'s result for the same MDP.
    """

    def __init__(self, env: gym.Env, solution: Solution | None = None) -> None:
        core = getattr(env, "unwrapped", None)
        if not isinstance(core, DrawnEnv):
            raise TypeError(f"env must be a single gp_mdp_envs environment such as GPMDP-v0, got {env!r}")
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._core, self._solution = core, solution
        self._regrets: list[float] = []

    @property
    def regrets(self) -> Array:
        return np.array(self._regrets)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            solution = self._solution or solve(self._core)
            self._regrets.append(solution.episode_regret(self._core.episode_inputs()))
            info = {**info, "regret": self._regrets[-1]}
        return observation, reward, terminated, truncated, info
