"""The files that a benchmark leaves beside its runs. All can be rebuilt from the runs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from psrl_agent.bench import figures
from psrl_agent.bench.results import COLUMNS, EnvResults, frame_of, summarise
from psrl_agent.files import write_atomically

SUMMARY_VERSION = 1


def write_report(folder: Path, envs: Sequence[EnvResults]) -> dict[str, Any]:
    """Returns each environment's summary, by label."""
    summaries = {env.label: summarise(env) for env in envs}
    write_atomically(folder / "results.csv", _csv(envs))
    write_atomically(folder / "summary.json", json.dumps({"version": SUMMARY_VERSION, "envs": summaries}, indent=1))
    panel = figures.cumulative if any(env.oracles for env in envs) else figures.per_episode
    write_atomically(folder / "regret.png", figures.draw(panel, envs)[0])
    return summaries


def _csv(envs: Sequence[EnvResults]) -> str:
    parts = [",".join(COLUMNS) + "\n"]
    for env in envs:
        for agent in env.finished:
            frame = frame_of(env, agent).assign(env=_as_text(env.label), agent=_as_text(agent.label))
            parts.append(frame.round({"seconds": 6}).to_csv(header=False, index=False, lineterminator="\n"))
    return "".join(parts)


def _as_text(label: str) -> str:
    """Spreadsheets would run a cell that starts like a formula."""
    return f"'{label}" if label.startswith(("=", "+", "-", "@", "\t", "\r")) else label
