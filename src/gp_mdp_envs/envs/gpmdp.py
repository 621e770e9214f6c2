"""The Gymnasium environment whose dynamics are a draw from a GP prior."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from gp_mdp_envs import checks
from gp_mdp_envs.envs.base import action_box, kernel_scales
from gp_mdp_envs.envs.families import Drawn, Family, WithNuisance
from gp_mdp_envs.envs.mdp_env import MDPEnv
from gp_mdp_envs.envs.telling import ALL
from gp_mdp_envs.functions.prior import KernelLike, MeanLike, Prior
from gp_mdp_envs.mdp.bumps import Bump, Bumps
from gp_mdp_envs.mdp.rewards import RewardFunction
from gp_mdp_envs.mdp.task import LARGEST_DIM, Task


class FamilyEnv(MDPEnv):
    """The MDP that `mdp_seed` picks from a family, with any `nuisance`. Its task has what `tell` names."""

    family: Family

    def __init__(
        self, family: Family, *, mdp_seed: int, tell: Sequence[str], nuisance: int, render_mode: str | None
    ) -> None:
        if count := checks.integer("nuisance", nuisance, least=0, most=LARGEST_DIM - family.task.state_dim):
            family = WithNuisance(family, count)
        super().__init__(self._first_of(family, mdp_seed, tell), render_mode=render_mode)


class GPMDPEnv(FamilyEnv):
    """s₁ ~ N(0, σ²I) and s′ ~ N(f(s, a), σ²I), where `mdp_seed` picks f. See docs/environments.md."""

    def __init__(
        self,
        *,
        mdp_seed: int = 0,
        state_dim: int = 2,
        action_dim: int = 2,
        horizon: int = 20,
        noise_std: float = 0.1,
        action_bound: float = 1.0,
        kernel: KernelLike = "rbf",
        lengthscale: ArrayLike | None = None,
        signal_std: float | None = None,
        mean: MeanLike = "zero",
        start_mean: ArrayLike | None = None,
        start_std: ArrayLike | None = None,
        reward: RewardFunction | None = None,
        reward_bound: float = 1.0,
        tell: Sequence[str] = ALL,
        nuisance: int = 0,
        time_aware: bool = False,
        render_mode: str | None = None,
        _scales: Mapping[str, ArrayLike] | None = None,
        _bumps: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        state_dim = checks.integer("state_dim", state_dim, most=LARGEST_DIM)
        noise_std = checks.positive("noise_std", noise_std)
        low, high = action_box(action_dim, action_bound)
        scales = kernel_scales(kernel, _scales or {}, lengthscale=lengthscale, signal_std=signal_std)
        bumps = tuple(Bump(**{**each, "centre": tuple(each["centre"])}) for each in _bumps)
        task = Task(
            state_dim=state_dim,
            horizon=checks.integer("horizon", horizon),
            action_low=low,
            action_high=high,
            prior=Prior(kernel, mean=mean, noise_std=noise_std, **scales).frozen(state_dim + action_dim),
            noise_std=noise_std,
            start_mean=start_mean,
            start_std=start_std,
            reward=Bumps(bumps or (Bump((1.0,) * state_dim),)) if reward is None else reward,
            reward_bound=math.inf if reward_bound == math.inf else checks.positive("reward_bound", reward_bound),
            time_aware=checks.flag("time_aware", time_aware),
        )
        super().__init__(
            self._family_of(task), mdp_seed=mdp_seed, tell=tell, nuisance=nuisance, render_mode=render_mode
        )

    def _family_of(self, task: Task) -> Family:
        """Given the task that the arguments describe."""
        return Drawn(task)
