"""Joining benchmark folders into a new one."""

import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from psrl_agent.bench.specs.spec import MOST_AGENTS, MOST_ENVS, MOST_EPISODES, MOST_RUNS, refuse_past
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.index import Conflict, Index, Key, add, keys_of, tidied
from psrl_agent.bench.store.references import is_outdated
from psrl_agent.bench.store.schema import Look


def merge_folders(sources: Sequence[Store], out: Path) -> Store:
    """The sources are only read, and `out` appears whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f"{out} exists already; merge into a new folder")
    indices = [source.index() for source in sources]
    index = _joined(sources, indices)
    chosen = _chosen(sources, indices)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".merging") as scratch:
        merged = Store(Path(scratch, "folder"))
        merged.write_index(index)
        for key, source in chosen.items():
            for path_in in (Store.path, Store.trajectories_path):
                if path_in(source, key).exists():
                    path_in(merged, key).parent.mkdir(exist_ok=True)
                    shutil.copyfile(path_in(source, key), path_in(merged, key))
        looks = [source.look() for source in sources]
        labels = {stored: shown for look in reversed(looks) for stored, shown in look.labels.items()}
        merged.remember(Look(labels, next((look.reference for look in looks if look.reference), ""), looks[0].width))
        merged.folder.replace(out)
    return Store(out)


def _joined(sources: Sequence[Store], indices: Sequence[Index]) -> Index:
    joined: Index = {}
    for source, index in zip(sources, indices, strict=True):
        for key in keys_of(index):
            env, agent = dict(index[key[0]]), dict(index[key[0]]["agents"][key[1]])
            del env["agents"], agent["mdp_seeds"]
            try:
                add(joined, key, env, agent)
            except Conflict as conflict:
                raise ValueError(f"the folders before {source.folder} hold other settings: {conflict}") from None
    keys = list(keys_of(tidied(joined)))
    refuse_past("environments", len(joined), MOST_ENVS)
    refuse_past("agents on one environment", max(len(env["agents"]) for env in joined.values()), MOST_AGENTS)
    refuse_past("runs", len(keys), MOST_RUNS)
    refuse_past("episodes", sum(joined[key[0]]["episodes"] for key in keys), MOST_EPISODES)
    return joined


def _chosen(sources: Sequence[Store], indices: Sequence[Index]) -> dict[Key, Store]:
    """Of a run that several have finished, the first copy that holds the most."""
    best: dict[Key, tuple[int, int, Store]] = {}
    outdated, differing = dict[str, bool](), set()
    for source, index in zip(sources, indices, strict=True):
        for key in keys_of(index):
            record, worth, returns = source.get(key, episodes=index[key[0]]["episodes"], index=index), 0, 0
            if "failure" not in record:
                if outdated.setdefault(key[0], is_outdated(record)) != is_outdated(record):
                    raise ValueError(f"these folders hold gaps on {key[0]} to different reference planners")
                worth = 1 + len(record.get("columns", ())) + record.get("trajectories", False)
                returns = hash(tuple(record["episodes"]["return"]))
            if key in best and worth and best[key][0] and returns != best[key][1]:
                differing.add(key)
            if key not in best or worth > best[key][0]:
                best[key] = worth, returns, source
    if differing:
        env, agent, seed = min(differing)
        warnings.warn(
            f"{len(differing)} runs have other results in another folder, such as {agent} on {env}, mdp_seed {seed}. "
            "Processors round differently, or its code has changed. One copy of each is kept",
            stacklevel=1,
        )
    return {key: source for key, (_, _, source) in best.items()}
