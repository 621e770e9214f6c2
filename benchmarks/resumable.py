"""Running a function over many arguments in parallel, without repeating what a folder already holds."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib


def parser_for(description: str, out: str, *, seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results", out), help="delete it to start again")
    return parser


def results_of(function: Callable[..., Any], calls: list[tuple], options: argparse.Namespace) -> list[Any]:
    cached = joblib.Memory(options.out, verbose=0).cache(function)
    # With one worker joblib would stay in this process, and use its threads.
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        return joblib.Parallel(max(2, options.workers), pre_dispatch=options.workers)(
            joblib.delayed(cached)(*call) for call in calls
        )
