"""`psrl report`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from psrl_agent.bench.report.looks import changed
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.results import read_results
from psrl_agent.cli.text import print_table


def add_to(commands: Any) -> None:
    summary = "rebuild a benchmark's report from its stored runs, even while it is running"
    parser = commands.add_parser("report", help=summary, description=summary)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument(
        "--label", metavar=("AGENT", "TEXT"), nargs=2, action="append", default=[], help="show it so; repeatable"
    )
    parser.add_argument("--reference", metavar="AGENT", help="what paired differences are from; default: the first")
    parser.add_argument("--width", type=str.lower, choices=("column", "page"), help="of the figures; default: column")
    parser.epilog = "The folder remembers these three options."
    parser.set_defaults(
        run=lambda options: show(Store(options.folder), dict(options.label), options.reference, options.width)
    )


def show(store: Store, labels: Mapping[str, str], reference: str | None = None, width: str | None = None) -> int:
    """Write the report and print its tables. The exit status is 1 if any run is missing."""
    from psrl_agent.bench.report.files import write_report  # Matplotlib is slow to import

    results = read_results(store)
    look = changed(store.look(), results, labels, reference, width)
    if labels or reference or width:
        store.remember(look)
    for table in write_report(store.folder, results, look):
        print_table(table.caption, table.rows)
        for note in table.notes:
            print(f"psrl: warning: {note}", file=sys.stderr)
    print(f"Wrote report.html, results.csv, summary.json, regret.png, tables and figures to {store.folder}")
    return int(any(env.has_failures for env in results))
