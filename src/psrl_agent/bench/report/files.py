"""The files that a benchmark leaves beside its runs. All can be rebuilt from the runs."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from psrl_agent.bench.report import figures, tables
from psrl_agent.bench.report.summary import summarise
from psrl_agent.bench.specs.spec import digest
from psrl_agent.bench.store.folder import slug
from psrl_agent.bench.store.results import COLUMNS, EnvResults, frame_of
from psrl_agent.files import write_atomically
from psrl_agent.reporting import markup, pages
from psrl_agent.reporting.tables import Captioned, Table

SUMMARY_VERSION = 1


def write_report(folder: Path, envs: Sequence[EnvResults]) -> list[Captioned]:
    """Returns each environment's table of agents."""
    summaries = {env.label: summarise(env) for env in envs}
    shown = [tables.agent_table(env, summaries[env.label]) for env in envs]
    write_atomically(folder / "results.csv", _csv(envs))
    write_atomically(folder / "summary.json", json.dumps({"version": SUMMARY_VERSION, "envs": summaries}, indent=1))
    write_atomically(folder / "table.md", "\n".join(map(markup.markdown, shown)))
    write_atomically(folder / "table.tex", "\n".join(["% Needs \\usepackage{booktabs}", *map(markup.latex, shown)]))
    panel = figures.cumulative if any(env.oracles for env in envs) else figures.per_episode
    write_atomically(folder / "regret.png", figures.draw(panel, envs, formats=["png"])[0])
    sections = [
        {
            "label": env.label,
            "summary": summaries[env.label],
            "agents": table.rows,
            "differences": tables.difference_table(summaries[env.label]),
            "pictures": list(_pictures(folder, env)),
            "settings": _settings(env),
        }
        for env, table in zip(envs, shown, strict=True)
    ]
    notices = [line for table in shown for line in table.notes]
    write_atomically(folder / "report.html", pages.render("report.html", sections=sections, notices=notices))
    return shown


def _pictures(folder: Path, env: EnvResults) -> Iterator[tuple[str, bytes]]:
    """Writes each figure as PDF, and yields its caption and SVG."""
    stem = slug(env.label) if env.label == env.spec["id"] else f"{slug(env.label)}-{digest(env.label, 6)}"
    for name, (caption, panel) in figures.PANELS.items():
        if len(env.finished) > (panel is figures.differences):
            pdf, svg = figures.draw(panel, [env], formats=["pdf", "svg"])
            write_atomically(folder / "figures" / f"{stem}_{name}.pdf", pdf)
            yield caption.format(env.measure_name).capitalize(), svg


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


def _csv(envs: Sequence[EnvResults]) -> Iterator[str]:
    yield ",".join(COLUMNS) + "\n"
    for env in envs:
        for agent in env.finished:
            frame = frame_of(env, agent).assign(env=_as_text(env.label), agent=_as_text(agent.label))
            yield frame.round({"seconds": 6}).to_csv(header=False, index=False, lineterminator="\n")


def _as_text(label: str) -> str:
    """Spreadsheets would run a cell that starts like a formula."""
    return f"'{label}" if label.startswith(("=", "+", "-", "@", "\t", "\r")) else label
