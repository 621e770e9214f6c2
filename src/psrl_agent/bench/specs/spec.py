"""What a benchmark is to run."""

import dataclasses
import functools
import json
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeGuard

import gymnasium as gym
import numpy as np
import torch

from gp_mdp_envs import checks
from gp_mdp_envs.seeding import Stream, derived_seed
from psrl_agent.bench.specs.digests import digest_of_object, is_same_code
from psrl_agent.importing import is_ours
from psrl_agent.reporting.frames import COLUMNS, EXPLOIT

MOST_RUNS = 1_000_000
MOST_EPISODES = 50_000_000
MOST_ENVS = 200
MOST_AGENTS = 100
MOST_COLUMNS = 20
LONGEST_LABEL = 200
WIDE_SEEDS = 63  # bits
LOWEST_SEED = 2**29  # for other agents: far above the mdp_seeds in use, with room below 2³¹ to add to it


@dataclass(frozen=True)
class EnvSpec:
    """An environment, and how much of it to play.

    Args:
        id: As for `gym.make`.
        arguments: For `gym.make`.
        episodes: Of a run; by default 50 on our ids and otherwise 10.
        seeds: The number of runs for each agent.
        first_seed: The `mdp_seed` of the first.
        label: Its name in results; by default the id.
    """

    id: str
    arguments: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    episodes: int | None = None
    seeds: int = 4
    first_seed: int = 0
    label: str = ""
    _registration: gym.envs.registration.EnvSpec | None = field(default=None, compare=False, repr=False)
    """Gymnasium's own spec, for workers in which the id has not been registered."""
    _swept: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The keys of its sweep."""
    _seed_bits: int = field(default=WIDE_SEEDS, compare=False, repr=False)
    """Of the seeds that its resets get."""

    def __post_init__(self) -> None:
        if callable(self.id) or hasattr(self.id, "step"):
            raise ValueError(f"an environment goes by its id, got {self.id!r}; give it one with gym.register")
        check_text("an environment's id", self.id)
        check_text("label", self.id if self.label == "" else self.label)
        if self.episodes is not None:
            object.__setattr__(self, "episodes", checks.integer("episodes", self.episodes, most=MOST_EPISODES))
        object.__setattr__(self, "seeds", checks.integer("seeds", self.seeds, most=MOST_RUNS))
        object.__setattr__(self, "first_seed", checks.integer("first_seed", self.first_seed, least=0, most=2**31))
        object.__setattr__(self, "arguments", _table(self.arguments, f"the arguments of {self.id}"))

    @functools.cached_property
    def _stored(self) -> dict[str, object]:
        return as_stored(self.arguments)

    @property
    def mdp_seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


@dataclass(frozen=True)
class AgentSpec:
    """An agent with settings.

    Args:
        name: A built-in agent's name, or module:factory.
        settings: Its keywords, which may be functions or objects too.
        label: Its name in results; by default `name`.
        factory: Called instead of whatever `name` names.
    """

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    label: str = ""
    factory: Callable[..., Any] | None = field(default=None, compare=False)
    _swept: tuple[str, ...] = field(default=(), compare=False, repr=False)
    _given: tuple[str, ...] | None = field(default=None, compare=False, repr=False)
    """Of a baseline: the settings that the user gave. The rest are defaults, which yield to a folder's."""

    def __post_init__(self) -> None:
        if callable(self.name):
            raise ValueError(f'an agent\'s name must be text, got {self.name!r}; write AgentSpec("mine", factory=...)')
        check_text("an agent's name", self.name)
        check_text("label", self.name if self.label == "" else self.label)
        object.__setattr__(self, "settings", _table(self.settings, f"the settings of {self.name}"))

    @functools.cached_property
    def _stored(self) -> dict[str, object]:
        return as_stored(self.settings)

    @property
    def _has_factory(self) -> bool:
        """Whether a function makes the agent, given or named, instead of its being built in."""
        return self.factory is not None or ":" in self.name

    @property
    def _is_users(self) -> bool:
        return self._has_factory and not (":" in self.name and is_ours(self.name))

    def _seed_on(self, mdp_seed: int) -> int:
        """A user's code may well make an environment from its seed, which must then not be the MDP of its test."""
        if not self._is_users:
            return mdp_seed
        return LOWEST_SEED + derived_seed(mdp_seed, Stream.OTHER_AGENTS) % LOWEST_SEED


