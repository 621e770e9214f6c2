"""What the loop needs of an environment, whichever library's it is."""

import contextlib
import copy
import pickle
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gp_mdp_envs import RecordRegret
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import Identity, Receipt
from gp_mdp_envs.envs.layers import truth_of
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.seeding import Stream, generator
from psrl_agent.agents.adapters.flattening import flattened
from psrl_agent.agents.adapters.interface import EnvInterface, check_spaces

# Wrappers that say what they do. Any other that changes a step is caught by the step's receipt.
_CHANGE_MEANING = (
    *(gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper),
    *(gym.vector.VectorObservationWrapper, gym.vector.VectorActionWrapper, gym.vector.VectorRewardWrapper),
)
# By the attribute that gives each away in a subprocess.
_RUNNING_STATISTICS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}


class Outcome(NamedTuple):
    """Of one copy's step. `observation` is where the action led, never the start of the next episode."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    is_lost: bool = False
    """True if `observation` may be that start after all, because the environment wrote one over the other."""


class Adapter(ABC):
    """`count` copies of an environment, stepped together."""

    def __init__(self, env: Any, *, count: int, spaces: tuple[Any, Any]) -> None:
        self.env, self.count, self._spaces = env, count, spaces
        self.resetting = np.zeros(count, dtype=bool)
        """The copies that will spend the next step on a reset, and ignore their action."""

    @abstractmethod
    def begin(self, copy: int, seed: int | None) -> Any:
        """The first observation of a copy's next episode."""

    @abstractmethod
    def step(self, actions: Array) -> list[Outcome]: ...

    @abstractmethod
    def restart(self, cut: Array, *, everyone: bool) -> None:
        """Give new episodes to copies that the environment has not reset. `everyone` is true if no other is in one."""

    @abstractmethod
    def layers(self) -> list[Any]:
        """All the wrappers and environments that are in this process, outermost first."""

    @abstractmethod
    def attribute(self, name: str) -> list[Any]:
        """Of each copy, through its wrappers. Empty unless they all have it.

        A subprocess pickles its answer and dies if that fails, so only ask it for plain data.
        """

    def has(self, name: str) -> bool:
        return bool(self.attribute(name))

    @property
    def is_remote(self) -> bool:
        """Whether the copies' own wrappers are out of sight, in subprocesses or in a native vector."""
        return not any(isinstance(layer, gym.Env) for layer in self.layers())

    def identity(self) -> Identity | None:
        """Of the one MDP that all copies must be, if they are ours."""
        found = {each for copy in self.attribute("gp_mdp_identities") for each in copy}
        if len(found) > 1:
            raise _several_problems("mdp_seed" if len({each.mdp_seed for each in found}) > 1 else "dynamics")
        return next(iter(found), None)

    def flat(self, observations: Any) -> Any:
        return flattened(self._spaces[0], observations, "the environment's observation")

    def receipts(self) -> list[Receipt]:
        return self.attribute("gp_mdp_receipt")

    def interface(self, horizon: int | None) -> EnvInterface:
        """`horizon` is the agent's argument."""
        check_spaces(*self._spaces)
        self._refuse_running_statistics()
        identity, task, limit = self.identity(), self._stated_task(), self._time_limit()
        if not (longest := task.horizon if task else horizon or limit):
            raise ValueError("the environment has no time limit and no max_episode_steps; pass horizon= to the agent")
        interface = EnvInterface(*self._spaces, longest, task, identity).with_horizon(horizon, limit=limit)
        for layer in self.layers():
            if isinstance(layer, RecordRegret) and (mdp := truth_of(layer)) and mdp.task.horizon > interface.horizon:
                raise ValueError(
                    f"a time limit of {interface.horizon} steps is outside RecordRegret, which would score no episode; "
                    "put it inside: RecordRegret(gym.make(..., max_episode_steps=N))"
                )
        if task and (wrapper := self._wrapper_that_changes(task)):
            warnings.warn(
                f"{wrapper} changes what the task describes, so the agent learns without the task", stacklevel=4
            )
            return EnvInterface(*self._spaces, interface.horizon, None, identity)
        return interface

    @contextlib.contextmanager
    def watched(self) -> Iterator[list[str]]:
        """A list that is told of every step or reset made by others within the block."""
        calls: list[str] = []
        cores = [layer for layer in self.layers() if getattr(layer, "unwrapped", None) is layer]
        names = [(core, name) for core in cores for name in ("step", "step_async", "reset") if hasattr(core, name)]
        own = [vars(core).get(name) for core, name in names]
        try:
            for core, name in names:
                vars(core)[name] = _Noted(getattr(core, name), name, calls)
            yield calls
        finally:
            for (core, name), method in zip(names, own, strict=True):
                vars(core).pop(name, None)
                vars(core).update({name: method} if method else {})

    def _stated_task(self) -> Task | None:
        # A subprocess is asked only for our own name: another's `task` may be anything, and fail to travel.
        packed = self.attribute("gp_mdp_packed_task") if self.is_remote else []
        if copies := [*map(pickle.loads, packed)] or self.attribute("gp_mdp_task"):
            _require_one_problem(copies)
            return copies[0]
        found = [getattr(layer.unwrapped, "task", None) for layer in self.layers()]
        return next((task for task in found if isinstance(task, Task) and task.prior is not None), None)

    def _time_limit(self) -> int | None:
        limits = [layer._max_episode_steps for layer in self.layers() if isinstance(layer, gym.wrappers.TimeLimit)]
        limits += self.attribute("_max_episode_steps") if self.is_remote else []
        specs = [_limit_in(layer.spec) for layer in self._in_process() if layer.spec]
        return min(
            (int(each) for each in limits or specs if isinstance(each, int | np.integer) and each > 0), default=None
        )

    def _in_process(self) -> list[Any]:
        """Stable-Baselines3's vector wrappers pass unknown names on, so they are left out."""
        return [layer for layer in self.layers() if isinstance(layer, gym.Env | gym.vector.VectorEnv)]

    def _refuse_running_statistics(self) -> None:
        names = [kind.__name__ for layer in self.layers() for kind in type(layer).__mro__]
        if self.is_remote:
            names += [name for attribute, name in _RUNNING_STATISTICS.items() if self.has(attribute)]
        for name in {"VecNormalize", *_RUNNING_STATISTICS.values()}.intersection(names):
            raise ValueError(
                f"{name} changes its units as it runs, which would make old transitions wrong; "
                "remove it, since the agent scales its data itself"
            )

    def _wrapper_that_changes(self, task: Task) -> str | None:
        for layer in self.layers():
            if isinstance(layer, _CHANGE_MEANING):
                return type(layer).__name__
        observations, actions = self._spaces
        same = observations.shape == (task.observation_dim,) and actions.shape == task.action_high.shape
        return (
            None
            if same and np.allclose([actions.low, actions.high], [task.action_low, task.action_high])
            else "A wrapper"
        )


