"""What the tests of benchmarks share. In a module that imports `quickly`, they start no workers and draw nothing."""

from concurrent.futures import Future
from pathlib import Path

import gymnasium as gym
import pytest

from psrl_agent.bench import EnvSpec
from psrl_agent.bench.report import pictures
from psrl_agent.bench.run.runner import LocalWorkers

FIXTURES = Path(__file__).parent / "fixtures"
ENV = EnvSpec("GPMDP-1D-v0", {"horizon": 4}, episodes=5, seeds=2)  # that of the first release's folder


def play_in_process(monkeypatch):
    """A worker process takes seconds to import its libraries."""

    def submit(workers, job, *arguments):
        future = Future()
        try:
            future.set_result(job(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    monkeypatch.setattr(LocalWorkers, "submit", submit)


def skip_figures(monkeypatch):
    for name, nothing in (("of_env", []), ("of_sweeps", []), ("of_scores", []), ("overview", b"")):
        monkeypatch.setattr(pictures, name, lambda *_, nothing=nothing, **__: nothing)


@pytest.fixture(autouse=True)
def quickly(request, monkeypatch):
    """Unless the test is marked `real_workers` or `real_figures`."""
    if not request.node.get_closest_marker("real_workers"):
        play_in_process(monkeypatch)
    if not request.node.get_closest_marker("real_figures"):
        skip_figures(monkeypatch)


def untimed(frame):
    return frame.drop(columns="seconds").sort_values(["agent", "mdp_seed", "episode"], ignore_index=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.json")}


def register(monkeypatch, kind, name="Mine-v0"):
    monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, kind, max_episode_steps=5))
    return name
