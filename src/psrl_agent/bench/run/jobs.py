"""What a worker does: solve an MDP, or play a run and record its episodes, evaluations and trajectories."""

import contextlib
import dataclasses
import functools
import math
import pickle
import platform
import random
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from typing import Any, SupportsFloat

import cloudpickle
import gymnasium as gym
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from gp_mdp_envs import RecordRegret, Solution
from gp_mdp_envs.checks import Array
from gp_mdp_envs.seeding import Stream, derived_seed
from psrl_agent.bench.run.agents import all_settings, make_agent
from psrl_agent.bench.run.sealed_env import SealedEnv, make_env, recorded, sealed_env
from psrl_agent.bench.run.solves import solved
from psrl_agent.bench.specs.spec import EnvSpec, Extras, Run, refuse_past
from psrl_agent.bench.store.folder import Trajectory, packed
from psrl_agent.bench.store.schema import FailedRun, FinishedRun, Oracle, Record
from psrl_agent.importing import import_named
from psrl_agent.reporting.frames import EXPLOIT

LIBRARIES = ("gp-psrl", "numpy", "scipy", "torch", "gpytorch", "botorch", "gymnasium", "stable-baselines3")
MOST_WARNINGS = 10
MOST_NUMBERS = 2**25  # in one run's trajectories
Play = Callable[[Run, Solution | None], FinishedRun]
_one_at_a_time = threading.Lock()


@contextlib.contextmanager
def _reproducibly(seed: int) -> Iterator[None]:
    """Rounding depends on the number of threads, and other people's agents use the global generators."""
    with _one_at_a_time, threadpool_limits(1):
        torch.set_num_threads(1)
        torch.distributions.Distribution.set_default_validate_args(False)  # a tenth of a baseline's time
        for seed_one in (random.seed, np.random.seed, torch.manual_seed):
            seed_one(derived_seed(seed, Stream.GLOBAL_GENERATORS) % 2**32)
        yield


def solve_mdp(spec: EnvSpec, mdp_seed: int) -> bytes | None:
    """The MDP's solution, packed for `play_run`; None if it has none. The pickle only passes between workers."""
    with _reproducibly(mdp_seed):
        env = make_env(spec, mdp_seed)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # each run stores any doubt again
            solution = solved(env)
    return None if solution is None else cloudpickle.dumps(solution)


def play_run(run: Run, packed_solution: bytes | None, play: Play) -> Record:
    """A run's record. An error is made plain data here, as the driver might not be able to rebuild it."""
    try:
        with _reproducibly(run.mdp_seed), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)  # whatever this worker has run before
            record = play(run, None if packed_solution is None else pickle.loads(packed_solution))
    except (Exception, SystemExit) as error:
        return failure_record(error)
    record["warnings"] += sorted({str(each.message) for each in caught if each.category is UserWarning})[:MOST_WARNINGS]
    return record


def failure_record(error: BaseException) -> FailedRun:
    return {"failure": f"{type(error).__name__}: {error}", "traceback": "".join(traceback.format_exception(error))}


def play_plainly(run: Run, solution: Solution | None) -> FinishedRun:
    return record_of(run, make_env(run.env, run.mdp_seed), solution)[0]


def record_of(run: Run, env: gym.Env, solution: Solution | None) -> tuple[FinishedRun, Any]:
    """The record of the run's agent on `env`, and the agent as it ended."""
    scored = env if solution is None else RecordRegret(env, solution)
    recorder = Recorder(scored)
    sealed = sealed_env(recorder if run.extras else scored, run.env, run.mdp_seed)
    agent = make_agent(run.agent, sealed, seed=run.agent_seed, truth=env)
    evaluation = Evaluation(run, solution, agent)
    settings = all_settings(run.agent, agent)
    episodes = recorded(sealed, lambda: agent.learn(run.episodes * sealed.horizon), evaluation)
    if not np.isfinite(episodes["return"]).all():
        raise ValueError("an episode's return was NaN or infinite")
    record: FinishedRun = {
        "episodes": episodes,
        "oracle": None if solution is None else _oracle_record(solution),
        "all_settings": settings,
        "seed": run.agent_seed,
        "warnings": [],
        "versions": dict(_versions()),
    }
    if getattr(agent, "_n_updates", None) == 0:  # Stable-Baselines3's count
        record["warnings"].append("it made no update within the budget, so this is an untrained policy")
    if run.agent.name in ("tqc", "crossq"):
        record["versions"]["sb3-contrib"] = metadata.version("sb3-contrib")
    _add_extras(record, run.extras, recorder.trajectories, evaluation.regrets)
    return record, agent


