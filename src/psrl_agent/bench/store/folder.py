"""A benchmark's folder. docs/formats.md describes it."""

import contextlib
import io
import itertools
import json
import re
import shutil
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from gp_mdp_envs.checks import Array
from gp_mdp_envs.oracle.solutions import Refuted
from psrl_agent.bench.specs.digests import digest
from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.store import schema
from psrl_agent.bench.store.index import (
    Conflict,
    Index,
    Key,
    add,
    entries_in,
    entries_of,
    keys_of,
    ordered_like,
    require_agreement,
    tidied,
)
from psrl_agent.bench.store.migrations import brought_up_to_date
from psrl_agent.files import write_atomically


class Trajectory(NamedTuple):
    """One episode of T steps.

    Attributes:
        observations: [T + 1, size], flattened, as the agent saw them.
        actions: [T, actions].
        rewards: [T].
    """

    observations: Array
    actions: Array
    rewards: Array


def packed(trajectories: Sequence[Trajectory]) -> bytes:
    file, (observations, actions, rewards) = io.BytesIO(), map(np.concatenate, zip(*trajectories, strict=True))
    ends = np.cumsum([len(each.rewards) for each in trajectories])
    np.savez_compressed(file, ends=ends, observations=observations, actions=actions, rewards=rewards)
    return file.getvalue()


