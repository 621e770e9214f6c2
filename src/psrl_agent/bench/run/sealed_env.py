"""The environment that a benchmarked agent is given."""

import copy
import dataclasses
import time
import weakref
from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from torch import Tensor

from gp_mdp_envs.envs import catalog
from gp_mdp_envs.envs.base import TaskEnv
from gp_mdp_envs.envs.layers import core_of, time_limit
from gp_mdp_envs.envs.mdp_env import MDPEnv
from gp_mdp_envs.mdp.bumps import Projected
from gp_mdp_envs.mdp.rewards import Reward
from gp_mdp_envs.seeding import Stream, derived_seed
from psrl_agent.agents.adapters import old_api
from psrl_agent.agents.settings import Settings
from psrl_agent.bench.specs.spec import WIDE_SEEDS, EnvSpec
from psrl_agent.bench.specs.spelling import keywords_of
from psrl_agent.bench.store.schema import Episodes

STATED_PRIOR = "stated_prior"
"""An argument of our ids in a benchmark: changes to the prior that agents are told, while the MDP stays as it is."""


class BudgetSpent(BaseException):
    """Not an Exception, so that it passes through an agent's own error handling."""


def make_env(spec: EnvSpec, mdp_seed: int) -> gym.Env:
    """Optimal play depends on the step, so in our MDPs every agent is shown it."""
    known_as = spec._registration or spec.id
    seeded: dict[str, Any] = spec.arguments | {"mdp_seed": mdp_seed}
    if spec.id in catalog.CATALOG:
        seeded.pop(STATED_PRIOR, None)
    env = gym.make(known_as, **seeded if spec.id in catalog.CATALOG else spec.arguments)
    if spec.id not in catalog.CATALOG and _is_a_family(env):
        env = gym.make(known_as, **seeded)
    if isinstance(env.unwrapped, MDPEnv) and "time_aware" not in spec.arguments:
        env.unwrapped.show_time(True)
    return env


def sealed_env(env: gym.Env, spec: EnvSpec, seed: int) -> "SealedEnv":
    sealed = SealedEnv(env, seed=seed, episodes=spec.episodes or 1, seed_bits=spec._seed_bits)
    if spec.id in catalog.CATALOG and STATED_PRIOR in spec.arguments:
        if not isinstance(changes := spec.arguments[STATED_PRIOR], dict):
            raise ValueError(f"{STATED_PRIOR} must be a table of changes to the prior, got {changes!r}")
        if sealed.task.prior is None:
            raise ValueError(f"{STATED_PRIOR} changes the prior that is told, and with this id and its tell none is")
        prior = Settings(prior=changes).prior_instead_of(sealed.task.known_prior).frozen(sealed.task.input_dim)
        sealed.task = sealed.gp_mdp_task = dataclasses.replace(sealed.task, prior=prior)
    return sealed


def _is_a_family(env: Any) -> bool:
    """Whether a user's id is one of our environments that `mdp_seed` picks among."""
    if not isinstance(env.unwrapped, TaskEnv):
        return False
    maker = env.spec.entry_point
    names, _ = keywords_of(gym.envs.registration.load_env_creator(maker) if isinstance(maker, str) else maker)
    return env.unwrapped.mdp_seed is not None or "mdp_seed" in names


