"""Variants of the agents that the studies need. They see no more than any other agent."""

import dataclasses
import functools
import math
from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.planners.grid.planner import GridPlanner
from psrl_agent.agents.agent import Agent
from psrl_agent.agents.algorithms import GPPSRL, GPUCB, GPUCRL
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.sparse import SparsePosterior
from psrl_agent.models.posterior import Posterior

FAILURE_CHANCE = 0.1


def name_of(variant: type[Agent]) -> str:
    """As a benchmark names an agent."""
    return f"{__name__}:{variant.__name__}"


class PlansFinely(GPPSRL):
    """For long runs on Matérn 1/2, in which learning would soon be hidden by what the usual lattice loses."""

    ACTION_POINTS = 129

    def __init__(self, env: gym.Env, seed: int) -> None:
        super().__init__(seed=seed, planner=GridPlanner(action_points=self.ACTION_POINTS))


class WideningUCB(GPUCB):
    def __init__(self, env: gym.Env, seed: int) -> None:
        super().__init__(seed=seed, beta=functools.partial(growing_beta, env.get_wrapper_attr("task").input_dim))


class WideningUCRL(GPUCRL):
    def __init__(self, env: gym.Env, seed: int) -> None:
        super().__init__(seed=seed, beta=functools.partial(growing_beta, env.get_wrapper_attr("task").input_dim))


def growing_beta(dim: int, t: int) -> float:
    """√(2·log(t^(d/2 + 2)·π²/3δ)): the usual form of Srinivas et al.'s width for a draw from the prior."""
    return math.sqrt(2 * ((dim / 2 + 2) * math.log(t) + math.log(math.pi**2 / (3 * FAILURE_CHANCE))))


class KeepsDraws(GPPSRL):
    """`variance` multiplies the variance of its draws about the posterior mean."""

    def __init__(self, env: gym.Env, seed: int, variance: float = 1.0, **settings: Any) -> None:
        super().__init__(seed=seed, **settings)
        self.draws: list[Function] = []
        self._variance = variance

    def believe(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        draw = posterior.draw(rng)
        if self._variance != 1:
            draw = Between(posterior.mean_function(), draw, math.sqrt(self._variance))
        self.draws.append(draw)
        return draw


class FewInducing(GPPSRL):
    def __init__(self, env: gym.Env, seed: int, inducing: int) -> None:
        super().__init__(seed=seed, model=lambda task: SparsePosterior(GP.of(task), inducing))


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
