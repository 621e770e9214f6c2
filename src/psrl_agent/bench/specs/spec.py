"""What a benchmark is to run."""

import dataclasses
import functools
import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import torch

from gp_mdp_envs import checks
from gp_mdp_envs.seeding import Stream, derived_seed
from psrl_agent.bench.specs.digests import fingerprint
from psrl_agent.reporting.frames import COLUMNS, EXPLOIT

MOST_RUNS, MOST_EPISODES = 1_000_000, 50_000_000
MOST_ENVS, MOST_AGENTS, MOST_COLUMNS = 200, 100, 20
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
    _registration: Any = field(default=None, compare=False, repr=False)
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
    def _stored(self) -> dict[str, Any]:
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
    def _stored(self) -> dict[str, Any]:
        return as_stored(self.settings)

    @property
    def _has_factory(self) -> bool:
        """Whether a function makes the agent, given or named, instead of its being built in."""
        return self.factory is not None or ":" in self.name

    def _seed_on(self, mdp_seed: int) -> int:
        """A user's code may well make an environment from its seed, which must then not be the MDP of its test."""
        if not self._has_factory or self.name.startswith(("psrl_agent.", "psrl_agent:")):
            return mdp_seed
        return LOWEST_SEED + derived_seed(mdp_seed, Stream.OTHER_AGENTS) % LOWEST_SEED


@dataclass(frozen=True)
class Extras:
    """What a run keeps besides the usual measures."""

    trajectories: bool = False
    columns: Mapping[str, Any] = field(default_factory=dict)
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
        columns, every = {**self.columns, **other.columns}, other.evaluate_every or self.evaluate_every
        return Extras(self.trajectories or other.trajectories, columns, every)


@dataclass(frozen=True)
class Comparison:
    """Agents on one environment. None stands for those that suit it."""

    env: EnvSpec
    agents: Sequence[AgentSpec] | None = None
    extras: Extras = field(default_factory=Extras)

    def overridden(self, agents: Sequence[AgentSpec] | None, extras: Extras, **sizes: Any) -> "Comparison":
        given = {name: value for name, value in sizes.items() if value is not None}
        return Comparison(
            dataclasses.replace(self.env, **given), self.agents if agents is None else agents, self.extras | extras
        )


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


def check_text(what: str, value: Any) -> None:
    fits = isinstance(value, str) and value.strip() and len(value) <= LONGEST_LABEL
    if not fits or {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, value)):
        raise ValueError(f"{what} must be one line of text, of 1 to {LONGEST_LABEL} characters, got {value!r}")


def _table(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{what} must be a table of names and values, got {value!r}")
    try:
        json.dumps(dict(value), default=lambda _: None)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} cannot be stored: {error}") from None
    return dict(value)


def as_stored(table: dict[str, Any]) -> dict[str, Any]:
    """As it will come back from a JSON file. A function or an object leaves its name and a digest of its code."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | torch.Tensor):
            return value.tolist()
        return {"object": getattr(value, "__name__", type(value).__name__), "code": fingerprint(value)}

    return json.loads(json.dumps(table, default=plain))
