"""The reward is a GP draw too."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.families import Drawn, Family
from gp_mdp_envs.envs.gpmdp import GPMDPEnv
from gp_mdp_envs.envs.vector import GPMDPVectorEnv
from gp_mdp_envs.functions.batches import DrawBatch
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.functions.spectral import SpectralSum
from gp_mdp_envs.mdp.bumps import ClippedWaves, is_ours
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.seeding import Stream, generator

DEVIATIONS = 3  # of the reward's prior within the bound, so that a draw is seldom clipped
LENGTHSCALE = 1.0


class DrawnReward(Drawn):
    def mdp(self, seed: int) -> MDP:
        frequencies, phases, amplitudes = self._waves(seed).coefficients
        reward = ClippedWaves(frequencies.T, phases, amplitudes[0], self.task.reward_bound)
        return MDP(replace(self.task, reward=reward), self.dynamics(seed))

    def rewards(self, seeds: Sequence[int]) -> Callable[[Array], Array]:
        return functools.partial(_clipped, DrawBatch(Prior(), self._waves, seeds), self.task)

    def _waves(self, seed: int) -> SpectralSum:
        prior = Prior("rbf", LENGTHSCALE, self.task.reward_bound / DEVIATIONS)
        waves = prior.draw(generator(seed, Stream.REWARD), input_dim=self.task.state_dim, output_dim=1)
        assert isinstance(waves, SpectralSum)
        return waves


def _clipped(batch: DrawBatch, task: Task, x: Array) -> Array:
    return batch(x[:, : task.state_dim], np.float64)[:, 0].clip(-task.reward_bound, task.reward_bound)


class RewardEnv(GPMDPEnv):
    """The reward is an RBF draw over the states, clipped to ± `reward_bound`."""

    def _family_of(self, task: Task) -> Family:
        if not is_ours(task.reward.function) or task.reward_bound == math.inf:
            raise ValueError("GPMDP-Reward-v0 draws its reward within a finite reward_bound, and takes no reward=")
        lengthscales = (LENGTHSCALE,) * task.state_dim + (math.inf,) * task.action_dim
        prior = Prior("rbf", lengthscales, task.reward_bound / DEVIATIONS)
        return DrawnReward(replace(task, reward=None, reward_prior=prior))


class RewardVectorEnv(GPMDPVectorEnv):
    single_class = RewardEnv
