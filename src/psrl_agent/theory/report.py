"""The findings, and the files that hold them."""

import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gp_control.files import write_atomically
from psrl_agent.bench.store.folder import Store
from psrl_agent.progress import progress
from psrl_agent.reporting import charts, markup
from psrl_agent.reporting.tables import Table, number
from psrl_agent.theory.claim import Claim
from psrl_agent.theory.evidence import SLACK, Check, Finding
from psrl_agent.theory.figures import Figures
from psrl_agent.theory.studies import QUICK, StudySizes, outcome_of

FORMAT = "psrl-theory"
VERSION = 1


class ClaimSection(NamedTuple):
    """What report.html shows of one claim."""

    finding: Finding
    method: str
    pictures: list[tuple[str, bytes]]
    table: Table


def write_report(
    folder: Path, store: Store, claims: Mapping[int, Claim], sizes: StudySizes, *, progress_bar: bool | None
) -> list[Finding]:
    sections = []
    with progress(progress_bar, total=len(claims), unit="claim") as bar:
        for index, claim in claims.items():
            sections.append(_section(folder, store, index, claim, sizes))
            bar.update()
    findings = [section.finding for section in sections]
    page = markup.render("theory.html", sections=sections, quick=sizes == QUICK, mdps=sizes.mdps, slack=SLACK)
    write_atomically(folder / "report.html", page)
    summary = [dataclasses.asdict(each, dict_factory=_without_nan) | {"verdict": each.verdict} for each in findings]
    header = {"format": FORMAT, "version": VERSION, "sizes": dataclasses.asdict(sizes)}
    write_atomically(folder / "summary.json", json.dumps(header | {"findings": summary}, indent=1))
    return findings


def claims_reported(folder: Path, sizes: StudySizes) -> list[object]:
    """The names of those in the folder's report, if it was made at this size. A damaged summary is only rebuilt."""
    path = folder / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
        if summary["version"] <= VERSION:
            same_size = summary["sizes"].items() <= dataclasses.asdict(sizes).items()  # older files name fewer
            return [each["name"] for each in summary["findings"] if same_size]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return []
    raise ValueError(f"{path} has format version {summary['version']}, newer than {VERSION}; upgrade gp-psrl")


def check_table(checks: tuple[Check, ...]) -> Table:
    def shown(value: float) -> str:
        return number(None if math.isnan(value) else value)

    rows = [[c.quantity, shown(c.value), f"{shown(c.low)} to {shown(c.high)}", c.expected, c.verdict] for c in checks]
    return [["quantity", "measured", "95% interval", "expected", "verdict"], *rows]


def _section(folder: Path, store: Store, index: int, claim: Claim, sizes: StudySizes) -> ClaimSection:
    """A claim with any run missing is not judged, so that no mean leaves one out."""
    loaded = {key: outcome_of(study, store) for key, study in claim.studies(sizes).items()}
    outcomes = {key: outcome for key, (outcome, _) in loaded.items() if outcome}
    figures = Figures()
    pictures = []
    with charts.style():
        checks = tuple(claim.judge(outcomes, sizes, figures)) if len(outcomes) == len(loaded) else ()
        for count, (caption, figure) in enumerate(figures.finished(), 1):
            pdf, svg = (charts.encode(figure, kind) for kind in ("pdf", "svg"))
            write_atomically(folder / "figures" / f"{index}-{claim.name}-{count}.pdf", pdf)
            pictures.append((caption, svg))
    notices = tuple(line for _, lines in loaded.values() for line in lines)
    finding = Finding(index, claim.name, claim.statement, checks, notices)
    return ClaimSection(finding, claim.method, pictures, check_table(checks))


def _without_nan(pairs: list[tuple[str, object]]) -> dict[str, object]:
    return {key: None if isinstance(value, float) and math.isnan(value) else value for key, value in pairs}
