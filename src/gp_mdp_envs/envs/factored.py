"""Independent copies of the usual construction, side by side, whose optimal values add up."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from gp_mdp_envs import checks
from gp_mdp_envs.envs.families import Drawn, Family, Mixed
from gp_mdp_envs.envs.gpmdp import GPMDPEnv
from gp_mdp_envs.envs.telling import ALL
from gp_mdp_envs.envs.vector import GPMDPVectorEnv
from gp_mdp_envs.functions.prior import KernelLike, MeanLike
from gp_mdp_envs.mdp.bumps import BlockMean
from gp_mdp_envs.mdp.rewards import RewardFunction
from gp_mdp_envs.mdp.task import LARGEST_DIM, Task
from gp_mdp_envs.planners.grid import layout


class FactoredEnv(GPMDPEnv):
    """Every argument but `blocks` describes one block. The reward is the mean of theirs."""

    def __init__(
        self,
        *,
        mdp_seed: int = 0,
        blocks: int = 4,
        block_states: int = 2,
        block_actions: int = 1,
        horizon: int = 20,
        noise_std: float = 0.1,
        action_bound: float = 1.0,
        kernel: KernelLike = "rbf",
        lengthscale: ArrayLike | None = None,
        signal_std: float | None = None,
        mean: MeanLike = "zero",
        reward: RewardFunction | None = None,
        reward_bound: float = 1.0,
        tell: Sequence[str] = ALL,
        nuisance: int = 0,
        time_aware: bool = False,
        render_mode: str | None = None,
    ) -> None:
        states = checks.integer("block_states", block_states, most=layout.LARGEST_DIM)
        actions = checks.integer("block_actions", block_actions, most=layout.LARGEST_DIM)
        self._blocks = checks.integer("blocks", blocks, most=LARGEST_DIM // max(states, actions))
        super().__init__(
            mdp_seed=mdp_seed,
            state_dim=states,
            action_dim=actions,
            horizon=horizon,
            noise_std=noise_std,
            action_bound=action_bound,
            kernel=kernel,
            lengthscale=lengthscale,
            signal_std=signal_std,
            mean=mean,
            reward=reward,
            reward_bound=reward_bound,
            tell=tell,
            nuisance=nuisance,
            time_aware=time_aware,
            render_mode=render_mode,
        )

    def _family_of(self, block: Task) -> Family:
        task = dataclasses.replace(
            block,
            state_dim=self._blocks * block.state_dim,
            action_low=np.tile(block.action_low, self._blocks),
            action_high=np.tile(block.action_high, self._blocks),
            prior=dataclasses.replace(block.known_prior, blocks=self._blocks),
            reward=BlockMean(block.reward.function, self._blocks),
        )
        return Drawn(task)


class MixedEnv(FactoredEnv):
    """The same through a rotation of the states. The noise is isotropic, so the optimal values are the same too."""

    def _family_of(self, block: Task) -> Family:
        return Mixed(super()._family_of(block))


class FactoredVectorEnv(GPMDPVectorEnv):
    single_class = FactoredEnv


class MixedVectorEnv(GPMDPVectorEnv):
    single_class = MixedEnv
