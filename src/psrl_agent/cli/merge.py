"""`psrl merge`."""

import argparse
from pathlib import Path
from typing import Any

from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.merging import merge_folders
from psrl_agent.cli import report


def add_to(commands: Any) -> None:
    summary = "join benchmark folders, as from several machines, into a new one with its report"
    parser = commands.add_parser("merge", help=summary, description=summary)
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="it must be new or empty")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    return report.show(merge_folders([Store(folder) for folder in options.folders], options.out))