class SealedEnv(gym.Env):
    """Gives every agent the same episodes, and shows it only what a learner may know.

    It is not a wrapper, and none of its attributes leads to f, to the regret or to what the task does not tell.
    """

    def __init__(self, env: gym.Env, *, seed: int, episodes: int, seed_bits: int = WIDE_SEEDS) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.action_space.seed(derived_seed(seed, Stream.RANDOM_PLAY))
        if core := core_of(env):
            self.horizon = min(core.task.horizon, time_limit(env) or core.task.horizon)
            is_cut = self.horizon < core.task.horizon
            task = dataclasses.replace(core.task, horizon=self.horizon) if is_cut else core.task
            if task.reward and isinstance(task.reward.function, Projected):
                task = dataclasses.replace(task, reward=_SealedReward(task.reward))
            self.task = self.gp_mdp_task = task
        else:
            self.horizon = time_limit(env) or 0
            self.spec = gym.envs.registration.EnvSpec("SealedEnv-v0", max_episode_steps=self.horizon or None)
        _RECORDERS[self] = _Recorder(env, seed=seed, episodes=episodes, seed_bits=seed_bits)

    def __getstate__(self) -> None:
        raise TypeError("a benchmark's environment cannot be copied or pickled: a copy would simulate the true f")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return _RECORDERS[self].reset(options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        recorder = _RECORDERS[self]
        outcome = recorder.step(action)
        if recorder.is_ours:
            self.gp_mdp_receipt = recorder.env.get_wrapper_attr("gp_mdp_receipt")
        return outcome


class _SealedReward(Reward):
    """It can be called, but does not show the rotation or the nuisance that it is made with."""

    def __init__(self, reward: Reward) -> None:
        self.state_dim, self.action_dim = reward.state_dim, reward.action_dim
        self.ignores_actions, self.function = reward.ignores_actions, self.__call__
        _REWARDS[self] = reward

    def evaluate(self, x: Tensor) -> Tensor:
        return _REWARDS[self].evaluate(x)


def recorded(sealed: SealedEnv, train: Callable[[], object], evaluate: Callable[[int], None]) -> Episodes:
    """One column per measure and one row per episode, of all that `train()` plays."""
    return _RECORDERS[sealed].record(train, evaluate)


class _Recorder:
    """What lies behind a sealed environment."""

    def __init__(self, env: gym.Env, *, seed: int, episodes: int, seed_bits: int) -> None:
        self.env, self.is_ours = env, core_of(env) is not None
        self._seed, self._seed_bits, self._episodes = seed, seed_bits, episodes
        self._columns: Episodes = {"steps": [], "return": [], "regret": [], "seconds": [], "success": []}
        self._steps = 0
        self._return = 0.0
        self._clock = 0.0
        self._evaluate: Callable[[int], None] | None = None

    def reset(self, options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        if self._steps:
            raise RuntimeError("the agent reset in the middle of an episode; a benchmark scores whole episodes")
        if options:
            raise ValueError(
                f"a benchmark gives every agent the same episodes, so reset takes no options; got {options!r}"
            )
        own = derived_seed(self._seed, Stream.BENCH_EPISODES, len(self._columns["steps"])) % 2**self._seed_bits
        with old_api.explained():
            first = self.env.reset(seed=own)
        observation = copy.deepcopy(old_api.first_observation(first))
        if self.is_ours:
            first[1].pop("regret", None)
        return observation, first[1]

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._evaluate and not self._steps:  # only now has every agent learned from the last episode
            before = time.perf_counter()
            self._evaluate(len(self._columns["steps"]))
            self._clock += time.perf_counter() - before
        if len(self._columns["steps"]) == self._episodes:
            raise BudgetSpent
        if isinstance(space := self.env.action_space, gym.spaces.Discrete) and not 0 <= action - space.start < space.n:
            raise ValueError(f"the agent played {action}, which is not in {space}")
        before = time.perf_counter()
        with old_api.explained():
            observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        self._return += np.asarray(reward, dtype=float).item()
        regret = info.pop("regret", None) if self.is_ours else None
        if terminated or truncated:
            # The last step is where scoring happens, and that is not the agent's time.
            self._end_episode(regret=regret, seconds=before - self._clock, success=info.get("is_success"))
        # An environment may reuse its buffer, which a vector's reset would then overwrite.
        return copy.deepcopy(observation), reward, terminated, truncated, info

    def record(self, train: Callable[[], object], evaluate: Callable[[int], None]) -> Episodes:
        self._evaluate = evaluate
        self._clock = time.perf_counter()
        try:
            train()
        except BudgetSpent:
            pass
        finally:
            self._evaluate = None  # it leads to the sealed environment, which would then never be freed
            self.env.close()
        if len(self._columns["steps"]) < self._episodes:
            raise RuntimeError(f"the agent stopped after {len(self._columns['steps'])} of {self._episodes} episodes")
        evaluate(self._episodes)
        if all(each is None for each in self._columns["success"]):
            del self._columns["success"]
        return self._columns

    def _end_episode(self, *, regret: float | None, seconds: float, success: object) -> None:
        self._columns["steps"].append(self._steps)
        self._columns["return"].append(self._return)
        self._columns["regret"].append(regret)
        self._columns["seconds"].append(seconds)
        self._columns["success"].append(None if success is None else bool(success))
        self._steps = 0
        self._return = 0.0
        self._clock = time.perf_counter()


_RECORDERS: weakref.WeakKeyDictionary[SealedEnv, _Recorder] = weakref.WeakKeyDictionary()
_REWARDS: weakref.WeakKeyDictionary[_SealedReward, Reward] = weakref.WeakKeyDictionary()
