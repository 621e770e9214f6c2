"""The one-step special case: the unknown function is the reward."""

from collections.abc import Mapping, Sequence

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import TaskEnv, action_box, checked_options, kernel_scales
from gp_mdp_envs.envs.families import Drawn
from gp_mdp_envs.envs.telling import ALL
from gp_mdp_envs.functions.prior import KernelLike, Prior
from gp_mdp_envs.mdp.task import Task


class GPBanditEnv(TaskEnv):
    """An episode is one action a, paid f(a) + N(0, σ²), where `mdp_seed` picks f. The observation is always 0."""

    def __init__(
        self,
        *,
        mdp_seed: int = 0,
        action_dim: int = 2,
        noise_std: float = 0.1,
        action_bound: float = 1.0,
        kernel: KernelLike = "rbf",
        lengthscale: ArrayLike | None = None,
        signal_std: float | None = None,
        tell: Sequence[str] = ALL,
        render_mode: str | None = None,
    ) -> None:
        noise_std = checks.positive("noise_std", noise_std)
        low, high = action_box(action_dim, action_bound)
        scales = kernel_scales(kernel, {"lengthscale": 0.4}, lengthscale=lengthscale, signal_std=signal_std)
        task = Task(
            state_dim=0,
            horizon=1,
            action_low=low,
            action_high=high,
            prior=Prior(kernel, noise_std=noise_std, **scales).frozen(action_dim),
            noise_std=noise_std,
            reward=None,
        )
        super().__init__(self._first_of(Drawn(task), mdp_seed, tell), render_mode=render_mode)
        self.observation_space = gym.spaces.Box(-1.0, 1.0, (1,), dtype=np.float64)

    def mean_reward(self, actions: ArrayLike) -> Array:
        """The true f, for oracles and plots: [..., action_dim] -> [...]."""
        return self._mdp.dynamics(self.task.inputs_of(np.zeros(0), actions))[..., 0]

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Array, dict[str, object]]:
        options = checked_options(options, "mdp_seed")
        super().reset(seed=seed)
        self._use_mdp(options)
        self._step = 0
        return np.zeros(1), {}

    def step(self, action: ArrayLike) -> tuple[Array, float, bool, bool, dict[str, object]]:
        x = np.array(self._clipped_action(action))
        reward = self._mdp.task.arrive(self._mdp.dynamics.at_point(x), self.np_random.standard_normal(1))
        self._step, self._trail = 1, [*self._trail[-199:], x]  # the picture shows recent rounds
        self.gp_mdp_receipt = 1, x, float(reward[0]), x[:0]
        if self.render_mode == "human":
            self.render()
        return np.zeros(1), float(reward[0]), True, False, {}
