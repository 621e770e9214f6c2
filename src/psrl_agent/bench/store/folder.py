"""A benchmark's folder. docs/formats.md describes it."""

import contextlib
import io
import itertools
import json
import re
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from gp_control.files import write_atomically
from gp_mdp_envs.checks import Array
from gp_mdp_envs.oracle.solutions import Refuted
from psrl_agent.bench.specs.digests import digest
from psrl_agent.bench.specs.spec import Run, may_be_equal
from psrl_agent.bench.store import schema
from psrl_agent.bench.store.index import (
    Conflict,
    add,
    entries_of,
    keys_of,
    ordered_like,
    require_agreement,
    sized,
    tidied,
)
from psrl_agent.bench.store.schema import Episodes, FinishedRun, Index, Key, Record, key_of

FORMAT = "psrl-benchmark"
VERSION = 1
Contents = TypeVar("Contents")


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
    """The contents of a run's file of trajectories."""
    observations, actions, rewards = map(np.concatenate, zip(*trajectories, strict=True))
    ends = np.cumsum([len(each.rewards) for each in trajectories])
    file = io.BytesIO()
    np.savez_compressed(file, ends=ends, observations=observations, actions=actions, rewards=rewards)
    return file.getvalue()


def read_trajectories(path: Path, episodes: Episodes) -> list[Trajectory] | None:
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
            index = _read(self._index, schema.as_index)
        except (FileNotFoundError, NotADirectoryError, Damaged) as error:
            problem = str(error) if isinstance(error, Damaged) else f"{self.folder} has no benchmark.json"
            if index := self._with_unlisted({}):
                warnings.warn(f"{problem}. Its list of runs is made again from those that are stored", stacklevel=1)
                return index
            hint = "; psrl theory rebuilds its own report" if (self.folder / "benchmark").is_dir() else ""
            raise Damaged(f"{self.folder} is not a benchmark folder with any finished run: {problem}{hint}") from None
        return self._with_unlisted(index)

    def _with_unlisted(self, index: Index) -> Index:
        """Each run's file has its settings. Those of a failed run may have been corrected since."""
        is_lost = not index
        failed: list[Key] = []
        conflicts = []
        unlisted = set(self.folder.glob("runs/*.json")) - set(map(self.path, keys_of(index)))
        for path in sorted(unlisted, key=lambda path: (path.stat().st_mtime_ns, path)):
            try:
                run = _read_run(path)
            except Damaged:
                continue
            key = key_of(run)
            if path != self.path(key):
                continue
            if "failure" in run:
                failed.append(key)
                continue
            length = len(run["episodes"]["steps"])
            if is_lost and key[0] in index:  # the longest run tells the length that was listed
                length = index[key[0]]["episodes"] = max(length, index[key[0]]["episodes"])
            try:
                add(index, key, sized(run["env"], length), run["agent"])
            except Conflict as conflict:
                conflicts.append(f"{path.name}: {conflict}")
        if conflicts:
            what = f"{len(conflicts)} runs in {self.folder} have other settings than the folder, and are left out"
            warnings.warn(f"{what}, such as {conflicts[0]}", stacklevel=1)
        for label, name, seed in failed:
            if is_lost and label in index and name in index[label]["agents"]:
                index[label]["agents"][name]["mdp_seeds"].append(seed)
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
                add(index, run.key, sized(env, run.episodes), agent)
            except Conflict as conflict:
                raise self.refusal(conflict) from None
        with contextlib.suppress(FileNotFoundError, Damaged):  # what had no finished run keeps its row
            index = ordered_like(_read(self._index, schema.as_index), index)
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
            before, grown = (_read(each._index, schema.as_index) for each in (self, finished))
            self.write_index(ordered_like(before, before | grown))
        shutil.rmtree(finished.folder)
        with contextlib.suppress(OSError):  # others may be waiting there
            finished.folder.parent.rmdir()

    def write_index(self, index: Index) -> None:
        _write(self._index, {"envs": tidied(index)})

    def put(self, run: Run, result: Record) -> bool:
        """Store a run's episodes, or its `failure`. False for a replay that failed, which replaces nothing."""
        env, agent = entries_of(run)
        record = result.copy()
        record["env"] = {"label": run.env.label, **env}
        record["agent"] = {"label": run.agent.label, **agent}
        record["mdp_seed"] = run.mdp_seed
        if "failure" in record:
            if record["failure"].startswith(Refuted.__name__):
                _write(self._refutation_path(run.key), record)
            if "failure" not in self.stored(run.key):
                return False
        elif "packed_trajectories" in record:
            write_atomically(self.trajectories_path(run.key), record.pop("packed_trajectories"))
            record["trajectories"] = True
        self.write_run(run.key, record)
        return True

    def write_run(self, key: Key, record: Record) -> None:
        _write(self.path(key), record)

    def stored(self, key: Key) -> Record:
        """A run's record. One that is absent or unreadable has a `failure`, as one that failed does."""
        try:
            record = _read_run(self.path(key))
        except FileNotFoundError:
            return {"failure": "it has not been run yet"}
        except Damaged as error:
            return {"failure": str(error)}
        return record if key_of(record) == key else {"failure": f"{self.path(key)} holds another run"}

    def trajectories(self, key: Key, record: FinishedRun) -> list[Trajectory] | None:
        """None unless the run kept them, and they are whole."""
        if not record.get("trajectories"):
            return None
        return read_trajectories(self.trajectories_path(key), record["episodes"])

    def get(self, key: Key, *, episodes: int, index: Index | None = None) -> Record:
        """`stored`, but a run has failed too unless it has that many episodes, and the index's settings."""
        if "failure" in (record := self.stored(key)):
            return record
        try:
            require_agreement(index or {}, key, record["env"], record["agent"])
        except Conflict as conflict:
            return {"failure": f"its file is from a folder with other settings; in this one, {conflict}"}
        if (path := self._refutation_path(key)).exists():
            with contextlib.suppress(Damaged):
                witness = _read_run(path)
                if "failure" in witness and may_be_equal(witness["env"], record["env"]):
                    return {"failure": f"in the run of {witness['agent']['label']}, {witness['failure']}"}
        if (held := len(record["episodes"]["steps"])) == episodes:
            return record
        return {"failure": f"it holds {held} episodes, not the folder's {episodes}"}

    def _refutation_path(self, key: Key) -> Path:
        """Of the failed run, if any, whose play refuted the solve that all runs of this MDP were scored by."""
        return self.folder / "refuted" / f"{slug(key[0])}_{key[2]}_{digest(key[0], 10)}.json"

    def look(self) -> schema.Look:
        try:
            return _read(self.folder / "report.json", schema.as_look)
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


def _write(path: Path, contents: Mapping[str, object]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, "version": VERSION, **contents}) + "\n")


def _read_run(path: Path) -> Record:
    return _read(path, schema.as_record)


def _read(path: Path, checked: Callable[..., Contents]) -> Contents:
    try:
        contents = json.loads(path.read_bytes())
        header = msgspec.convert(contents, schema.FileHeader)
        if header.format != FORMAT:
            raise ValueError(f"it is not a {FORMAT} file")
        if header.version == VERSION:
            return checked(contents)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None
    raise ValueError(f"{path} has format version {header.version}, newer than {VERSION}; upgrade gp-psrl")
