"""Heading for the best known reward with no measure of uncertainty, which shows what a told reward gives away."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs import Task, checks
from gp_mdp_envs.checks import Array, Box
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

REACHES = 1, 4, 16, 64, 256  # of the boxes about the start in which a peak is looked for, where no prior gives one
PROBES = 1024


@functools.lru_cache(maxsize=8)
def peak_of(task: Task) -> Array | None:
    """The state that pays most, if one of our ids tells the reward. It is NaN in what the reward does not read."""
    if task.is_bandit:
        raise ValueError("it heads for a state, and a bandit has none")
    if task.reward is None or not (boxes := _boxes(task)):
        return None
    reward = as_function(lambda x: task.reward.evaluate(x)[:, None], input_dim=task.input_dim, output_dim=1)
    boxes = [(np.r_[low, task.action_low], np.r_[high, task.action_high]) for low, high in boxes]
    found = [maximise(reward, *box, candidates=2**15, starts=32, precision=1e-4) for box in boxes]
    values = np.array([value for _, value in found])
    nearest = int(np.argmax(np.isclose(values, values.max(), rtol=1e-3)))
    peak, (low, high) = found[nearest][0], boxes[nearest]
    others = np.random.default_rng(0).uniform(low, high, (PROBES, len(peak)))
    is_read = [np.ptp(reward(np.where(is_moved, others, peak))) > 0 for is_moved in np.eye(len(peak), dtype=bool)]
    return np.where(is_read, peak, np.nan)[: task.state_dim] if any(is_read[: task.state_dim]) else None


def _boxes(task: Task) -> list[Box]:
    """Of states, the smallest first."""
    if task.withholds_prior:
        start = task.with_any_noise().start[0]
        return [(start - reach, start + reach) for reach in REACHES]
    box = prior_scales(task).box if task.prior else None
    return [] if box is None else [box]


class ShapedAgent(GPGreedy):
    """Greedy play that follows the data at every step, at a cost of `weight` per unit of distance to the goal."""

    def __init__(self, *, weight: float, update_every: int | None = 1, **settings: Any) -> None:
        super().__init__(update_every=update_every, **settings)
        self.own_settings["weight"] = checks.positive("weight", weight, or_zero=True)

    def policy(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Plan:
        goal, weight = self._goal(), self.own_settings["weight"]
        if goal is None:
            return self.plan(posterior.mean_function(), rng)
        read = np.flatnonzero(np.isfinite(goal))
        return self.plan(
            posterior.mean_function(),
            rng,
            bonus=lambda x: -weight * (x[:, read] - x.new_tensor(goal[read])).norm(dim=1),
        )

    def _goal(self) -> Array | None:
        peak, seen = peak_of(self.task), self.transitions
        if peak is not None or not seen.size:
            return peak
        return seen.states[seen.rewards.argmax()]


class NearestAgent:
    """Of the actions once taken within `radius` of here, it repeats the one that ended nearest to the goal.

    It acts at random if none got nearer than it is now, and otherwise with a chance of `epsilon` / episode.
    Distances are root mean squares over the coordinates that a told reward reads, or else over all.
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
        here = state if self._peak is None else np.where(np.isnan(self._peak), np.nan, state)
        nearby = np.flatnonzero(_distances(self._states, here) <= self._radius)
        if len(nearby) and rng.random() >= chance:
            goal = self._states[np.argmax(self._rewards)] if self._peak is None else self._peak
            left = _distances(self._reached[nearby], goal)
            if left.min() < max(_distances(state, goal), self._radius):
                return self._actions[nearby[left.argmin()]]
        task = self._interface.task
        margin = 0.5 * task.discrete  # so that rounding favours no value
        return self._interface.playable(rng.uniform(task.action_low - margin, task.action_high + margin), 1)[0]


def _distances(states: Array, other: Array) -> Any:
    return np.sqrt(np.square(states - other)[..., np.isfinite(other)].mean(-1))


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
