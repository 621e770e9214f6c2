"""Heading for the best known reward with no measure of uncertainty, which shows what a told reward gives away."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs import Task, checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import as_function
from gp_mdp_envs.planners.extent import prior_scales
from gp_mdp_envs.planners.search import maximise
from gp_mdp_envs.seeding import Stream, generator
from psrl_agent.agents.adapters import adapt
from psrl_agent.agents.algorithms import GPGreedy
from psrl_agent.agents.settings import Settings
from psrl_agent.bench.baselines.base import Baseline
from psrl_agent.bench.specs.spelling import keywords_of
from psrl_agent.models.posterior import Posterior
from psrl_agent.planning.plan import Plan


@functools.lru_cache(maxsize=8)
def peak_of(task: Task) -> Array | None:
    """The state that pays most, if the task tells the reward and where states lie."""
    if task.is_bandit:
        raise ValueError("it heads for a state, and a bandit has none")
    if task.reward is None or task.prior is None or (box := prior_scales(task).box) is None:
        return None
    reward = as_function(lambda x: task.reward.evaluate(x)[:, None], input_dim=task.input_dim, output_dim=1)
    low, high = np.r_[box[0], task.action_low], np.r_[box[1], task.action_high]
    best, _ = maximise(reward, low, high, candidates=2**15, starts=32, precision=1e-4)
    return best[: task.state_dim]


class ShapedAgent(GPGreedy):
    """Greedy play that follows the data at every step, at a cost of `weight` per unit of distance to the goal."""

    def __init__(self, *, weight: float, update_every: int | None = 1, **settings: Any) -> None:
        super().__init__(update_every=update_every, **settings)
        self.own_settings["weight"] = checks.positive("weight", weight, or_zero=True)

    def policy(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Plan:
        goal, weight = self._goal(), self.own_settings["weight"]
        if goal is None:
            return self.plan(posterior.mean_function(), rng)
        return self.plan(
            posterior.mean_function(),
            rng,
            bonus=lambda x: -weight * (x[:, : len(goal)] - x.new_tensor(goal)).norm(dim=1),
        )

    def _goal(self) -> Array | None:
        peak, seen = peak_of(self.task), self.transitions
        if peak is not None or not seen.size:
            return peak
        return seen.states[seen.rewards.argmax()]


class NearestAgent:
    """Of the actions once taken within `radius` of here, it repeats the one that ended nearest to the goal.

    It acts at random if none got nearer than it is now, and otherwise with a chance of `epsilon` / episode.
    Distances are root mean squares over the coordinates.
    """

    def __init__(self, env: gym.Env, *, seed: int, radius: float, epsilon: float) -> None:
        self._env, self._interface = env, adapt(env).interface(None)
        self._radius, self._epsilon = (
            checks.positive("radius", radius),
            checks.positive("epsilon", epsilon, or_zero=True),
        )
        self._rng, self._rng_of_predict = generator(seed, Stream.AGENT), generator(seed, Stream.PREDICT)
        self._peak, size = peak_of(self._interface.task), self._interface.task.state_dim
        self._states, self._reached = np.zeros((0, size)), np.zeros((0, size))
        self._actions: list[Any] = []
        self._rewards: list[float] = []
        self._episode = 1

    def learn(self, total_timesteps: int) -> None:
        state = self._interface.states(self._env.reset()[0])
        for _ in range(total_timesteps):
            action = self._act(state[0], self._epsilon / self._episode, self._rng)
            observation, reward, terminated, truncated, _ = self._env.step(action)
            reached = self._interface.states(observation)
            self._states, self._reached = np.vstack([self._states, state]), np.vstack([self._reached, reached])
            self._actions.append(action)
            self._rewards.append(float(reward))
            state = reached
            if terminated or truncated:
                state, self._episode = self._interface.states(self._env.reset()[0]), self._episode + 1

    def predict(self, observation: Any, deterministic: bool = True) -> tuple[Any, None]:
        return self._act(self._interface.states(observation)[0], 0.0, self._rng_of_predict), None

    def _act(self, state: Array, chance: float, rng: np.random.Generator) -> Any:
        nearby = np.flatnonzero(_distances(self._states, state) <= self._radius)
        if len(nearby) and rng.random() >= chance:
            goal = self._states[np.argmax(self._rewards)] if self._peak is None else self._peak
            left = _distances(self._reached[nearby], goal)
            if left.min() < max(_distances(state, goal), self._radius):
                return self._actions[nearby[left.argmin()]]
        task = self._interface.task
        margin = 0.5 * task.discrete  # so that rounding favours no value
        return self._interface.playable(rng.uniform(task.action_low - margin, task.action_high + margin), 1)[0]


def _distances(states: Array, other: Array) -> Any:
    return np.sqrt(np.square(states - other).mean(-1))


class Shaped(Baseline):
    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> ShapedAgent:
        agent = ShapedAgent(seed=seed, **settings).setup(env)
        peak_of(agent.task)  # so that a bandit is refused before any run
        return agent

    def setting_names(self) -> list[str]:
        return ["weight", *(name for name in keywords_of(Settings)[0] if name != "seed")]

    def settings_for(self, env: gym.Env) -> dict[str, Any]:
        return {"weight": 0.1}


class Nearest(Baseline):
    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> NearestAgent:
        return NearestAgent(env, seed=seed, **settings)

    def setting_names(self) -> list[str]:
        return ["radius", "epsilon"]

    def settings_for(self, env: gym.Env) -> dict[str, Any]:
        return {"radius": 0.2, "epsilon": 0.5}
