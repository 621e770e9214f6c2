"""A suite's runs that ship with the package, and their place beside a folder's."""

import gzip
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources
from importlib.resources.abc import Traversable

from psrl_agent.bench.specs.suites import SUITES, Suite
from psrl_agent.bench.store.index import keys_of
from psrl_agent.bench.store.results import EnvResults, read_results
from psrl_agent.bench.store.schema import FinishedRun, Index, Key, Record

FORMAT = "psrl-reference-runs"
VERSION = 1
DECIMALS = 3
KEPT = "oracle", "warnings", "versions", "all_settings", "probe"


class ReferenceRuns:
    """Read as a folder is."""

    def __init__(self, suite: Suite) -> None:
        contents = json.loads(gzip.decompress(file_of(suite).read_bytes()))
        self._index: Index = contents["envs"]
        self._runs: dict[Key, FinishedRun] = dict(zip(keys_of(self._index), contents["runs"], strict=True))

    def index(self) -> Index:
        return self._index

    def get(self, key: Key, **_: object) -> FinishedRun:
        return self._runs[key]


def file_of(suite: Suite) -> Traversable:
    return resources.files("psrl_agent.bench") / "reference" / f"{suite.id}.json.gz"


def packed(index: Index, records: Mapping[Key, Record]) -> bytes:
    """The contents of that file. Every run of the index must have finished."""
    runs = []
    for key in keys_of(index):
        if "failure" in (record := records[key]):
            raise ValueError(f"{key[1]} on {key[0]}, mdp_seed {key[2]}: {record['failure']}")
        episodes = dict(record["episodes"])
        for measure in ("return", "regret", "seconds"):
            episodes[measure] = [
                None if each is None else round(each, DECIMALS) for each in record["episodes"][measure]
            ]
        kept = {name: record.get(name) for name in KEPT if name in record}
        runs.append({"episodes": episodes, **kept})
    contents = {"format": FORMAT, "version": VERSION, "envs": index, "runs": runs}
    return gzip.compress(json.dumps(contents, separators=(",", ":")).encode(), mtime=0)


def suite_of(results: Sequence[EnvResults]) -> Suite | None:
    """The suite that has a task among these."""
    return next((suite for suite in SUITES.values() if tasks_of(suite, results)), None)


def tasks_of(suite: Suite, results: Sequence[EnvResults]) -> list[EnvResults]:
    """Those that are tasks of the suite, under their own labels, in the suite's order."""
    held = {(env.label, env.spec["id"], env.spec["episodes"]): env for env in results}
    found = ((task, held.get((label, task.id, task.episodes))) for label, task in suite.tasks.items())
    return [env for task, env in found if env and env.spec["arguments"] == task.arguments]


def with_reference_runs(results: Sequence[EnvResults]) -> list[EnvResults]:
    """On the MDPs that were played. One that was played again, with the same settings, gives way to the new runs."""
    if (suite := suite_of(results)) is None:
        return list(results)
    shipped, tasks = ReferenceRuns(suite), tasks_of(suite, results)
    offsets = {env.label: suite.tasks[env.label].offset for env in tasks}
    numbers = {
        seed - offsets[env.label] for env in tasks for agent in env.agents for seed in (*agent.seeds, *agent.failures)
    }
    keys = {key for key in keys_of(shipped.index()) if key[0] in offsets and key[2] - offsets[key[0]] in numbers}
    references = {env.label: env for env in read_results(shipped, only=keys)}
    pairs = [
        (own, other)
        for env in tasks
        if env.label in references
        for own in env.agents
        for other in references[env.label].agents
        if own.label == other.label
    ]
    differing = {
        own.label
        for own, other in pairs
        if any(own.spec[name] != other.spec[name] for name in ("name", "settings")) or set(other.seeds) - set(own.seeds)
    }

    def joined(env: EnvResults, reference: EnvResults) -> EnvResults:
        played = {agent.label for agent in env.agents}
        added = [
            replace(
                agent,
                label=f"{agent.label} (reference)" if agent.label in differing else agent.label,
                is_reference=True,
            )
            for agent in reference.agents
            if agent.label in differing or agent.label not in played
        ]
        versions = env.versions or reference.versions
        return replace(env, agents=[*env.agents, *added], oracles=reference.oracles | env.oracles, versions=versions)

    return [joined(env, references[env.label]) if env.label in references else env for env in results]
