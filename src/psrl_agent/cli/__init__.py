"""The `psrl` command."""

import argparse
import sys
from collections.abc import Sequence

from psrl_agent.cli import bench, envs, train


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="psrl", description="Posterior sampling RL with Gaussian processes.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (bench, train, envs):
        command.add_to(commands)
    options = parser.parse_args(arguments)
    try:
        return options.run(options)
    except (ValueError, OSError, ImportError) as error:
        print(f"psrl: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"psrl: interrupted. {getattr(options, 'after_interrupt', '')}", file=sys.stderr)
        return 130
