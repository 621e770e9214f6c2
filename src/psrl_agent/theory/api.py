"""Running the studies of some claims, and judging them."""

import os
from collections.abc import Iterable
from pathlib import Path

from psrl_agent.bench.run.runner import completed
from psrl_agent.bench.specs.spelling import known_name
from psrl_agent.theory import studies
from psrl_agent.theory.evidence import Finding


def check_claims(
    claims: int | str | Iterable[int | str] = "all",
    *,
    quick: bool = False,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress_bar: bool | None = None,
) -> list[Finding]:
    """Do what `psrl theory` does, and return a `Finding` for each claim. The same call resumes.

    Args:
        claims: By number, from 1, or by name; by default all.
        quick: Whether to use the small sizes.
        out: The folder for the runs and the report.
        workers: Processes; by default one per core.
        scheduler: The address of a Dask cluster, instead of `workers`.
        progress_bar: By default it shows on a terminal.
    """
    from psrl_agent.theory import report  # Matplotlib is slow to import
    from psrl_agent.theory.claims import CLAIMS

    numbers = _numbers([claims] if isinstance(claims, int | str) else claims, [claim.name for claim in CLAIMS])
    size = studies.QUICK if quick else studies.FULL
    folder = default_folder(quick) if out is None else Path(out)
    if (folder / "benchmark.json").exists():
        raise ValueError(f"{folder} holds a benchmark, whose report this would replace; use another folder")
    reported = report.claims_reported(folder, size)  # so that a report only ever grows
    shown = {number: claim for number, claim in enumerate(CLAIMS, 1) if number in numbers or claim.name in reported}
    wanted = [study for claim in shown.values() for study in claim.studies(size).values()]
    runs = list({run.key: run for study in wanted for run in study.runs()}.values())
    with completed(
        runs, folder / "benchmark", workers=workers, scheduler=scheduler, progress_bar=progress_bar, play=studies.play
    ) as work:
        findings = report.write_report(folder, work.store, shown, size, progress_bar=progress_bar)
    return [finding for finding in findings if finding.number in numbers]


def default_folder(quick: bool) -> Path:
    return Path("results", "theory-quick" if quick else "theory")


def _numbers(claims: Iterable[int | str], names: list[str]) -> list[int]:
    known: dict[str, Iterable[int]] = {"all": range(1, len(names) + 1)}
    known |= {key: [number] for number, name in enumerate(names, 1) for key in (str(number), name)}
    numbers = sorted({number for claim in claims for number in known[known_name("claim", str(claim), known)]})
    if not numbers:
        raise ValueError('claims is empty; give numbers from 1 to 8, names or "all"')
    return numbers
