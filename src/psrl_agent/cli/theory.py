"""`psrl theory`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from psrl_agent.cli.bench import add_worker_options
from psrl_agent.cli.text import print_table
from psrl_agent.theory.api import check_claims, default_folder


def add_to(commands: Any) -> None:
    summary = "put the claims of the regret analysis beside data; the same command resumes"
    parser = commands.add_parser("theory", help=summary, description=summary)
    parser.add_argument("claims", metavar="CLAIM", nargs="*", help="a number from 1 to 8, or a name; default: all")
    parser.add_argument(
        "--quick", action="store_true", help="minutes instead of hours, with shorter runs on fewer MDPs"
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: results/theory or results/theory-quick")
    add_worker_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    """The exit status is 1 if a run failed. A claim that the data disagree with is a result, not an error."""
    from psrl_agent.theory.report import check_table  # Matplotlib is slow to import

    out = options.out or default_folder(options.quick)
    claims = [claim for typed in options.claims for claim in typed.split(",")] or "all"
    findings = check_claims(
        claims, quick=options.quick, out=out, workers=options.workers, scheduler=options.scheduler, progress_bar=True
    )
    for finding in findings:
        print_table(f"{finding.number}. {finding.name}: {finding.verdict}", check_table(finding.checks))
        for notice in finding.notices:
            print(f"psrl: warning: {notice}", file=sys.stderr)
    print(f"Wrote report.html, summary.json and figures to {out}")
    return int(not all(finding.checks for finding in findings))
