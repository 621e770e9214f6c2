"""A benchmark's folder. docs/formats.md describes it."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from psrl_agent.bench.fingerprints import registration_of
from psrl_agent.bench.spec import MOST_EPISODES, Run, digest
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
        if not self._index.is_file():
            hint = "; psrl theory rebuilds its own report" * (self.folder / "benchmark").is_dir()
            raise ValueError(f"{self.folder} is not a benchmark folder: it has no benchmark.json{hint}")
        index = _read(self._index, "envs")["envs"]
        if not _is_index(index):
            raise Damaged(f"{self._index} is damaged: its list of runs is not as the format says")
        return index

    def enrol(self, runs: Sequence[Run]) -> None:
        """Add runs to those that belong here, unless their settings contradict the folder's."""
        if not self._index.exists() and any(
            (self.folder / name).exists() for name in ("results.csv", "runs", "summary.json")
        ):
            raise ValueError(f"{self.folder} holds results but no benchmark.json; use another folder")
        index = self._worth_keeping(self.index()) if self._index.exists() else {}
        for run in runs:
            wanted = {"id": run.env.id, "arguments": run.env.arguments, "episodes": run.env.episodes}
            env = self._entry(index, run.env.label, wanted | registration_of(run.env), agents={})
            wanted = {"name": run.agent.name, "settings": run.agent.settings}
            self._entry(env["agents"], run.agent.label, wanted, mdp_seeds=[])["mdp_seeds"].append(run.mdp_seed)
        for env in index.values():
            for agent in env["agents"].values():
                agent["mdp_seeds"] = sorted(set(agent["mdp_seeds"]))
        _write(self._index, {"envs": index})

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
        env = {"label": run.env.label, "id": run.env.id, "arguments": run.env.arguments}
        agent = {"label": run.agent.label, "name": run.agent.name, "settings": run.agent.settings}
        _write(self._path(run.key), {"env": env, "agent": agent, "mdp_seed": run.mdp_seed} | result)

    def get(self, key: Key, *, episodes: int) -> dict[str, Any]:
        """A run's record. One that is absent or unreadable has a `failure`, as one that failed does."""
        try:
            record = _read(self._path(key), "mdp_seed")
        except FileNotFoundError:
            return {"failure": "it has not been run yet"}
        except Damaged as error:
            return {"failure": str(error)}
        if isinstance(record.get("failure"), str) or _is_whole(record, episodes):
            return record
        return {"failure": f"{self._path(key)} is damaged: it does not hold {episodes} episodes as the format says"}

    def _path(self, key: Key) -> Path:
        return self.folder / "runs" / f"{slug(key[0])}_{slug(key[1])}_{key[2]}_{digest(key, 10)}.json"


class Damaged(ValueError):
    pass


def slug(label: str) -> str:
    """A part of a file name that is safe whatever the label."""
    return re.sub(r"[^A-Za-z0-9]+", "-", label).strip("-")[:40]


def _is_index(index: Any) -> bool:
    try:
        return bool(index) and all(
            _has(env, id=str, arguments=dict, episodes=int)
            and 0 < env["episodes"] <= MOST_EPISODES
            and env["agents"]
            and all(_has(agent, name=str, settings=dict, mdp_seeds=list) for agent in env["agents"].values())
            and all(set(map(type, agent["mdp_seeds"])) == {int} for agent in env["agents"].values())
            for env in index.values()
        )
    except (AttributeError, KeyError):
        return False


def _is_whole(record: dict[str, Any], episodes: int) -> bool:
    try:
        columns = np.array([record["episodes"][name] for name in MEASURES], dtype=float)
        oracle = record["oracle"] is None or _has(record["oracle"], value=float, error=float, exact=bool)
        texts = all(isinstance(text, str) for text in record["warnings"] + list(record["versions"].values()))
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
    return oracle and texts and "failure" not in record and columns.shape == (len(MEASURES), episodes)


def _has(table: Any, **kinds: type) -> bool:
    return isinstance(table, dict) and all(isinstance(table.get(key), kind) for key, kind in kinds.items())


def _write(path: Path, contents: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, "version": VERSION} | contents) + "\n")


def _read(path: Path, required: str) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise Damaged(f"{path} is damaged: it is not a {FORMAT} file")
    if contents.get("version") != VERSION:
        raise ValueError(f"{path} has format version {contents.get('version')}, newer than {VERSION}; upgrade gp-psrl")
    if required not in contents:
        raise Damaged(f"{path} is damaged: it has no {required!r}")
    return contents
