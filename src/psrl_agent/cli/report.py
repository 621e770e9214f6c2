"""`psrl report`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from psrl_agent.bench.report.looks import changed
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.reference_runs import with_reference_runs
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
    parser.add_argument("--order", metavar="AGENT", nargs="*", help="show these first, in this order")
    parser.add_argument("--hide", metavar="AGENT", nargs="*", help="from tables and figures; with none, show all again")
    parser.epilog = "The folder remembers these options."
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    changes = {name: getattr(options, name) for name in ("reference", "width", "order")}
    return show(Store(options.folder), labels=dict(options.label) or None, hidden=options.hide, **changes)


def show(store: Store, **changes: Any) -> int:
    """Write the report and print its tables. The exit status is 1 if any run is missing."""
    from psrl_agent.bench.report.files import write_report  # Matplotlib is slow to import

    results = with_reference_runs(read_results(store))
    look = changed(store.look(), results, **changes)
    if any(change is not None for change in changes.values()):
        store.remember(look)
    for table in write_report(store.folder, results, look):
        print_table(table.caption, table.rows)
        for note in table.notes:
            print(f"psrl: warning: {note}", file=sys.stderr)
    print(f"Wrote report.html, results.csv, summary.json, regret.png, tables and figures to {store.folder}")
    return int(any(env.has_failures for env in results))
