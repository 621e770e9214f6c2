"""Scoring whoever plays."""

import math
import warnings
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import TaskEnv
from gp_mdp_envs.envs.layers import truth_of
from gp_mdp_envs.oracle.solutions import Solution
from gp_mdp_envs.oracle.solving import solve

UNSCORED = (
    "episodes are being reset before RecordRegret sees them end, so they are not scored. If a time limit is outside "
    "it, put that inside: RecordRegret(gym.make(..., max_episode_steps=N))"
)


class RecordRegret(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Records the regret of each finished episode in `regrets`, and in `info["regret"]`, which is NaN until then.

    The regret is Σ_h V*_h(s_h) − Q*_h(s_h, a_h), never clipped at zero. Where the solution is not exact, it is its
    value minus the episode's return.

    Args:
        env: One of this package's environments. Regret is of the unwrapped one, so wrappers that rescale states or
            actions may go on either side. A time limit must go inside.
        solution: What `solve` gave for the same MDP, which saves solving again.
    """

    def __init__(self, env: gym.Env, solution: Solution | None = None) -> None:
        core = getattr(env, "unwrapped", None)
        if not isinstance(core, TaskEnv) or (mdp := truth_of(env)) is None:
            hint = "; for a vector use VectorRecordRegret" * isinstance(env, gym.vector.VectorEnv)
            raise TypeError(f"env must be a single gp_mdp_envs environment such as GPMDP-v0, got {env!r}{hint}")
        if solution is not None:
            if not isinstance(solution, Solution):
                raise TypeError(f"solution must be what solve(env) returns, got {solution!r}")
            if difference := solution.difference_from(mdp):
                raise ValueError(f"solution solves another MDP than this environment's: {difference}; leave it out")
            solution.warn_of_doubt()
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._core, self._solution, self._horizon = core, solution, mdp.task.horizon
        self._regrets: list[float] = []
        self._steps = self._abandoned = 0
        self._has_warned = False
        self._mdp_seed = core.mdp_seed

    @property
    def regrets(self) -> Array:
        """[episodes], in the reward's units."""
        if self._solution:
            self._solution.require_unrefuted()
        if self._abandoned and not self._regrets:
            self._warn_once(UNSCORED)
        return np.array(self._regrets)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._steps, self._abandoned = 0, self._abandoned + (self._steps > 0)
        if self._abandoned > 1:  # one is usual, when a budget of steps runs out
            self._warn_once(UNSCORED)
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "regret": math.nan}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        before = self._core.gp_mdp_receipt
        observation, reward, terminated, truncated, info = self.env.step(action)
        receipt, info = self._core.gp_mdp_receipt, {**info, "regret": math.nan}
        if receipt is None or receipt is before:  # as when a wrapper spends the step on a reset
            return observation, reward, terminated, truncated, info
        expected, (self._steps, _, paid, _) = self._steps + 1, receipt
        if self._steps > expected or not math.isclose(reward, paid, rel_tol=1e-5, abs_tol=1e-30):
            changed = "what one step is" if self._steps > expected else "the rewards"
            self._warn_once(f"a wrapper inside RecordRegret changes {changed}; regret is still of the unwrapped MDP")
        if terminated or truncated:
            steps, self._steps, self._abandoned = self._steps, 0, 0
            if steps != self._horizon:
                raise ValueError(
                    f"a wrapper ended the episode after {steps} of the MDP's {self._horizon} steps, so its regret is "
                    "not defined; for shorter episodes, pass horizon= or max_episode_steps= to gym.make"
                )
            if self._solution is None or self._mdp_seed != self._core.mdp_seed:  # a reset can change the MDP
                self._solution, self._mdp_seed = solve(self.env), self._core.mdp_seed
            inputs = self._core.episode_inputs()
            self._regrets.append(self._solution.episode_regret(inputs, given_start=self._core.start_was_given))
            info["regret"] = self._regrets[-1]
        return observation, reward, terminated, truncated, info

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            warnings.warn(message, stacklevel=3)
        self._has_warned = True
