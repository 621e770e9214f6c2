"""A continuous Deep Sea: only an agent that explores on purpose gets from a small reward to a large one."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.families import Drawn, Family
from gp_mdp_envs.envs.gpmdp import GPMDPEnv
from gp_mdp_envs.envs.telling import ALL
from gp_mdp_envs.envs.vector import GPMDPVectorEnv
from gp_mdp_envs.functions.prior import KernelLike
from gp_mdp_envs.functions.spectral import uniform
from gp_mdp_envs.mdp.bumps import Bump, Bumps
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.seeding import Stream, generator

HOME, WIDTH = 0.05, 0.5  # the small reward's height, and the width of both
REACHED = 0.5  # of the large reward's height
NEAREST = 0.75  # share of the depth at which a hidden reward may lie. Greedy play stumbles on a nearer one
# By the number of states. The oracle's grid holds no greater depth.
DEEPEST = {1: 64, 2: 8}
# The action's is short, so that every state has many unrelated moves and hardly any draw has a wall.
LENGTHSCALES = {1: (0.5, 0.1), 2: (1.0, 1.0, 0.15)}


class DeepEnv(GPMDPEnv):
    """The large reward lies at (depth, 0, …). A step moves by a GP draw, and the horizon is 3 · depth + 4."""

    success_reward = REACHED

    def __init__(
        self,
        *,
        mdp_seed: int = 0,
        depth: int = 8,
        state_dim: int = 1,
        horizon: int | None = None,
        noise_std: float = 0.05,
        kernel: KernelLike = "rbf",
        lengthscale: ArrayLike | None = None,
        signal_std: float | None = None,
        tell: Sequence[str] = ALL,
        nuisance: int = 0,
        time_aware: bool = False,
        render_mode: str | None = None,
    ) -> None:
        state_dim = checks.integer("state_dim", state_dim, most=max(DEEPEST))
        depth = checks.integer("depth", depth, least=2, most=DEEPEST[state_dim])
        home, goal = ([first, *[0.0] * (state_dim - 1)] for first in (0.0, float(depth)))
        super().__init__(
            mdp_seed=mdp_seed,
            state_dim=state_dim,
            action_dim=1,
            horizon=3 * depth + 4 if horizon is None else horizon,
            noise_std=noise_std,
            kernel=kernel,
            lengthscale=lengthscale,
            signal_std=signal_std,
            mean="state",
            tell=tell,
            nuisance=nuisance,
            time_aware=time_aware,
            render_mode=render_mode,
            _scales={"lengthscale": LENGTHSCALES[state_dim], "signal_std": 0.5},
            _bumps=[{"centre": home, "width": WIDTH, "height": HOME}, {"centre": goal, "width": WIDTH}],
        )


class DeepVectorEnv(GPMDPVectorEnv):
    single_class = DeepEnv


@dataclass(frozen=True, eq=False)
class HiddenGoal(Drawn):
    depth: float

    def mdp(self, seed: int) -> MDP:
        return MDP(replace(self.task, reward=_reward(self._goal(seed), self.task.state_dim)), self.dynamics(seed))

    def rewards(self, seeds: Sequence[int]) -> Callable[[Array], Array]:
        goals = np.outer([self._goal(seed) for seed in seeds], np.eye(self.task.state_dim)[0])
        return functools.partial(_rewards, goals)

    def _goal(self, seed: int) -> float:
        side, share = uniform(generator(seed, Stream.REWARD), (2,)).tolist()
        return float((1 if side < 0.5 else -1) * self.depth * (NEAREST + (1 - NEAREST) * share))


def _reward(goal: float, state_dim: int) -> Bumps:
    rest = (0.0,) * (state_dim - 1)
    return Bumps((Bump((0.0, *rest), WIDTH, HOME), Bump((goal, *rest), WIDTH)))


def _rewards(goals: Array, x: Array) -> Array:
    """With a goal for each row."""
    states = x[:, : goals.shape[1]]
    bump = Bumps((Bump((0.0,) * goals.shape[1], WIDTH),))
    return np.asarray(np.maximum(HOME * bump(states, x), bump(states - goals, x)))


class HiddenEnv(DeepEnv):
    """The large reward lies on either side, between three quarters of `depth` and all of it."""

    def _family_of(self, task: Task) -> Family:
        return HiddenGoal(replace(task, reward=None), task.reward.function.bumps[1].centre[0])


class HiddenVectorEnv(GPMDPVectorEnv):
    single_class = HiddenEnv
