"""The `psrl` command."""

import argparse
import errno
import io
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata

from psrl_agent.cli import bench, envs, merge, report, signals, theory, train
from psrl_agent.importing import look_in_working_directory


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="psrl", description="Posterior sampling RL with Gaussian processes.")
    parser.add_argument("--version", action="version", version=f"gp-psrl {metadata.version('gp-psrl')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (bench, report, merge, theory, train, envs):
        command.add_to(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that a log's encoding lacks must not end a benchmark
        sys.stdout.reconfigure(errors="backslashreplace")
    after_a_stop = getattr(options, "after_a_stop", "")
    look_in_working_directory()
    try:
        with warnings.catch_warnings(), signals.as_interrupts():
            warnings.showwarning = lambda message, *_, **__: print(f"psrl: warning: {message}", file=sys.stderr)
            return options.run(options)
    except (ValueError, OSError, ImportError) as error:
        passing = isinstance(error, ConnectionError) or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
        print(f"psrl: error: {error}" + f"\n{after_a_stop}" * (passing and bool(after_a_stop)), file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(f"psrl: interrupted. {after_a_stop}", file=sys.stderr)
        return 128 + getattr(stop, "number", 2)
