"""What a benchmark is to run."""

import difflib
import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from gp_mdp_envs import checks
from gp_mdp_envs.catalog import CATALOG

MOST_RUNS = 1_000_000


@dataclass(frozen=True)
class EnvSpec:
    id: str
    arguments: dict[str, Any] = field(default_factory=dict)
    episodes: int = 50
    seeds: int = 5
    first_seed: int = 0
    label: str = ""

    def __post_init__(self) -> None:
        checks.integer("episodes", self.episodes, most=10_000_000)
        checks.integer("seeds", self.seeds, most=MOST_RUNS)
        checks.integer("first_seed", self.first_seed, least=0, most=2**31)
        if "mdp_seed" in self.arguments:
            raise ValueError("mdp_seed is set for each run; use seeds and first_seed instead")
        object.__setattr__(self, "arguments", plain(self.arguments, f"the arguments of {self.id}"))
        object.__setattr__(self, "label", self.label or self.id)

    @property
    def mdp_seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


@dataclass(frozen=True)
class AgentSpec:
    name: str
    """A built-in agent's name, or module:factory."""
    settings: dict[str, Any] = field(default_factory=dict)
    label: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", plain(self.settings, f"the settings of {self.name}"))
        object.__setattr__(self, "label", self.label or self.name)


@dataclass(frozen=True)
class Run:
    env: EnvSpec
    agent: AgentSpec
    mdp_seed: int

    @property
    def key(self) -> tuple[str, str, int]:
        return self.env.label, self.agent.label, self.mdp_seed


def default_episodes(env_id: str) -> int:
    """Other people's episodes tend to be ten times as long as ours."""
    return 50 if env_id.removeprefix("gp_mdp_envs:") in CATALOG else 10


def plain(value: Any, what: str) -> Any:
    """`value` as it will come back from a JSON file."""
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{what} must be numbers, text, lists or tables, so that they can be stored: {error}"
        ) from None


def digest(value: Any, length: int) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def unknown(what: str, name: str, known: Collection[str]) -> ValueError:
    nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)[0]
    return ValueError(f"unknown {what} {name!r}; did you mean {nearest!r}? Known: {', '.join(known)}")
