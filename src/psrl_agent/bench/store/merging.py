"""Joining benchmark folders into a new one."""

import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from psrl_agent.bench.specs.spec import MOST_AGENTS, MOST_ENVS, MOST_EPISODES, MOST_RUNS, refuse_past
from psrl_agent.bench.store.code import CodeSeen, warn_of_uncompared
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.index import Conflict, add, keys_of, settings_of, sized, tidied
from psrl_agent.bench.store.schema import FinishedRun, Index, Key, is_outdated


def merge_folders(sources: Sequence[Store], out: Path) -> Store:
    """The sources are only read, and `out` appears whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f"{out} exists already; merge into a new folder")
    indices = [source.index() for source in sources]
    index = _joined(sources, indices)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".merging") as scratch:
        merged = Store(Path(scratch, "folder"))
        merged.write_index(index)
        _copy_runs(sources, indices, merged)
        for part in (source.folder / name for source in sources for name in ("refuted", "longer")):
            if part.is_dir():
                shutil.copytree(part, merged.folder / part.name, dirs_exist_ok=True)
        looks = [source.look() for source in sources]
        labels = {stored: shown for look in reversed(looks) for stored, shown in look.labels.items()}
        reference = next((look.reference for look in looks if look.reference), "")
        merged.remember(structs.replace(looks[0], labels=labels, reference=reference))
        merged.folder.replace(out)
    return Store(out)


def _joined(sources: Sequence[Store], indices: Sequence[Index]) -> Index:
    joined: Index = {}
    for source, index in zip(sources, indices, strict=True):
        for key in keys_of(index):
            env = index[key[0]]
            try:
                add(joined, key, sized(env, env["episodes"]), settings_of(env["agents"][key[1]]))
            except Conflict as conflict:
                raise ValueError(f"the folders before {source.folder} hold other settings: {conflict}") from None
    joined = tidied(joined)
    keys = list(keys_of(joined))
    refuse_past("environments", len(joined), MOST_ENVS)
    refuse_past("agents on one environment", max(len(env["agents"]) for env in joined.values()), MOST_AGENTS)
    refuse_past("runs", len(keys), MOST_RUNS)
    refuse_past("episodes", sum(joined[key[0]]["episodes"] for key in keys), MOST_EPISODES)
    return joined


class RunCopy(NamedTuple):
    """Of a finished run."""

    record: FinishedRun
    trajectories: Path | None

    @property
    def extras(self) -> set[str | None]:
        """The names of its columns, and None for its trajectories."""
        columns = self.record.get("columns", {})
        return {*columns, None} if self.trajectories else {*columns}

    def agrees_with(self, other: "RunCopy") -> bool:
        return all(self.record["episodes"][name] == other.record["episodes"][name] for name in ("steps", "return"))


def _copy_runs(sources: Sequence[Store], indices: Sequence[Index], merged: Store) -> None:
    holders: dict[Key, list[tuple[Store, Index]]] = {}
    for source, index in zip(sources, indices, strict=True):
        for key in keys_of(index):
            holders.setdefault(key, []).append((source, index))
    outdated: dict[str, bool] = {}
    code = CodeSeen()
    differing_runs = []
    for key, places in holders.items():
        copies = []
        for source, index in places:
            if "failure" in (record := source.get(key, episodes=index[key[0]]["episodes"], index=index)):
                continue
            if outdated.setdefault(key[0], is_outdated(record)) != is_outdated(record):
                raise ValueError(f"these folders hold gaps on {key[0]} to different reference planners")
            if name := code.differing(key[0], record):
                raise ValueError(
                    f"these folders hold runs by different code of the {name}; give it another name in one"
                )
            copies.append(RunCopy(record, source.trajectories_path(key) if source.trajectories(key, record) else None))
        if copies:
            if not all(copy.agrees_with(copies[0]) for copy in copies):
                differing_runs.append(key)
            record, trajectories = _united(key, copies)
            merged.write_run(key, record)
            _copy(trajectories, merged.trajectories_path(key))
        elif found := [source for source, _ in places if source.path(key).exists()]:
            _copy(found[0].path(key), merged.path(key))
    warn_of_uncompared(code.uncompared)
    if differing_runs:
        env, agent, seed = min(differing_runs)
        warnings.warn(
            f"{len(differing_runs)} runs have other results in another folder, such as {agent} on {env}, mdp_seed "
            f"{seed}, as where processors round differently. One copy of each is kept",
            stacklevel=1,
        )


def _united(key: Key, copies: list[RunCopy]) -> RunCopy:
    """The first copy that holds the most, with what the others have besides."""
    united = max(copies, key=lambda copy: len(copy.extras))
    for copy in copies:
        ours, theirs = (each.record.get("columns", {}) for each in (united, copy))
        where = f"{key[1]} on {key[0]}, mdp_seed {key[2]}"
        if copy.agrees_with(united):
            if clash := [name for name in ours.keys() & theirs.keys() if str(ours[name]) != str(theirs[name])]:
                raise ValueError(f"the column {clash[0]} has two different values for the same run of {where}")
            united = RunCopy(_with_extras_of(united.record, copy.record), united.trajectories or copy.trajectories)
        elif copy.extras - united.extras:
            raise ValueError(
                f"{where} has other results in each folder, so their columns and trajectories cannot be joined; "
                "play it once with all of them"
            )
    return united


def _with_extras_of(record: FinishedRun, other: FinishedRun) -> FinishedRun:
    joined = record.copy()
    if other.get("columns"):
        joined["columns"] = other["columns"] | record.get("columns", {})
    if other.get("code"):
        joined["code"] = other["code"] | record.get("code", {})
    if other.get("trajectories"):
        joined["trajectories"] = True
    if other.get("evaluate_every") and not record.get("evaluate_every"):
        joined["evaluate_every"] = other["evaluate_every"]
    return joined


def _copy(source: Path | None, target: Path) -> None:
    if source:
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(source, target)