@dataclass(frozen=True)
class Extras:
    """What a run keeps besides the usual measures."""

    trajectories: bool = False
    columns: Mapping[str, str | Callable[..., Any]] = field(default_factory=dict)
    """By name: a function of an episode's `Trajectory`, or its module:function."""
    evaluate_every: int | None = None
    """Episodes after which one more is played without exploring."""

    def __post_init__(self) -> None:
        checks.flag("trajectories", self.trajectories)
        if self.evaluate_every is not None:
            object.__setattr__(self, "evaluate_every", checks.integer("evaluate_every", self.evaluate_every))
        if not isinstance(self.columns, Mapping) or len(self.columns) > MOST_COLUMNS:
            raise ValueError(
                f"columns must be a table of up to {MOST_COLUMNS} names and functions, got {self.columns!r}"
            )
        for name, function in self.columns.items():
            check_text("a column's name", name)
            if name in COLUMNS or (name == EXPLOIT and self.evaluate_every):
                raise ValueError(f"results have a column {name!r} already; give yours another name")
            if not (isinstance(function, str) or callable(function)):
                raise ValueError(f"the column {name!r} must be a function of an episode, or module:function")

    def __bool__(self) -> bool:
        return self.trajectories or bool(self.columns)

    def __or__(self, other: "Extras") -> "Extras":
        return Extras(
            trajectories=self.trajectories or other.trajectories,
            columns={**self.columns, **other.columns},
            evaluate_every=other.evaluate_every or self.evaluate_every,
        )


@dataclass(frozen=True)
class Comparison:
    """Agents on one environment. None stands for those that suit it."""

    env: EnvSpec
    agents: Sequence[AgentSpec] | None = None
    extras: Extras = field(default_factory=Extras)

    def overridden(
        self,
        agents: Sequence[AgentSpec] | None,
        extras: Extras,
        *,
        seeds: int | None = None,
        first_seed: int | None = None,
        episodes: int | None = None,
    ) -> "Comparison":
        """None leaves a field as it is."""
        env = dataclasses.replace(
            self.env,
            seeds=self.env.seeds if seeds is None else seeds,
            first_seed=self.env.first_seed if first_seed is None else first_seed,
            episodes=self.env.episodes if episodes is None else episodes,
        )
        return Comparison(env, self.agents if agents is None else agents, self.extras | extras)


@dataclass(frozen=True)
class Run:
    """Its specs have their labels and defaults filled in."""

    env: EnvSpec
    agent: AgentSpec
    mdp_seed: int
    extras: Extras = field(default_factory=Extras)
    stored_seed: int | None = None
    """The agent's seed, if this plays a stored run again."""

    @property
    def agent_seed(self) -> int:
        return self.agent._seed_on(self.mdp_seed) if self.stored_seed is None else self.stored_seed

    @property
    def key(self) -> tuple[str, str, int]:
        return self.env.label, self.agent.label, self.mdp_seed

    @property
    def episodes(self) -> int:
        assert self.env.episodes is not None
        return self.env.episodes


def refuse_past(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(f"this benchmark has {count:,} {what}; the limit is {limit:,}")


def check_text(what: str, value: object) -> None:
    if (
        not isinstance(value, str)
        or not value.strip()
        or len(value) > LONGEST_LABEL
        or {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, value))
    ):
        raise ValueError(f"{what} must be one line of text, of 1 to {LONGEST_LABEL} characters, got {value!r}")


def _table(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{what} must be a table of names and values, got {value!r}")
    try:
        json.dumps(dict(value), default=lambda _: None)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} cannot be stored: {error}") from None
    return dict(value)


def as_stored(table: Mapping[str, object]) -> dict[str, object]:
    """As it will come back from a JSON file. A function or an object leaves its name and a digest of its code."""

    def plain(value: object) -> object:
        if isinstance(value, np.ndarray | np.generic | torch.Tensor):
            return value.tolist()
        return {"object": getattr(value, "__name__", type(value).__name__), "code": digest_of_object(value)}

    return json.loads(json.dumps(table, default=plain))


def may_be_equal(first: object, second: object) -> bool:
    """Whether stored settings are equal, but for digests of code that cannot be compared."""
    if first == second:
        return True
    if with_digests(first, lambda code: "") != with_digests(second, lambda code: ""):
        return False
    theirs = dict(digests_in(second))
    return all(is_same_code(code, theirs[path]) is not False for path, code in digests_in(first))


def digests_in(stored: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Of the functions and objects in stored settings, each after the dotted key that leads to it."""
    if _stands_for_object(stored):
        yield ".".join(path), stored["code"]
    elif isinstance(stored, dict | list):
        for key, value in stored.items() if isinstance(stored, dict) else enumerate(stored):
            yield from digests_in(value, (*path, str(key)))


def with_digests(stored: object, change: Callable[[str], str]) -> object:
    """Stored settings, with `change` applied to each digest of code."""
    if _stands_for_object(stored):
        return stored | {"code": change(stored["code"])}
    if isinstance(stored, dict):
        return {key: with_digests(value, change) for key, value in stored.items()}
    if isinstance(stored, list):
        return [with_digests(value, change) for value in stored]
    return stored


def _stands_for_object(stored: object) -> TypeGuard[dict[str, str]]:
    return isinstance(stored, dict) and stored.keys() == {"object", "code"} and isinstance(stored["code"], str)
