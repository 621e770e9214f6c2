"""The algorithms. Each says what to believe in or to play for an episode; `Agent` plans, acts and updates."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.functions.base import Function, as_function, has_sizes
from gp_mdp_envs.mdp.planning import Policy, Solved
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.agent import Agent
from psrl_agent.importing import is_ours
from psrl_agent.models.draws.combined import OptimisticDynamics, UpperBound, shrunk
from psrl_agent.models.posterior import Posterior
from psrl_agent.planning.gain import exploring_pays
from psrl_agent.planning.plan import Noisy, Plan

Beta = float | Callable[[int], float]


class GPPSRL(Agent):
    """Posterior sampling.

    Each episode: draw one f from the posterior, find the optimal policy of the drawn MDP, follow it to the end, and
    condition on what was seen. An unknown reward is drawn in the same way.

    Args:
        exploration: It plans on mean + exploration × (draw − mean). At 1 that is the analysed algorithm.
        **settings: Those of `Agent`.
    """

    posterior_methods: tuple[str, ...] = ("draw",)

    def __init__(self, *misplaced: object, exploration: float = 1.0, **settings: Any) -> None:
        super().__init__(*misplaced, **settings)
        self.own_settings["exploration"] = checks.positive("exploration", exploration, or_zero=True)
        if exploration != 1:
            self.posterior_methods += ("mean_function",)

    def believe(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        draw, share = posterior.draw(rng), self.own_settings.get("exploration", 1)
        if share == 1:
            return draw
        return shrunk(_sized(draw, self.task), _sized(posterior.mean_function(), self.task), share)


class OnlinePSRL(GPPSRL):
    """GP-PSRL with a narrower draw, which follows the data at every step. The regret bound does not cover it.

    Args:
        exploration: As for `GPPSRL`.
        update_every: The steps between updates within an episode.
        time_sensitive: Whether it plans on the mean instead, in episodes whose draw promises too little to pay back in
            those that are left. That needs an environment of this package's, and the grid or the value planner.
        **settings: Those of `Agent`.
    """

    def __init__(
        self,
        *misplaced: object,
        exploration: float = 0.5,
        update_every: int | None = 1,
        time_sensitive: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__(*misplaced, exploration=exploration, update_every=update_every, **settings)
        self.own_settings["time_sensitive"] = checks.flag("time_sensitive", time_sensitive)

    def policy(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Policy:
        if (call := self._call) and call.outlook.explores is False:
            return call.plan_on_mean()
        plan = super().policy(posterior, rng, episode)
        if call is None or call.outlook.explores or not isinstance(plan, Plan) or not self._weighs(plan):
            return plan
        call.outlook.explores = False  # so that the reward is the mean too
        greedy = call.plan_on_mean()
        call.outlook.explores = exploring_pays(plan, greedy, call.outlook.episodes_left)
        call.discard(greedy if call.outlook.explores else plan)
        return plan if call.outlook.explores else greedy

    def _weighs(self, plan: Plan) -> bool:
        """Only those planners know a whole episode's value, and a subclass's beliefs need not be draws."""
        has_value = isinstance(plan.policy, Solved) and not self.task.outlasts_horizon
        draws = is_ours(self.believe.__module__) and not self._has_own_reward
        has_mean = "mean_function" in self._present_call().belief.methods
        return bool(self.own_settings["time_sensitive"] and has_value and draws and has_mean)


class GPBestDraw(GPPSRL):
    """Plans on several draws, and plays the plan of highest value.

    Args:
        candidates: The number of draws, up to 64.
        exploration: As for `GPPSRL`.
        **settings: Those of `Agent`.
    """

    def __init__(self, *misplaced: object, candidates: int = 4, exploration: float = 0.3, **settings: Any) -> None:
        super().__init__(*misplaced, exploration=exploration, **settings)
        self.own_settings["candidates"] = checks.integer("candidates", candidates, most=64)

    def policy(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Plan:
        draws = (self.believe(posterior, each, episode) for each in rng.spawn(self.own_settings["candidates"]))
        return max((self.plan(draw, rng) for draw in draws), key=lambda plan: plan.value)


class GPGreedy(Agent):
    """Plans on the posterior mean, so it explores only by accident. Its arguments are those of `Agent`."""

    posterior_methods: tuple[str, ...] = ("mean_function",)

    def believe(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        return posterior.mean_function()

    def believe_reward(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        return self.believe(posterior, rng, episode)


class GPBonus(GPGreedy):
    """Plans on the posterior mean, with the reward r + λ‖σ‖₂ (SOMBRL).

    Args:
        weight: λ in the first episode, in units of reward per unit of state.
        decay: λ is weight / episode^decay.
        **settings: Those of `Agent`.
    """

    posterior_methods = ("mean_function", "std_function")

    def __init__(self, *misplaced: object, weight: float = 1.0, decay: float = 0.5, **settings: Any) -> None:
        super().__init__(*misplaced, **settings)
        self.own_settings |= _schedule("weight", weight, decay)

    def policy(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Plan:
        std = _sized(posterior.std_function(), self.task)
        weight = self.own_settings["weight"] / episode ** self.own_settings["decay"]
        return self.plan(posterior.mean_function(), rng, bonus=lambda x: weight * std.evaluate(x).norm(dim=1))


class GPNoisyGreedy(GPGreedy):
    """Plans on the posterior mean, and adds Gaussian noise to each action.

    Args:
        noise: Its standard deviation in the first episode, as a share of half the action's range.
        decay: Later it is noise / episode^decay.
        **settings: Those of `Agent`.
    """

    def __init__(self, *misplaced: object, noise: float = 1.0, decay: float = 1.0, **settings: Any) -> None:
        super().__init__(*misplaced, **settings)
        self.own_settings |= _schedule("noise", noise, decay)

    def policy(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Noisy:
        seed, share = int(rng.integers(2**63)), self.own_settings["noise"] / episode ** self.own_settings["decay"]
        return Noisy(self.plan(posterior.mean_function(), rng), share, seed)


def _sized(function: Function, task: Task) -> Function:
    """A user's posterior may give plain callables."""
    return (
        function if has_sizes(function) else as_function(function, input_dim=task.input_dim, output_dim=task.output_dim)
    )


