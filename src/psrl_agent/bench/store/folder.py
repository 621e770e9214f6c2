"""A benchmark's folder. docs/formats.md describes it."""

import contextlib
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from psrl_agent.bench.specs.spec import Run, digest
from psrl_agent.bench.store import schema
from psrl_agent.bench.store.fingerprints import registration_of
from psrl_agent.files import write_atomically

FORMAT = "psrl-benchmark"
VERSION = 1
MEASURES = ("steps", "return", "regret", "seconds")
Key = tuple[str, str, int]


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
            yield

    def index(self) -> dict[str, Any]:
        """{environment label: {id, arguments, episodes, agents: {agent label: {name, settings, mdp_seeds}}}}."""
        try:
            return _read(self._index, schema.Index)["envs"]
        except (FileNotFoundError, NotADirectoryError, Damaged) as error:
            problem = str(error) if isinstance(error, Damaged) else f"{self.folder} has no benchmark.json"
            if index := self._index_of_runs():
                warnings.warn(f"{problem}. Its list of runs is made again from those that are stored", stacklevel=1)
                return index
            hint = "; psrl theory rebuilds its own report" * (self.folder / "benchmark").is_dir()
            raise Damaged(f"{self.folder} is not a benchmark folder with any finished run: {problem}{hint}") from None

    def _index_of_runs(self) -> dict[str, Any]:
        """Each run's file has its settings. Those of a failed run may have been corrected since."""
        index: dict[str, Any] = {}
        failed = []
        for path in sorted(self.folder.glob("runs/*.json"), key=lambda path: (path.stat().st_mtime_ns, path)):
            with contextlib.suppress(Damaged):
                run = _read_run(path)
                key = run["env"].pop("label"), run["agent"].pop("label"), run["mdp_seed"]
                if path == self._path(key) and "failure" not in run:
                    self._list(index, key, run["env"] | {"episodes": len(run["episodes"]["steps"])}, run["agent"])
                elif path == self._path(key):
                    failed.append(key)
        for env, agent, seed in failed:
            index.get(env, {}).get("agents", {}).get(agent, {}).get("mdp_seeds", []).append(seed)
        return _with_sorted_seeds(index)

    def enrol(self, runs: Sequence[Run]) -> None:
        """Add runs to those that belong here, unless their settings contradict the folder's."""
        try:
            index = self._worth_keeping(self.index())
        except Damaged:
            is_ours = self._index.exists()
            if not is_ours and any((self.folder / name).exists() for name in ("results.csv", "runs", "summary.json")):
                raise ValueError(f"{self.folder} holds results but no benchmark.json; use another folder") from None
            index = {}
        for run in runs:
            env = {"id": run.env.id, "arguments": run.env.arguments, "episodes": run.env.episodes}
            self._list(
                index, run.key, env | registration_of(run.env), {"name": run.agent.name, "settings": run.agent.settings}
            )
        _write(self._index, {"envs": _with_sorted_seeds(index)})

    def _list(self, index: dict[str, Any], key: Key, env: dict[str, Any], agent: dict[str, Any]) -> None:
        agents = self._entry(index, key[0], env, agents={})["agents"]
        self._entry(agents, key[1], agent, mdp_seeds=[])["mdp_seeds"].append(key[2])

    def _worth_keeping(self, index: dict[str, Any]) -> dict[str, Any]:
        """Without the runs that were never played and the agents that never finished one, as no mean rests on them.

        So a mistaken setting can be corrected, and a benchmark that was too large can be cut short.
        """
        for label, env in index.items():
            for name, agent in list(env["agents"].items()):
                agent["mdp_seeds"] = [seed for seed in agent["mdp_seeds"] if self._path((label, name, seed)).exists()]
                records = (self.get((label, name, seed), episodes=env["episodes"]) for seed in agent["mdp_seeds"])
                if all("failure" in record for record in records):
                    del env["agents"][name]
        return {label: env for label, env in index.items() if env["agents"]}

    def _entry(self, entries: dict[str, Any], label: str, wanted: dict[str, Any], **empty: Any) -> dict[str, Any]:
        entry = entries.setdefault(label, wanted | empty)
        for name, value in wanted.items():
            if entry.setdefault(name, value) != value:
                raise ValueError(
                    f"{self.folder} holds other settings: {label} has {name} {entry[name]} there, not {value}; "
                    "use another folder"
                )
        return entry

    def put(self, run: Run, result: dict[str, Any]) -> None:
        """Store a run's episodes, or its `failure`."""
        env = {"label": run.env.label, "id": run.env.id, "arguments": run.env.arguments} | registration_of(run.env)
        agent = {"label": run.agent.label, "name": run.agent.name, "settings": run.agent.settings}
        _write(self._path(run.key), {"env": env, "agent": agent, "mdp_seed": run.mdp_seed} | result)

    def get(self, key: Key, *, episodes: int) -> dict[str, Any]:
        """A run's record. One that is absent or unreadable has a `failure`, as one that failed does."""
        try:
            record = _read_run(self._path(key))
        except FileNotFoundError:
            return {"failure": "it has not been run yet"}
        except Damaged as error:
            return {"failure": str(error)}
        if "failure" in record or len(record["episodes"]["steps"]) == episodes:
            return record
        return {"failure": f"{self._path(key)} is damaged: it does not hold {episodes} episodes as the format says"}

    def _path(self, key: Key) -> Path:
        return self.folder / "runs" / f"{slug(key[0])}_{slug(key[1])}_{key[2]}_{digest(key, 10)}.json"


class Damaged(ValueError):
    pass


def slug(label: str) -> str:
    """A part of a file name that is safe whatever the label."""
    return re.sub(r"[^A-Za-z0-9]+", "-", label).strip("-")[:40]


def _with_sorted_seeds(index: dict[str, Any]) -> dict[str, Any]:
    for env in index.values():
        for agent in env["agents"].values():
            agent["mdp_seeds"] = sorted(set(agent["mdp_seeds"]))
    return index


def _write(path: Path, contents: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, "version": VERSION} | contents) + "\n")


def _read_run(path: Path) -> dict[str, Any]:
    return _read(path, schema.AnyRun, unless_failed=schema.FinishedRun)


def _read(path: Path, kind: type, *, unless_failed: type = dict) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
        header = msgspec.convert(contents, schema.Header)
        if header.format != FORMAT:
            raise ValueError(f"it is not a {FORMAT} file")
        if header.version == VERSION:
            msgspec.convert(contents, kind)
            msgspec.convert(contents, dict if "failure" in contents else unless_failed)
            return contents
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None
    raise ValueError(f"{path} has format version {header.version}, newer than {VERSION}; upgrade gp-psrl")
