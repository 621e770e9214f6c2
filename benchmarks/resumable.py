"""Running a function over many arguments in parallel, without repeating what a file already holds."""

import argparse
import json
from collections.abc import Callable
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

import loky

from psrl_agent.bench.workers import ONE_THREAD


def parser_for(description: str, out: str, *, seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results", out), help="delete it to start again")
    return parser


def results_of(function: Callable[..., Any], calls: list[tuple], options: argparse.Namespace) -> list[Any]:
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.touch()
    known = {json.dumps(call): result for call, result in map(json.loads, options.out.read_text().splitlines())}
    with loky.ProcessPoolExecutor(options.workers, env=ONE_THREAD) as pool, options.out.open("a") as file:
        jobs = {pool.submit(function, *call): call for call in calls if json.dumps(call) not in known}
        for job in as_completed(jobs):
            known[json.dumps(jobs[job])] = job.result()
            print(json.dumps([jobs[job], job.result()]), file=file, flush=True)
    return [known[json.dumps(call)] for call in calls]
