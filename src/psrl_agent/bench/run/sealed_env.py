"""The environment that a benchmarked agent is given."""

import copy
import dataclasses
import time
from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gp_mdp_envs.envs import catalog
from gp_mdp_envs.envs.base import TaskEnv
from gp_mdp_envs.envs.layers import time_limit, truth_of
from gp_mdp_envs.envs.mdp_env import MDPEnv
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
    """Gives every agent the same episodes, records them, and shows the agent only what a learner may know.

    It is not a wrapper, so `unwrapped` and `get_wrapper_attr` lead neither to f nor to the regret.
    """

    def __init__(self, env: gym.Env, *, seed: int, episodes: int, seed_bits: int = WIDE_SEEDS) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.action_space.seed(derived_seed(seed, Stream.RANDOM_PLAY))
        if mdp := truth_of(env):
            self.task = self.gp_mdp_task = mdp.task
            self.horizon = self.task.horizon
        else:
            self.horizon = time_limit(env) or 0
            self.spec = gym.envs.registration.EnvSpec("SealedEnv-v0", max_episode_steps=self.horizon or None)
        self.__env = env
        self.__is_ours = mdp is not None
        self.__seed = seed
        self.__seed_bits = seed_bits
        self.__episodes = episodes
        self.__columns: Episodes = {"steps": [], "return": [], "regret": [], "seconds": [], "success": []}
        self.__steps = 0
        self.__return = 0.0
        self.__clock = 0.0
        self.__evaluate: Callable[[int], None] = lambda played: None

    def __getstate__(self) -> None:
        raise TypeError("a benchmark's environment cannot be copied or pickled: a copy would simulate the true f")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self.__steps:
            raise RuntimeError("the agent reset in the middle of an episode; a benchmark scores whole episodes")
        if options:
            raise ValueError(
                f"a benchmark gives every agent the same episodes, so reset takes no options; got {options!r}"
            )
        own = derived_seed(self.__seed, Stream.BENCH_EPISODES, len(self.__columns["steps"])) % 2**self.__seed_bits
        with old_api.explained():
            first = self.__env.reset(seed=own)
        observation = copy.deepcopy(old_api.first_observation(first))
        if self.__is_ours:
            first[1].pop("regret", None)
        return observation, first[1]

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self.__steps:  # only now has every agent learned from the last episode
            before = time.perf_counter()
            self.__evaluate(len(self.__columns["steps"]))
            self.__clock += time.perf_counter() - before
        if len(self.__columns["steps"]) == self.__episodes:
            raise BudgetSpent
        if isinstance(space := self.action_space, gym.spaces.Discrete) and not 0 <= action - space.start < space.n:
            raise ValueError(f"the agent played {action}, which is not in {space}")
        before = time.perf_counter()
        with old_api.explained():
            observation, reward, terminated, truncated, info = self.__env.step(action)
        self.__steps += 1
        self.__return += np.asarray(reward, dtype=float).item()
        regret = None
        if self.__is_ours:
            regret = info.pop("regret", None)
            self.gp_mdp_receipt = self.__env.get_wrapper_attr("gp_mdp_receipt")
        if terminated or truncated:
            # The last step is where scoring happens, and that is not the agent's time.
            self.__end_episode(regret=regret, seconds=before - self.__clock, success=info.get("is_success"))
        # An environment may reuse its buffer, which a vector's reset would then overwrite.
        return copy.deepcopy(observation), reward, terminated, truncated, info

    def __end_episode(self, *, regret: float | None, seconds: float, success: object) -> None:
        self.__columns["steps"].append(self.__steps)
        self.__columns["return"].append(self.__return)
        self.__columns["regret"].append(regret)
        self.__columns["seconds"].append(seconds)
        self.__columns["success"].append(None if success is None else bool(success))
        self.__steps = 0
        self.__return = 0.0
        self.__clock = time.perf_counter()

    def _record(self, train: Callable[[], object], evaluate: Callable[[int], None]) -> Episodes:
        """One column per measure and one row per episode, of all that `train()` plays."""
        self.__evaluate = evaluate
        self.__clock = time.perf_counter()
        try:
            train()
        except BudgetSpent:
            pass
        finally:
            self.__env.close()
        if len(self.__columns["steps"]) < self.__episodes:
            raise RuntimeError(f"the agent stopped after {len(self.__columns['steps'])} of {self.__episodes} episodes")
        evaluate(self.__episodes)
        if all(each is None for each in self.__columns["success"]):
            del self.__columns["success"]
        return self.__columns
