"""Variants of GP-PSRL that the studies need. They see no more than any other agent."""

import dataclasses
import math
from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from gp_mdp_envs.functions import Function
from gp_mdp_envs.grid.planner import GridPlanner
from psrl_agent.agents.algorithms import GPPSRL
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.world import World
from psrl_agent.model.exact import ExactPosterior
from psrl_agent.model.posterior import Posterior
from psrl_agent.model.sparse import SparsePosterior


def name_of(variant: type[GPPSRL]) -> str:
    """As a benchmark names an agent. Stored folders hold these names, so the classes cannot move."""
    return f"{variant.__module__}:{variant.__name__}"


class PlansFinely(GPPSRL):
    """For long runs on Matérn 1/2, in which learning would soon be hidden by what the usual lattice loses."""

    ACTION_POINTS, ORACLE_RESOLUTION = 129, 3.0

    def __init__(self, env: gym.Env, seed: int) -> None:
        super().__init__(seed=seed, planner=GridPlanner(action_points=self.ACTION_POINTS))


class KeepsDraws(GPPSRL):
    """`variance` multiplies the variance of its draws about the posterior mean."""

    def __init__(self, env: gym.Env, seed: int, variance: float = 1.0, **settings: Any) -> None:
        super().__init__(seed=seed, **settings)
        self.draws: list[Function] = []
        self._variance = variance

    def _believe(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        draw = posterior.draw(rng)
        if self._variance != 1:
            draw = Between(posterior.mean_function(), draw, math.sqrt(self._variance))
        self.draws.append(draw)
        return draw


class FewInducing(GPPSRL):
    def __init__(self, env: gym.Env, seed: int, inducing: int) -> None:
        super().__init__(seed=seed, posterior="exact")
        self._inducing = inducing

    def _first_belief(self, world: World) -> Belief:
        belief = super()._first_belief(world)
        assert isinstance(belief.posterior, ExactPosterior)
        belief.posterior = SparsePosterior(belief.posterior.gp, self._inducing)
        return belief


@dataclasses.dataclass
class Between(Function):
    """start + share · (end − start)."""

    start: Function
    end: Function
    share: float

    def __post_init__(self) -> None:
        self.input_dim, self.output_dim = self.end.input_dim, self.end.output_dim

    def evaluate(self, x: Tensor) -> Tensor:
        return self.start.evaluate(x).lerp(self.end.evaluate(x), self.share)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.start.tabulate(states, actions).lerp(self.end.tabulate(states, actions), self.share)
