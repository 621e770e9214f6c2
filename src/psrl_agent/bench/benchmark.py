"""A whole benchmark: check, run what is missing, report."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from psrl_agent.bench.report import write_report
from psrl_agent.bench.results import read_results
from psrl_agent.bench.runner import plan_runs, run_missing
from psrl_agent.bench.spec import AgentSpec, EnvSpec
from psrl_agent.bench.store import Store
from psrl_agent.bench.workers import LocalWorkers


def run_benchmark(
    envs: Sequence[EnvSpec], agents: Sequence[AgentSpec], out: Path, *, workers: int | None, progress_bar: bool | None
) -> dict[str, Any]:
    """Returns the summary of each environment in the folder."""
    runs, store = plan_runs(envs, agents), Store(out)
    with contextlib.closing(LocalWorkers(workers)) as pool, store.locked():
        store.enrol(runs)
        run_missing(runs, store, pool, progress_bar=progress_bar)
        return write_report(out, read_results(store))
