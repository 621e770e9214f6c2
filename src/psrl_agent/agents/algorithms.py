"""The algorithms. Each says which functions to believe in for an episode; `Agent` plans, acts and updates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.functions import Function
from psrl_agent.agents.agent import Agent
from psrl_agent.model.optimism import OptimisticDynamics, UpperBound
from psrl_agent.model.posterior import Posterior

Beta = float | Callable[[int], float]


class GPPSRL(Agent):
    """Posterior sampling. Each episode: draw one f from the posterior, find the optimal policy of the drawn MDP,
    follow it to the end, and condition on what was seen. An unknown reward is drawn in the same way.
    """

    def _believe(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        return posterior.draw(rng)


class GPGreedy(Agent):
    """Plans on the posterior mean, so it explores only by accident."""

    def _believe(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        return posterior.mean_function()


class GPTS(GPPSRL):
    """Thompson sampling for bandits: play the maximiser of one posterior draw."""

    _bandits_only = True


class _Optimist(Agent):
    def __init__(self, *misplaced: Any, beta: Beta, **settings: Any) -> None:
        super().__init__(*misplaced, **settings)
        self._own_settings["beta"] = beta if callable(beta) else checks.positive("beta", beta, or_zero=True)

    def _beta(self, episode: int) -> float:
        beta = self._own_settings["beta"]
        return checks.positive(f"beta({episode})", beta(episode), or_zero=True) if callable(beta) else beta

    def _believe(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        return UpperBound(posterior.mean_function(), posterior.std_function(), beta=self._beta(episode))


class GPUCB(_Optimist):
    """Upper confidence bounds for bandits: play the maximiser of μ + βσ.

    `beta` is a number, or a function of the round, counted from 1.
    """

    _bandits_only = True

    def __init__(self, *misplaced: Any, beta: Beta = 2.0, **settings: Any) -> None:
        super().__init__(*misplaced, beta=beta, **settings)


class GPUCRL(_Optimist):
    """Optimism: follow the best policy over all dynamics with ‖f − μ‖₂ ≤ β‖σ‖₂.

    `beta` is a number, or a function of the episode, counted from 1.
    `region="box"` takes H-UCRL's |f_i − μ_i| ≤ βσ_i instead of the ball.
    """

    def __init__(self, *misplaced: Any, beta: Beta = 1.0, region: str = "ball", **settings: Any) -> None:
        super().__init__(*misplaced, beta=beta, **settings)
        self._own_settings["region"] = checks.one_of("region", region, ("ball", "box"))

    def _believe_dynamics(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        mean, std = posterior.mean_function(), posterior.std_function()
        return OptimisticDynamics(mean, std, beta=self._beta(episode), region=self._own_settings["region"])
