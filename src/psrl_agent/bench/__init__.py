"""Benchmarks: a run is plain data in and plain data out, so any executor can run it and any report read it."""

from psrl_agent.bench.api import RunsFailed, benchmark, load_results, load_trajectories
from psrl_agent.bench.specs.spec import AgentSpec, EnvSpec
from psrl_agent.bench.store.folder import Trajectory

__all__ = ["AgentSpec", "EnvSpec", "RunsFailed", "Trajectory", "benchmark", "load_results", "load_trajectories"]
