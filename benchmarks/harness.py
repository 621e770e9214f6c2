"""What `psrl bench` itself costs: two workers beside one, and folders of 1,000 and 10,000 stored runs."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from psrl_agent.bench import AgentSpec, EnvSpec
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.specs.spec import Comparison
from psrl_agent.bench.store.folder import Store

AGENTS, EPISODES = ["psrl", "greedy", "ucrl", "oracle", "random"], 100
NO_NOTES = {"warnings": [], "versions": {}}


def command(options: str) -> tuple[float, float]:
    """Its wall time, start-up and report included, and its peak memory in GB."""
    start, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "psrl_agent", *options.split()], **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"psrl {options} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def workers(scratch: Path) -> None:
    options = "bench --agents psrl,greedy,ppo --seeds 10 --episodes 50"
    one, two = (command(f"{options} --workers {count} --out {scratch / str(count)}")[0] for count in (1, 2))
    print(f"psrl {options}: {one:.0f} s on one worker and {two:.0f} s on two, {one / two:.2f} times faster")


def stored_runs(scratch: Path) -> None:
    """The runs hold random numbers, as only their number and size matter here."""
    for count in (1000, 10_000):
        seeds, store, rng = count // len(AGENTS), Store(scratch / str(count)), np.random.default_rng(0)
        runs = plan_runs(
            [Comparison(EnvSpec("GPMDP-v0", seeds=seeds, episodes=EPISODES), list(map(AgentSpec, AGENTS)))]
        )
        store.enrol(runs)
        for run in runs:
            episodes = {name: rng.exponential(size=EPISODES).tolist() for name in ("return", "regret", "seconds")}
            oracle = {"value": 10.0, "error": 0.1, "exact": True}
            store.put(run, {"episodes": episodes | {"steps": [20] * EPISODES}, "oracle": oracle} | NO_NOTES)
        resume = f"bench --agents {','.join(AGENTS)} --seeds {seeds} --episodes {EPISODES} --out {store.folder}"
        for name, options in (("resuming", resume), ("psrl report", f"report {store.folder}")):
            print("{:,} runs, {}: {:.0f} s, {:.2f} GB".format(count, name, *command(options)), flush=True)


if __name__ == "__main__":
    measures = {"workers": workers, "stored": stored_runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            measures[name](Path(scratch))
