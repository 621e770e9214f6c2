"""What the files of a benchmark's folder must hold. Other keys are allowed."""

import math
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from psrl_agent.bench.specs.spec import MOST_EPISODES

NotEmpty = Meta(min_length=1)


class FileHeader(Struct):
    format: str
    version: Annotated[int, Meta(ge=1)]


class AgentEntry(Struct):
    name: str
    settings: dict[str, Any]
    mdp_seeds: Annotated[list[int], NotEmpty]
    given: list[str] = field(default_factory=list)
    swept: dict[str, Any] = field(default_factory=dict)


class EnvEntry(Struct):
    id: str
    arguments: dict[str, Any]
    episodes: Annotated[int, Meta(gt=0, le=MOST_EPISODES)]
    agents: Annotated[dict[str, AgentEntry], NotEmpty]
    swept: dict[str, Any] = field(default_factory=dict)


class Index(Struct):
    envs: Annotated[dict[str, EnvEntry], NotEmpty]


class RunEnv(Struct):
    label: str
    id: str
    arguments: dict[str, Any]
    swept: dict[str, Any] = field(default_factory=dict)


class RunAgent(Struct):
    label: str
    name: str
    settings: dict[str, Any]
    swept: dict[str, Any] = field(default_factory=dict)


class AnyRun(Struct):
    env: RunEnv
    agent: RunAgent
    mdp_seed: int
    failure: str = ""


class Episodes(Struct):
    steps: Annotated[list[Annotated[int, Meta(gt=0)]], NotEmpty]
    returns: list[float] = field(name="return")
    regret: list[float | None]
    seconds: list[float]
    success: list[bool | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(set(map(len, (self.steps, self.returns, self.regret, self.seconds, self.success or self.steps)))) > 1:
            raise ValueError("its columns differ in length")
        if not math.isfinite(sum(self.returns)):
            raise ValueError("a return is not finite")


class Oracle(Struct):
    value: float
    error: float
    exact: bool
    reference: str = ""


class FinishedRun(Struct):
    episodes: Episodes
    oracle: Oracle | None
    warnings: list[str]
    versions: dict[str, str]
    columns: dict[str, list[float]] = field(default_factory=dict)
    seed: Annotated[int, Meta(ge=0)] | None = None
    trajectories: bool = False
    evaluate_every: Annotated[int, Meta(ge=1)] | None = None
    all_settings: dict[str, str] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.oracle and not all(each is not None and math.isfinite(each) for each in self.episodes.regret):
            raise ValueError("a regret is missing")
        if any(len(column) != len(self.episodes.steps) for column in self.columns.values()):
            raise ValueError("its columns differ in length")


class Look(Struct):
    """How a folder's report is shown."""

    labels: dict[str, str] = field(default_factory=dict)
    reference: str = ""
    width: Literal["column", "page"] = "column"
    order: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