def _schedule(name: str, first: float, decay: float) -> dict[str, float]:
    return {key: checks.positive(key, value, or_zero=True) for key, value in ((name, first), ("decay", decay))}


class GPTS(GPPSRL):
    """Thompson sampling for bandits: play the maximiser of one posterior draw. Its arguments are `GPPSRL`'s."""

    bandits_only = True


class _Optimist(Agent):
    posterior_methods = ("mean_function", "std_function")

    def __init__(self, *misplaced: object, beta: Beta, **settings: Any) -> None:
        super().__init__(*misplaced, **settings)
        if self.settings.plant:
            raise ValueError(f"{type(self).__name__} takes no plant; GPPSRL and GPGreedy do")
        if callable(beta):
            checks.function(beta, "beta(episode)")
        self.own_settings["beta"] = beta if callable(beta) else checks.positive("beta", beta, or_zero=True)

    def _beta(self, episode: int) -> float:
        beta = self.own_settings["beta"]
        return checks.positive(f"beta({episode})", beta(episode), or_zero=True) if callable(beta) else beta

    def believe(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        mean, std = _sized(posterior.mean_function(), self.task), _sized(posterior.std_function(), self.task)
        if self.task.is_bandit:
            return UpperBound(mean, std, beta=self._beta(episode))
        return OptimisticDynamics(mean, std, beta=self._beta(episode), region=self.own_settings["region"])

    def believe_reward(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        return UpperBound(posterior.mean_function(), posterior.std_function(), beta=self._beta(episode))


class GPUCB(_Optimist):
    """Upper confidence bounds for bandits: play the maximiser of μ + βσ.

    Args:
        beta: A number, or a function of the round, counted from 1.
        **settings: Those of `Agent`.
    """

    bandits_only = True

    def __init__(self, *misplaced: object, beta: Beta = 2.0, **settings: Any) -> None:
        super().__init__(*misplaced, beta=beta, **settings)


class GPUCRL(_Optimist):
    """Optimism: follow the best policy over all dynamics with ‖f − μ‖₂ ≤ β‖σ‖₂.

    Args:
        beta: A number, or a function of the episode, counted from 1.
        region: "ball", or "box" for H-UCRL's |f_i − μ_i| ≤ βσ_i.
        **settings: Those of `Agent`.
    """

    def __init__(self, *misplaced: object, beta: Beta = 1.0, region: str = "ball", **settings: Any) -> None:
        super().__init__(*misplaced, beta=beta, **settings)
        self.own_settings["region"] = checks.one_of("region", region, ("ball", "box"))


ALGORITHMS: dict[str, Callable[..., Agent]] = {
    "psrl": GPPSRL,
    "psrl-online": OnlinePSRL,
    "best-draw": GPBestDraw,
    "greedy": GPGreedy,
    "greedy-online": functools.partial(GPGreedy, update_every=1),
    "noisy-greedy": GPNoisyGreedy,
    "bonus": GPBonus,
    "bonus-online": functools.partial(GPBonus, weight=3.0, decay=1.0, update_every=1),
    "ucrl": GPUCRL,
    "ucb": GPUCB,
    "ts": GPTS,
}
"""By the names that commands and benchmarks use."""