def _limit_in(spec: Any) -> Any:
    """`make_vec` leaves the id's usual limit in the spec, and puts the one that it was given among the arguments."""
    return (getattr(spec, "kwargs", None) or {}).get("max_episode_steps") or getattr(spec, "max_episode_steps", None)


def _require_one_problem(tasks: list[Task]) -> None:
    """One posterior holds the data of all copies."""
    first = tasks[0]
    start = first.with_any_noise().start
    for task in (task for task in tasks if task is not first):
        if (task.prior and task.prior.of_error) != (first.prior and first.prior.of_error):
            raise _several_problems("prior")
        for name, (ours, theirs) in {
            "noise_std": (task.noise_std, first.noise_std),
            "horizon": (task.horizon, first.horizon),
            "start": (task.with_any_noise().start, start),
            "state_bounds": (task.state_bounds, first.state_bounds),
        }.items():
            if not np.array_equal(ours, theirs):
                raise _several_problems(name)
        rng = generator(0, Stream.ORACLE)
        states = first.bounded(start[0] + rng.normal(size=(64, first.state_dim)))
        actions = rng.uniform(first.action_low, first.action_high, (64, first.action_dim))
        if (
            task.reward
            and first.reward
            and not np.allclose(task.reward(states, actions), first.reward(states, actions))
        ):
            raise _several_problems("reward")


def _several_problems(name: str) -> ValueError:
    return ValueError(
        f"the copies in this vector differ in their {name}, but an agent learns one MDP; make them all alike"
    )


class VectorAdapter(Adapter):
    """Vectors reset themselves, so they are seeded once."""

    _observations: Any = None

    def begin(self, copy: int, seed: int | None) -> Any:
        if self._observations is None:
            self._observations = self.flat(self._reset_all(None if seed is None else seed % 2**31))
        return self._observations[copy]

    def restart(self, cut: Array, *, everyone: bool) -> None:
        if everyone:
            self._observations, self.resetting = self.flat(self._reset_all(None)), np.zeros(self.count, dtype=bool)
        elif not self._reset_some(cut):
            raise ValueError(
                f"an episode has reached the agent's horizon, but {type(self.env).__name__} cannot reset one copy "
                "alone; give each copy a TimeLimit of that length"
            )

    @contextlib.contextmanager
    def _copying(self, envs: list[gym.Env]) -> Iterator[None]:
        """Within the block, each gives a copy of its observation. Its reset could overwrite the buffer itself."""
        originals = list(envs)
        envs[:] = map(_CopyingSteps, envs)
        try:
            yield
        finally:
            envs[:] = originals

    def _is_lost(self, final: Any, index: int) -> bool:
        """A subprocess cannot be made to copy, and sends the last observation only after the reset."""
        return self.is_remote and np.array_equal(final, self._observations[index])

    @abstractmethod
    def _reset_all(self, seed: int | None) -> Any: ...

    @abstractmethod
    def _reset_some(self, copies: Array) -> bool:
        """Whether it could."""


class _CopyingSteps(gym.Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return (
            copy.deepcopy(observation) if terminated or truncated else observation,
            reward,
            terminated,
            truncated,
            info,
        )


@dataclass
class _Noted:
    method: Callable[..., Any]
    name: str
    calls: list[str]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self.calls.append(self.name)
        return self.method(*arguments, **keywords)
