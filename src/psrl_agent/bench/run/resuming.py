"""What a command has to play in a folder that holds runs already. Any refusal comes before anything is written."""

import dataclasses
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.index import Index, keys_of
from psrl_agent.bench.store.references import is_outdated

TRAJECTORIES = "its trajectories"
REPLAYED = (
    "COUNT stored runs lack episodes, columns or trajectories that are asked for. A run keeps no agent to go on from, "
    "so each is played again from its start, and replaced when it ends"
)
CHANGED = (
    "the code of LABEL has changed since COUNT of its runs were stored, and they are kept; "
    "to play them again, use another folder or label"
)


def enrolled(store: Store, runs: Sequence[Run], code: dict[tuple[str, str], dict[str, str]]) -> list[Run]:
    """Add the runs to the folder, and return those that are to be played."""
    index, missing, notes = store.binding(), [], Counter[str]()
    runs = [_as_stored(run, index, notes) for run in runs]
    for run in runs:
        earlier, wanted = store.stored(run.key), {*run.extras.columns, *[TRAJECTORIES] * run.extras.trajectories}
        if "failure" in earlier:
            missing.append(run)
        elif "failure" in store.get(run.key, episodes=run.episodes, index=index) or wanted - _extras_in(earlier):
            if lost := _extras_in(earlier) - wanted:
                raise ValueError(
                    f"{store.folder} holds {' and '.join(sorted(lost))} for {run.agent.label}, which playing its runs "
                    "again would lose; ask for that too"
                )
            missing.append(run)
            notes[REPLAYED] += 1
        elif not code[run.key[:2]].items() <= earlier["versions"].items():
            notes[CHANGED.replace("LABEL", run.agent.label)] += 1
    _refuse_unlike_runs(store, index, missing)
    store.enrol(runs, index)
    for note, count in notes.items():
        warnings.warn(note.replace("COUNT", str(count), 1), stacklevel=1)
    return missing


def _extras_in(record: dict[str, Any]) -> set[str]:
    return {*record.get("columns", ()), *[TRAJECTORIES] * record.get("trajectories", False)}


def _as_stored(run: Run, index: Index, notes: Counter[str]) -> Run:
    stored = index.get(run.env.label, {}).get("agents", {}).get(run.agent.label, {}).get("settings")
    if stored == run.agent.settings or stored not in run.agent._former:
        return run
    notes[f"COUNT runs of {run.agent.label} keep this folder's settings; a new folder would get better ones"] += 1
    return dataclasses.replace(run, agent=dataclasses.replace(run.agent, settings=stored))


def _refuse_unlike_runs(store: Store, index: Index, missing: Sequence[Run]) -> None:
    """New runs must be comparable with those that stay."""
    played = {run.key for run in missing}
    for label, episodes in {run.env.label: run.episodes for run in missing if run.env.label in index}.items():
        staying = (key for key in keys_of({label: index[label]}) if key not in played)
        for key in staying:
            if "failure" in (record := store.stored(key)):
                continue
            if is_outdated(record):
                raise ValueError(
                    f"{store.folder} holds gaps on {label} to a weaker reference planner, which new runs could not be "
                    "compared with; use another folder. psrl report still reads this one"
                )
            if episodes > index[label]["episodes"]:
                raise ValueError(
                    f"{store.folder} holds other settings: {label} has {index[label]['episodes']} episodes there. "
                    f"To have {episodes}, ask for all of its agents and seeds, such as {key[1]} on mdp_seed {key[2]}"
                )
            break
