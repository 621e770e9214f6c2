"""A noisy swing-up, whose dynamics are no draw from a GP."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.families import Batch, Family, rewards_of
from gp_mdp_envs.envs.gpmdp import FamilyEnv
from gp_mdp_envs.envs.vector import GPMDPVectorEnv
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.spectral import uniform
from gp_mdp_envs.mdp.bumps import Bump, Bumps
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.seeding import Stream, generator

STEP, GRAVITY, FRICTION = 0.1, 10.0, 0.1  # in seconds, m/s² and 1/s
TORQUE = 2.0  # N·m at an action of 1. To hold the lightest and shortest rod level takes 3.2
LEAST, MOST = 0.8, 1.2  # kilograms, and metres
WIDTH = 1.0  # of the reward, in radians


class Swing(Function):
    """A step of a uniform rod by the semi-implicit Euler method. The angle is 0 where it hangs."""

    input_dim, output_dim = 3, 2

    def __init__(self, mass: Array, length: Array) -> None:
        """Each is one number, or has one for each row of x."""
        self._pull, self._push = 1.5 * GRAVITY / length, 3 * TORQUE / (mass * length**2)

    def evaluate(self, x: Tensor) -> Tensor:
        angle, speed, action = x.T
        acceleration = x.new_tensor(self._push) * action - x.new_tensor(self._pull) * angle.sin() - FRICTION * speed
        speed = speed + STEP * acceleration
        return torch.stack([angle + STEP * speed, speed], 1)


@dataclass(frozen=True, eq=False)
class Rods(Family):
    task: Task

    def mdp(self, seed: int) -> MDP:
        return MDP(self.task, Swing(*_mass_and_length(seed)))

    def batch(self, seeds: Sequence[int]) -> Batch:
        swings = Swing(*np.transpose([_mass_and_length(seed) for seed in seeds]))
        return Batch(functools.partial(_means, swings), functools.partial(rewards_of, self.task))


def _mass_and_length(seed: int) -> Array:
    return LEAST + (MOST - LEAST) * uniform(generator(seed, Stream.DYNAMICS), (2,))


def _means(swings: Swing, x: Array, dtype: type) -> Array:
    return swings(x)


class PendulumEnv(FamilyEnv):
    """The state is the angle and its speed. It pays for standing upright after half a turn, either way."""

    def __init__(
        self,
        *,
        mdp_seed: int = 0,
        horizon: int = 40,
        noise_std: float = 0.05,
        tell: Sequence[str] = ("reward",),
        nuisance: int = 0,
        time_aware: bool = False,
        render_mode: str | None = None,
    ) -> None:
        task = Task(
            state_dim=2,
            horizon=checks.integer("horizon", horizon),
            action_low=-np.ones(1),
            action_high=np.ones(1),
            noise_std=checks.positive("noise_std", noise_std),
            reward=Bumps((Bump((-math.pi,), WIDTH), Bump((math.pi,), WIDTH))),
            reward_bound=1.0,
            time_aware=checks.flag("time_aware", time_aware),
        )
        super().__init__(Rods(task), mdp_seed=mdp_seed, tell=tell, nuisance=nuisance, render_mode=render_mode)


class PendulumVectorEnv(GPMDPVectorEnv):
    single_class = PendulumEnv