def _oracle_record(solution: Solution) -> Oracle:
    return Oracle(value=solution.value, error=solution.error, exact=solution.exact, reference=solution.reference)


@functools.cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES}


NO_PREDICT = (
    "evaluate_every needs an agent with predict(observation, state, episode_start, deterministic), and {} has none"
)


class Evaluation:
    """Further episodes without exploring, which tell a poor model from the cost of exploring."""

    def __init__(self, run: Run, solution: Solution | None, agent: Any) -> None:
        self._run, self._solution, self._agent = run, solution, agent
        self.regrets = [math.nan] * run.episodes

    def __call__(self, played: int) -> None:
        """`played` is the number of episodes that the agent has learned from."""
        run = self._run
        every = run.extras.evaluate_every
        if not (every and played) or played % every or not math.isnan(self.regrets[played - 1]):
            return
        with RecordRegret(make_env(run.env, run.mdp_seed), self._solution) as env, _keeping_global_generators():
            observation, _ = env.reset(seed=derived_seed(run.mdp_seed, Stream.EVALUATION, played))
            state = None
            while not len(env.regrets):
                carried: dict[str, object] = {} if state is None else {"state": state}
                action, state = self._agent.predict(observation, **carried, deterministic=True)
                observation = env.step(action)[0]
        self.regrets[played - 1] = float(env.regrets[0])


@contextlib.contextmanager
def _keeping_global_generators() -> Iterator[None]:
    """So that a run learns the same, whether or not it is evaluated."""
    python = random.getstate()
    numpy = np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        yield
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002


class Recorder(gym.Wrapper):
    """Keeps the trajectory of each finished episode."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.trajectories: list[Trajectory] = []

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self._observations = [gym.spaces.flatten(self.observation_space, observation)]
        self._actions: list[Array] = []
        self._rewards: list[float] = []
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        played = np.array(action).ravel()  # a copy, in case the environment changes it
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._observations.append(gym.spaces.flatten(self.observation_space, observation))
        self._actions.append(played)
        self._rewards.append(np.asarray(reward).item())
        if terminated or truncated:
            parts = self._observations, self._actions, self._rewards
            self.trajectories.append(Trajectory(*(np.array(part, dtype=float) for part in parts)))
        return observation, reward, terminated, truncated, info


def imported(extras: Extras) -> Extras:
    return dataclasses.replace(extras, columns=_column_functions(extras))


def _column_functions(extras: Extras) -> dict[str, Callable[..., Any]]:
    return {name: each if callable(each) else import_named(each) for name, each in extras.columns.items()}


def require_room(extras: Extras, env: SealedEnv, episodes: int) -> None:
    if imported(extras):
        size = gym.spaces.flatdim(env.observation_space) + int(np.prod(env.action_space.shape or ())) + 1
        refuse_past("numbers in one run's trajectories", episodes * env.horizon * size, MOST_NUMBERS)


def _add_extras(
    record: FinishedRun, extras: Extras, trajectories: Sequence[Trajectory], exploit_regrets: list[float]
) -> None:
    """This comes after the run, so that a user's function takes neither the agent's time nor its random numbers."""
    if extras.trajectories:
        record["packed_trajectories"] = packed(trajectories)
    if extras.evaluate_every:
        record["evaluate_every"] = extras.evaluate_every
        record["columns"] = {EXPLOIT: exploit_regrets}
    for name, function in _column_functions(extras).items():
        try:
            values = [
                np.asarray(function(Trajectory(*map(np.copy, each))), dtype=float).item() for each in trajectories
            ]
        except Exception as error:
            raise ValueError(f"the column {name!r} must give one number per episode, but: {error!r}") from error
        record.setdefault("columns", {})[name] = values
