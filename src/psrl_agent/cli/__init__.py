"""The `psrl` command."""

import argparse
import errno
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata

from psrl_agent.cli.commands import add_bench, add_envs, add_merge, add_report, add_theory
from psrl_agent.cli.terminal import Stopped, signals_as_interrupts
from psrl_agent.cli.train import add_train
from psrl_agent.importing import look_in_working_directory


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="psrl", description="Posterior sampling RL with Gaussian processes.")
    parser.add_argument("--version", action="version", version=f"gp-psrl {metadata.version('gp-psrl')}")
    parser.set_defaults(after_a_stop="")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for add in (add_bench, add_report, add_merge, add_theory, add_train, add_envs):
        add(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that a log's encoding lacks must not end a benchmark
        sys.stdout.reconfigure(errors="backslashreplace")
    look_in_working_directory()
    try:
        with warnings.catch_warnings(), signals_as_interrupts():
            warnings.showwarning = lambda message, *_, **__: print(f"psrl: warning: {message}", file=sys.stderr)
            return options.run(options)
    except (ValueError, OSError, ImportError) as error:
        print(f"psrl: error: {error}", file=sys.stderr)
        if options.after_a_stop and _may_pass(error):
            print(options.after_a_stop, file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(f"psrl: interrupted. {options.after_a_stop}", file=sys.stderr)
        return 128 + (stop.number if isinstance(stop, Stopped) else signal.SIGINT)


def _may_pass(error: Exception) -> bool:
    """Whether it is a lost scheduler or a full disk, after which the same command can go on."""
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_full or isinstance(error, ConnectionError)