def read_trajectories(path: Path, episodes: dict[str, Any]) -> list[Trajectory] | None:
    """None if the file is missing, damaged, or not of these episodes."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            ends, observations, actions, rewards = (arrays[name] for name in ("ends", *Trajectory._fields))
        found = [
            Trajectory(observations[start + i : end + i + 1], actions[start:end], rewards[start:end])
            for i, (start, end) in enumerate(itertools.pairwise([0, *ends[: len(episodes["steps"])]]))
        ]
    except Exception:  # a damaged zip fails in a dozen ways
        return None
    if [[len(part) for part in each] for each in found] != [[steps + 1, steps, steps] for steps in episodes["steps"]]:
        return None
    return found if np.allclose([each.rewards.sum() for each in found], episodes["return"]) else None


FORMAT = "psrl-benchmark"
VERSION = 1


class Store:
    """`benchmark.json` says which runs belong here and with what settings; `runs/` has a file for each."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._index = folder / "benchmark.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so a killed process leaves none behind."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise ValueError(f"{self.folder} is in use by another benchmark; wait, or use another folder") from None
        with lock:
            for leftover in (*self.folder.glob(".*.partial"), *self.folder.glob("*/.*.partial")):
                leftover.unlink()
            self._finish_growing()
            yield

    def index(self) -> Index:
        """With any runs that were copied in, where their settings agree."""
        try:
            index = _read(self._index, schema.Index)["envs"]
        except (FileNotFoundError, NotADirectoryError, Damaged) as error:
            problem = str(error) if isinstance(error, Damaged) else f"{self.folder} has no benchmark.json"
            if index := self._with_unlisted({}):
                warnings.warn(f"{problem}. Its list of runs is made again from those that are stored", stacklevel=1)
                return index
            hint = "; psrl theory rebuilds its own report" * (self.folder / "benchmark").is_dir()
            raise Damaged(f"{self.folder} is not a benchmark folder with any finished run: {problem}{hint}") from None
        return self._with_unlisted(index)

    def _with_unlisted(self, index: Index) -> Index:
        """Each run's file has its settings. Those of a failed run may have been corrected since."""
        lost, failed, conflicts = not index, [], []
        unlisted = set(self.folder.glob("runs/*.json")) - set(map(self.path, keys_of(index)))
        for path in sorted(unlisted, key=lambda path: (path.stat().st_mtime_ns, path)):
            try:
                key, env, agent = entries_in(run := _read_run(path))
                if path == self.path(key) and "failure" not in run:
                    length = len(run["episodes"]["steps"])
                    add(index, key, env if lost else env | {"episodes": length}, agent)
                    index[key[0]]["episodes"] = max(length, index[key[0]].get("episodes", 0))
                elif path == self.path(key) and lost:
                    failed.append(key)
            except Conflict as conflict:
                conflicts.append(f"{path.name}: {conflict}")
            except Damaged:
                continue
        if conflicts:
            what = f"{len(conflicts)} runs in {self.folder} have other settings than the folder, and are left out"
            warnings.warn(f"{what}, such as {conflicts[0]}", stacklevel=1)
        for label, name, seed in failed:
            index.get(label, {}).get("agents", {}).get(name, {}).get("mdp_seeds", []).append(seed)
        return tidied(index)

    def binding(self) -> Index:
        """The index, without the runs that were never played and the agents that never finished one.

        No mean rests on those. So a mistaken setting can be corrected, and a benchmark that was too large cut short.
        """
        try:
            index = self.index()
        except Damaged:
            is_ours = self._index.exists()
            if not is_ours and any((self.folder / name).exists() for name in ("results.csv", "runs", "summary.json")):
                raise ValueError(f"{self.folder} holds results but no benchmark.json; use another folder") from None
            return {}
        for label, env in index.items():
            longest = 0
            for name, agent in list(env["agents"].items()):
                agent["mdp_seeds"] = [seed for seed in agent["mdp_seeds"] if self.path((label, name, seed)).exists()]
                records = (self.stored((label, name, seed)) for seed in agent["mdp_seeds"])
                lengths = [len(record["episodes"]["steps"]) for record in records if "failure" not in record]
                longest = max([longest, *lengths])
                if not lengths:
                    del env["agents"][name]
            env["episodes"] = min(env["episodes"], longest)
        return {label: env for label, env in index.items() if env["agents"]}

    def enrol(self, runs: Sequence[Run], index: Index | None = None) -> None:
        """Add runs to those that are `binding`, unless their settings contradict them."""
        index = self.binding() if index is None else index
        for run in runs:
            env, agent = entries_of(run)
            try:
                add(index, run.key, env | {"episodes": run.episodes}, agent)
            except Conflict as conflict:
                raise self.refusal(conflict) from None
        with contextlib.suppress(FileNotFoundError, Damaged):  # what had no finished run keeps its row
            index = ordered_like(_read(self._index, schema.Index)["envs"], index)
        self.write_index(index)

    def refusal(self, conflict: Conflict) -> ValueError:
        return ValueError(f"{self.folder} holds other settings: {conflict}; use another folder")

    def longer(self, label: str, episodes: int) -> "Store":
        """Where an environment's longer runs wait until all are finished, so that the shorter ones stay usable."""
        return Store(self.folder / "longer" / f"{slug(label)}_{digest(label, 10)}_{episodes}")

    def grow(self, label: str, episodes: int) -> None:
        """Put those runs in the place of the shorter ones. If this is cut off, the next command completes it."""
        waiting = self.longer(label, episodes).folder
        for other in waiting.parent.glob(f"{waiting.name.rpartition('_')[0]}_*"):
            if int(other.name.rpartition("_")[2]) < episodes:
                shutil.rmtree(other)
        waiting.rename(self.folder / "longer" / "finished")
        self._finish_growing()

    def _finish_growing(self) -> None:
        if not (finished := Store(self.folder / "longer" / "finished")).folder.exists():
            return
        if finished._index.exists():
            for path in (*finished.folder.glob("trajectories/*.npz"), *finished.folder.glob("runs/*.json")):
                (self.folder / path.parent.name).mkdir(exist_ok=True)
                path.replace(self.folder / path.parent.name / path.name)
            before, grown = (_read(each._index, schema.Index)["envs"] for each in (self, finished))
            self.write_index(ordered_like(before, before | grown))
        shutil.rmtree(finished.folder)
        with contextlib.suppress(OSError):  # others may be waiting there
            finished.folder.parent.rmdir()

    def write_index(self, index: Index) -> None:
        _write(self._index, {"envs": tidied(index)})

    def put(self, run: Run, result: dict[str, Any]) -> bool:
        """Store a run's episodes, or its `failure`. False for a replay that failed, which replaces nothing."""
        env, agent = entries_of(run)
        whose: dict[str, Any] = {"env": {"label": run.env.label} | env, "agent": {"label": run.agent.label} | agent}
        whose["mdp_seed"] = run.mdp_seed
        if result.get("failure", "").startswith(Refuted.__name__):
            _write(self._refutation_path(run.key), whose | result)
        if "failure" in result and "failure" not in self.stored(run.key):
            return False
        if isinstance(packed := result.get("trajectories"), bytes):
            write_atomically(self.trajectories_path(run.key), packed)
            result = result | {"trajectories": True}
        self.write_run(run.key, result | whose)
        return True

    def write_run(self, key: Key, record: dict[str, Any]) -> None:
        _write(self.path(key), record)

    def stored(self, key: Key) -> dict[str, Any]:
        """A run's record. One that is absent or unreadable has a `failure`, as one that failed does."""
        try:
            record = _read_run(self.path(key))
        except FileNotFoundError:
            return {"failure": "it has not been run yet"}
        except Damaged as error:
            return {"failure": str(error)}
        return record if entries_in(record)[0] == key else {"failure": f"{self.path(key)} holds another run"}

    def trajectories(self, key: Key, record: dict[str, Any]) -> list[Trajectory] | None:
        """None unless the run kept them, and they are whole."""
        return (
            read_trajectories(self.trajectories_path(key), record["episodes"]) if record.get("trajectories") else None
        )

    def get(self, key: Key, *, episodes: int, index: Index | None = None) -> dict[str, Any]:
        """`stored`, but a run has failed too unless it has that many episodes, and the index's settings."""
        if "failure" in (record := self.stored(key)):
            return record
        try:
            require_agreement(index or {}, *entries_in(record))
        except Conflict as conflict:
            return {"failure": f"its file is from a folder with other settings; in this one, {conflict}"}
        if (path := self._refutation_path(key)).exists():
            with contextlib.suppress(Damaged):
                if (witness := _read_run(path))["env"] == record["env"]:
                    return {"failure": f"in the run of {witness['agent']['label']}, {witness['failure']}"}
        if (held := len(record["episodes"]["steps"])) == episodes:
            return record
        return {"failure": f"it holds {held} episodes, not the folder's {episodes}"}

    def _refutation_path(self, key: Key) -> Path:
        """Of the failed run, if any, whose play refuted the solve that all runs of this MDP were scored by."""
        return self.folder / "refuted" / f"{slug(key[0])}_{key[2]}_{digest(key[0], 10)}.json"

    def look(self) -> schema.Look:
        try:
            return msgspec.convert(_read(self.folder / "report.json", schema.Look), schema.Look)
        except Damaged as error:
            warnings.warn(f"{error}. Its labels are left out", stacklevel=1)
        except FileNotFoundError:
            pass
        return schema.Look()

    def remember(self, look: schema.Look) -> None:
        _write(self.folder / "report.json", msgspec.structs.asdict(look))

    def trajectories_path(self, key: Key) -> Path:
        return self.folder / "trajectories" / f"{self.path(key).stem}.npz"

    def path(self, key: Key) -> Path:
        return self.folder / "runs" / f"{slug(key[0])}_{slug(key[1])}_{key[2]}_{digest(key, 10)}.json"


class Damaged(ValueError):
    pass


def slug(label: str) -> str:
    """A part of a file name that is safe whatever the label."""
    return re.sub(r"[^A-Za-z0-9]+", "-", label).strip("-")[:40]


def _write(path: Path, contents: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, "version": VERSION} | contents) + "\n")


def _read_run(path: Path) -> dict[str, Any]:
    return _read(path, schema.AnyRun, unless_failed=schema.FinishedRun)


def _read(path: Path, kind: type, *, unless_failed: type = dict) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
        header = msgspec.convert(contents, schema.FileHeader)
        if header.format != FORMAT:
            raise ValueError(f"it is not a {FORMAT} file")
        if header.version == VERSION:
            msgspec.convert(contents, kind)
            msgspec.convert(contents, dict if "failure" in contents else unless_failed)
            return contents if kind is schema.Look else brought_up_to_date(contents)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None
    raise ValueError(f"{path} has format version {header.version}, newer than {VERSION}; upgrade gp-psrl")
