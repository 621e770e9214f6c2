"""What the files of a benchmark's folder hold, and how those of earlier releases are read. Other keys are allowed."""

import math
from typing import Annotated, Literal, NotRequired, TypedDict, final

import msgspec
from msgspec import Meta, Struct, field

from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent.bench.specs.spec import MOST_EPISODES, WIDE_SEEDS

NotEmpty = Meta(min_length=1)
RENAMED_MODULE = "psrl_agent.theory.watched:", "psrl_agent.theory.variants:"
Key = tuple[str, str, int]
"""Of a run: its environment's label, its agent's label and its `mdp_seed`."""


class FileHeader(Struct):
    format: str
    version: Annotated[int, Meta(ge=1)]


class EnvSettings(TypedDict):
    id: str
    arguments: dict[str, object]
    registration: NotRequired[dict[str, object]]
    seed_bits: NotRequired[int]
    swept: NotRequired[dict[str, object]]


class AgentSettings(TypedDict):
    name: str
    settings: dict[str, object]
    given: NotRequired[list[str]]
    swept: NotRequired[dict[str, object]]


class SizedEnv(EnvSettings):
    episodes: Annotated[int, Meta(gt=0, le=MOST_EPISODES)]


class AgentEntry(AgentSettings):
    mdp_seeds: Annotated[list[int], NotEmpty]


class EnvEntry(SizedEnv):
    agents: Annotated[dict[str, AgentEntry], NotEmpty]


Index = dict[str, EnvEntry]
"""A folder's runs, by the labels of their environments."""


class IndexFile(TypedDict):
    envs: Annotated[Index, NotEmpty]


class RunEnv(EnvSettings):
    label: str


class RunAgent(AgentSettings):
    label: str


class RunIdentity(TypedDict):
    """What every run's file has, whether the run finished or failed."""

    env: RunEnv
    agent: RunAgent
    mdp_seed: int


Episodes = TypedDict(
    "Episodes",
    {
        "steps": Annotated[list[Annotated[int, Meta(gt=0)]], NotEmpty],
        "return": list[float],
        "regret": list[float | None],
        "seconds": list[float],
        "success": NotRequired[list[bool | None]],
    },
)


class Oracle(TypedDict):
    value: float
    error: float
    exact: bool
    reference: NotRequired[str]


Measurements = dict[str, list[float] | float]


@final
class FinishedRun(TypedDict):
    episodes: Episodes
    oracle: Oracle | None
    warnings: list[str]
    versions: dict[str, str]
    all_settings: NotRequired[dict[str, str]]
    seed: NotRequired[Annotated[int, Meta(ge=0)] | None]
    columns: NotRequired[dict[str, list[float]]]
    evaluate_every: NotRequired[Annotated[int, Meta(ge=1)] | None]
    measurements: NotRequired[Measurements]
    # A worker sends the contents of the trajectories' file, and the folder notes only that it has one.
    packed_trajectories: NotRequired[bytes]
    trajectories: NotRequired[bool]
    # The rest is added as the run is stored.
    code: NotRequired[dict[str, str]]
    env: NotRequired[RunEnv]
    agent: NotRequired[RunAgent]
    mdp_seed: NotRequired[int]


@final
class FailedRun(TypedDict):
    failure: str
    traceback: NotRequired[str]
    env: NotRequired[RunEnv]
    agent: NotRequired[RunAgent]
    mdp_seed: NotRequired[int]


Record = FinishedRun | FailedRun


class Look(Struct):
    """How a folder's report is shown."""

    labels: dict[str, str] = field(default_factory=dict)
    reference: str = ""
    width: Literal["column", "page"] = "column"
    order: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)


# These check what a file holds and return that, since what msgspec converts it to would lack the other keys.


def as_index(contents: IndexFile) -> Index:
    msgspec.convert(contents, IndexFile)
    for env in contents["envs"].values():
        _update_env(env)
        for agent in env["agents"].values():
            _update_agent(agent)
    return contents["envs"]


def as_record(contents: Record) -> Record:
    msgspec.convert(contents, RunIdentity)
    if "failure" in contents:
        msgspec.convert(contents, FailedRun)
    else:
        _check_columns(msgspec.convert(contents, FinishedRun))
    _update_env(contents["env"])
    _update_agent(contents["agent"])
    return contents


def as_look(contents: object) -> Look:
    return msgspec.convert(contents, Look)


def _check_columns(run: FinishedRun) -> None:
    episodes = run["episodes"]
    lengths = {len(column) for column in run.get("columns", {}).values()}
    lengths |= {len(episodes[name]) for name in ("steps", "return", "regret", "seconds")}
    if episodes.get("success"):
        lengths.add(len(episodes["success"]))
    if len(lengths) > 1:
        raise ValueError("its columns differ in length")
    if not math.isfinite(sum(episodes["return"])):
        raise ValueError("a return is not finite")
    if run["oracle"] and not all(each is not None and math.isfinite(each) for each in episodes["regret"]):
        raise ValueError("a regret is missing")


def _update_env(env: EnvSettings) -> None:
    if env["id"] not in CATALOG:
        env.setdefault("seed_bits", WIDE_SEEDS)


def _update_agent(agent: AgentSettings) -> None:
    agent["name"] = agent["name"].replace(*RENAMED_MODULE)


def key_of(record: Record) -> Key:
    return record["env"]["label"], record["agent"]["label"], record["mdp_seed"]


def is_outdated(run: FinishedRun) -> bool:
    """Whether it holds gaps to the sampling planner. Those name no reference. A bandit's are to a search."""
    oracle = run["oracle"]
    if oracle is None or oracle["exact"] or "reference" in oracle:
        return False
    return max(run["episodes"]["steps"]) > 1
