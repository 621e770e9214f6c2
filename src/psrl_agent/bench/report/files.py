"""The files that a benchmark leaves beside its runs. All can be rebuilt from the runs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gp_control.files import write_atomically
from psrl_agent.bench.report import pictures, tables
from psrl_agent.bench.report.leaderboard import leaderboard, tables_of
from psrl_agent.bench.report.looks import arranged
from psrl_agent.bench.report.summary import EnvSummary, reference_of, summarise
from psrl_agent.bench.report.tables import standings
from psrl_agent.bench.store.reference_runs import suite_of
from psrl_agent.bench.store.results import EnvResults, frame_of, relabelled
from psrl_agent.bench.store.schema import Look
from psrl_agent.reporting import markup
from psrl_agent.reporting.frames import shown_label
from psrl_agent.reporting.tables import Captioned, Table

SUMMARY_VERSION = 1
PREAMBLE = "% Needs \\usepackage{booktabs}"
CSV_ROWS = 100_000  # at a time


class EnvSection(NamedTuple):
    """What report.html shows of one environment."""

    label: str
    question: str
    summary: EnvSummary
    agents: Table
    against: Table
    differences: Table
    settings: Table
    pictures: list[pictures.Picture]


def write_report(folder: Path, results: Sequence[EnvResults], look: Look) -> list[Captioned]:
    """Returns a suite's tables of scores, or else each environment's table of agents."""
    stored = arranged(results, look)
    frame = frame_of(stored, look.labels)
    envs = relabelled(stored, look.labels)
    frames = dict(tuple(frame.groupby("env", sort=False)))
    summaries = {env.label: summarise(env, shown_label(look.reference, look.labels)) for env in envs}
    shown = [tables.agent_table(env, summaries[env.label]) for env in envs]
    totals = {
        (env.label, agent.label): summaries[env.label]["agents"][shown_label(agent.label, look.labels)]["cumulative"]
        for env in stored
        for agent in env.agents
    }
    whole: dict[str, object] = {"version": SUMMARY_VERSION}
    scores: list[Captioned] = []
    score_maps: list[pictures.Picture] = []
    suite = suite_of(results)
    if suite:
        agents = list(dict.fromkeys(agent.label for env in envs for agent in env.agents))
        board = leaderboard(suite, relabelled(results, look.labels), agents, shown_label(look.reference, look.labels))
        whole["suite"] = board
        scores = tables_of(board)
        score_maps = pictures.of_scores(folder, board["scores"], look.width)
        write_atomically(folder / "leaderboard.tex", "\n".join([PREAMBLE, *map(markup.latex, scores)]))
    write_atomically(folder / "results.csv", _csv(frame_of(results, look.labels) if look.hidden else frame, look))
    write_atomically(folder / "summary.json", json.dumps(whole | {"envs": summaries}, indent=1))
    write_atomically(folder / "table.md", "\n".join(map(markup.markdown, [*scores, *shown])))
    write_atomically(folder / "table.tex", "\n".join([PREAMBLE, standings(stored, totals, look.labels)]))
    details, sections = [], []
    for env, as_stored, table in zip(envs, stored, shown, strict=True):
        summary = summaries[env.label]
        base = reference_of(as_stored, look.reference)
        against = tables.difference_table(summary, "against_reference")
        caption = f"{env.label}: paired differences, with t-tests and Holm's correction for their number"
        details.append(table)
        if len(against) > 1:
            details.append(Captioned(caption, against, []))
        drawn = pictures.of_env(
            folder, env, frames.get(env.label), reference=base.label if base else None, width=look.width
        )
        sections.append(
            EnvSection(
                label=env.label,
                question=suite.tasks[env.label].question if suite and env.label in suite.tasks else "",
                summary=summary,
                agents=table.rows,
                against=against,
                differences=tables.difference_table(summary, "differences"),
                settings=_settings(env),
                pictures=list(drawn),
            )
        )
    write_atomically(folder / "details.tex", "\n".join([PREAMBLE, *map(markup.latex, details)]))
    write_atomically(folder / "regret.png", pictures.overview(frames))
    notices = [line for table in (*scores, *shown) for line in table.notes]
    parts = {"scores": scores, "score_maps": score_maps, "sweeps": pictures.of_sweeps(folder, frame, look.width)}
    write_atomically(folder / "report.html", markup.render("report.html", sections=sections, notices=notices, **parts))
    return [scores[0]._replace(notes=notices), *scores[1:]] if scores else shown


def _settings(env: EnvResults) -> Table:
    def listed(name: str, values: Mapping[str, object]) -> str:
        return ", ".join([name, *(f"{key}={value}" for key, value in values.items())])

    seeds = {seed for agent in env.agents for seed in (*agent.seeds, *agent.failures)}
    return [
        ["of", "settings"],
        ["environment", listed(env.spec["id"], env.spec["arguments"])],
        ["seeds", f"{len(seeds)}, from {min(seeds)} to {max(seeds)}"],
        *(
            [agent.label, listed(agent.spec["name"], agent.all_settings or agent.spec["settings"])]
            for agent in env.agents
        ),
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
        header = [_as_text(name) for name in frame.columns] if start == 0 else False
        yield frame[start : start + CSV_ROWS].to_csv(header=header, index=False, lineterminator="\n")


def _as_text(cell: object) -> object:
    """Spreadsheets would run one that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
