"""The files that a benchmark leaves beside its runs. All can be rebuilt from the runs."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from psrl_agent.bench.report import pictures, tables
from psrl_agent.bench.report.standings import standings
from psrl_agent.bench.report.summary import reference_of, summarise
from psrl_agent.bench.store.results import EnvResults, frame_of, relabelled
from psrl_agent.bench.store.schema import Look
from psrl_agent.files import write_atomically
from psrl_agent.reporting import markup, pages
from psrl_agent.reporting.frames import shown_label
from psrl_agent.reporting.tables import Captioned, Table

SUMMARY_VERSION = 1
PREAMBLE = "% Needs \\usepackage{booktabs}"
CSV_ROWS = 100_000  # at a time


def write_report(folder: Path, stored: Sequence[EnvResults], look: Look) -> list[Captioned]:
    """Returns each environment's table of agents."""
    frame, envs = frame_of(stored, look.labels), relabelled(stored, look.labels)
    frames = dict(tuple(frame.groupby("env", sort=False)))
    summaries = {env.label: summarise(env, shown_label(look.reference, look.labels)) for env in envs}
    shown = [tables.agent_table(env, summaries[env.label]) for env in envs]
    totals = {
        (env.label, agent.label): summaries[env.label]["agents"][shown_label(agent.label, look.labels)]["cumulative"]
        for env in stored
        for agent in env.agents
    }
    write_atomically(folder / "results.csv", _csv(frame, look))
    write_atomically(folder / "summary.json", json.dumps({"version": SUMMARY_VERSION, "envs": summaries}, indent=1))
    write_atomically(folder / "table.md", "\n".join(map(markup.markdown, shown)))
    write_atomically(folder / "table.tex", "\n".join([PREAMBLE, standings(stored, totals, look.labels)]))
    details, sections = [], []
    for env, as_stored, table in zip(envs, stored, shown, strict=True):
        summary, base = summaries[env.label], reference_of(as_stored, look.reference)
        against = tables.difference_table(summary, "against_reference")
        caption = f"{env.label}: paired differences, with t-tests and Holm's correction for their number"
        details += [table, *[Captioned(caption, against, [])] * (len(against) > 1)]
        drawn = pictures.of_env(
            folder, env, frames.get(env.label), reference=base.label if base else None, width=look.width
        )
        sections.append(
            {"label": env.label, "summary": summary, "agents": table.rows, "against": against, "pictures": list(drawn)}
            | {"differences": tables.difference_table(summary, "differences"), "settings": _settings(env)}
        )
    write_atomically(folder / "details.tex", "\n".join([PREAMBLE, *map(markup.latex, details)]))
    write_atomically(folder / "regret.png", pictures.overview(frames))
    sweeps, notices = pictures.of_sweeps(folder, frame, look.width), [line for table in shown for line in table.notes]
    write_atomically(
        folder / "report.html", pages.render("report.html", sections=sections, sweeps=sweeps, notices=notices)
    )
    return shown


def _settings(env: EnvResults) -> Table:
    def listed(name: str, values: dict[str, Any]) -> str:
        return ", ".join([name, *(f"{key}={value}" for key, value in values.items())])

    seeds = {seed for agent in env.agents for seed in (*agent.seeds, *agent.failures)}
    return [
        ["of", "settings"],
        ["environment", listed(env.spec["id"], env.spec["arguments"])],
        ["seeds", f"{len(seeds)}, from {min(seeds)} to {max(seeds)}"],
        *([agent.label, listed(agent.spec["name"], agent.spec["settings"])] for agent in env.agents),
        ["software", ", ".join(f"{name} {' and '.join(sorted(each))}" for name, each in env.versions.items())],
    ]


def _csv(frame: pd.DataFrame, look: Look) -> Iterator[str]:
    frame = frame.round({"seconds": 6})
    frame["agent"] = frame["agent"].map({label: shown_label(label, look.labels) for label in frame["agent"].unique()})
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].map({value: _as_text(value) for value in frame[name].unique()})
    for name in frame.attrs["swept"]:  # where some agents lack it, pandas has made 8 into 8.0
        frame[name] = frame[name].convert_dtypes()
    for start in range(0, max(1, len(frame)), CSV_ROWS):
        header = not start and [_as_text(name) for name in frame.columns]
        yield frame[start : start + CSV_ROWS].to_csv(header=header, index=False, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    """Spreadsheets would run one that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
