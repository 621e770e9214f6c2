"""Reading a frame of results, which has a row for each episode of each run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import pandas as pd

MEASURES: tuple[Literal["steps", "return", "regret", "seconds"], ...] = ("steps", "return", "regret", "seconds")
COLUMNS = ("env", "mdp_seed", "agent", "episode", *MEASURES)
EXPLOIT = "exploit_regret"
GAP = "gap to reference"


class Notes(NamedTuple):
    """A frame's `attrs`. One that was read from a CSV file has none."""

    measures: Mapping[str, str] = {}
    """What to call the measure, by environment."""
    names: Mapping[str, str] = {}
    """The agents' names, by label."""
    labels: Mapping[str, str] = {}
    """Those to show, by those that are stored."""
    missing: Mapping[str, Mapping[str, int]] = {}
    """The number of runs, by environment and agent."""
    swept: Sequence[str] = ()


def notes_of(frame: pd.DataFrame) -> Notes:
    if lacking := [name for name in COLUMNS if name not in getattr(frame, "columns", ())]:
        raise ValueError(f"frame must be a benchmark's results, but it has no column {lacking[0]!r}")
    if frame.empty:
        raise ValueError("frame has no rows")
    labels = " ".join(map(str, {*frame["env"].unique(), *frame["agent"].unique()}))
    swept = [name for name in frame.columns if name not in COLUMNS and _suffix(name) in labels]
    return Notes(swept=swept)._replace(**{key: value for key, value in frame.attrs.items() if key in Notes._fields})


def measure_of(frame: pd.DataFrame) -> tuple[str, str]:
    """The column that agents are compared by, and what to call it."""
    named = notes_of(frame).measures
    column = "regret" if frame["regret"].notna().all() else "return"
    gaps = set(frame["env"][frame["measure"] == GAP]) if "measure" in frame else set()
    by_env = (named.get(env, GAP if env in gaps else column) for env in frame["env"].unique())
    names = set(by_env) if column == "regret" else {column}
    return column, " or ".join(sorted(names))


def unswept(label: str, swept: Iterable[str]) -> str:
    """A label without what a sweep added to it."""
    return min((label.partition(_suffix(name))[0] for name in swept), key=len, default=label)


def shown_label(label: str, labels: Mapping[str, str]) -> str:
    """A new label for an agent also stands at the start of those that its sweep made."""
    starts = [
        old for old in labels if label == old or (label.startswith(f"{old} ") and "=" in label[len(old) :].split()[0])
    ]
    return labels[start] + label[len(start) :] if (start := max(starts, key=len, default="")) else label


def _suffix(column: str) -> str:
    return f" {str(column).lower().removeprefix('arguments.').removeprefix('settings.')}="
