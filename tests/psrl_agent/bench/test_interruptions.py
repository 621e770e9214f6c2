"""Real processes, killed in mid-run. Whatever happens, the results are those of an undisturbed benchmark."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
from benchmarking import quickly  # noqa: F401
from distributed import LocalCluster
from reference import users_seed

from psrl_agent.bench import benchmark
from psrl_agent.cli import main

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")

OPTIONS = "bench --env GPMDP-1D-v0 --env-arg horizon=4 --episodes 5 --seeds 3 --agents psrl,sac,gated:make --out out"
# The run of seed 1 says which process it is in and waits there, if a gate has been set for it.
GATED = """
import os, pathlib, time
from gated_helper import agent

def make(env, seed):
    gate = pathlib.Path({gate!r})
    if seed == {seed} and gate.exists():
        gate.write_text(str(os.getpid()))
        gate.rename(gate.with_name("reached"))
        time.sleep(120)
    return agent(seed)
"""
HELPER = "from psrl_agent import GPGreedy\ndef agent(seed):\n    return GPGreedy(seed=seed)\n"


class Driver:
    def __init__(self, folder):
        self.folder, self.process = folder, None
        (folder / "gated.py").write_text(GATED.format(gate=str(folder / "gate"), seed=users_seed(1)))
        (folder / "gated_helper.py").write_text(HELPER)

    def start(self, options):
        command = [sys.executable, "-m", "psrl_agent", *f"{OPTIONS} {options}".split()]
        self.process = subprocess.Popen(
            command,
            cwd=self.folder,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits ignoring it
        )
        return self

    def run_here(self, monkeypatch):
        """The exit status, without the seconds that new processes take."""
        with monkeypatch.context() as patch:
            patch.chdir(self.folder)
            patch.setattr(sys, "path", [*sys.path])
            try:
                return main(OPTIONS.split())
            finally:
                for name in ("gated", "gated_helper"):
                    sys.modules.pop(name, None)

    def start_until_gate(self, options):
        """The worker that is held in mid-run."""
        (self.folder / "gate").touch()
        self.start(options)
        wait_until(lambda: (self.folder / "reached").exists() or self.process.poll() is not None)
        worker = psutil.Process(int((self.folder / "reached").read_text()))
        (self.folder / "reached").unlink()
        return worker

    def finish(self):
        errors = self.process.communicate(timeout=200)[1]
        return self.process.returncode, errors

    def rows(self):
        return pd.read_csv(self.folder / "out" / "results.csv", dtype=str).drop(columns="seconds")


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def driver(tmp_path):
    driver = Driver(tmp_path)
    yield driver
    if driver.process:
        driver.process.kill()


@pytest.mark.slow
def test_ctrl_c_a_kill_and_a_lost_dask_worker_change_nothing(driver, tmp_path_factory, monkeypatch):
    """One test, since the undisturbed run is slow to share between test processes."""
    undisturbed = Driver(tmp_path_factory.mktemp("undisturbed"))
    assert undisturbed.run_here(monkeypatch) == 0

    worker = driver.start_until_gate("--workers 1")
    os.killpg(driver.process.pid, signal.SIGINT)
    status, errors = driver.finish()
    assert status == 130 and "the same command resumes" in errors and "Traceback" not in errors
    assert "semaphore" not in errors and "leaked" not in errors
    stored = {path: path.stat().st_mtime_ns for path in (driver.folder / "out" / "runs").iterdir()}
    assert len(stored) == 5 and has_ended(worker)

    worker = driver.start_until_gate("--workers 1")
    driver.process.kill()
    wait_until(lambda: has_ended(worker))
    assert driver.run_here(monkeypatch) == 0
    assert all(path.stat().st_mtime_ns == written for path, written in stored.items())
    pd.testing.assert_frame_equal(driver.rows(), undisturbed.rows())

    # The workers cannot import the agent's modules: they are only in the driver's working directory.
    on_dask = Driver(tmp_path_factory.mktemp("dask"))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **loopback) as dask:
        on_dask.start_until_gate(f"--scheduler {dask.scheduler_address}").kill()
        status, errors = on_dask.finish()
    assert status == 0, errors
    pd.testing.assert_frame_equal(on_dask.rows(), undisturbed.rows())


@pytest.mark.slow
def test_a_lost_scheduler_stops_the_benchmark_without_blaming_its_runs(driver):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **loopback) as dask:
        driver.start(f"--scheduler {dask.scheduler_address}")
        assert any("has no workers" in line for line in driver.process.stderr)
    status, errors = driver.finish()
    assert status == 2 and "lost the Dask scheduler" in errors and "resumes" in errors
    assert not (driver.folder / "out" / "runs").exists()


def test_an_address_that_is_no_scheduler_is_named(tmp_path):
    with pytest.raises(ConnectionError, match="no Dask scheduler answers at 'nonsense://'"):
        benchmark("GPMDP-1D-v0", "random", scheduler="nonsense://", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_full_disk_loses_only_the_run_being_written(tmp_path, monkeypatch, capsys):
    command = f"bench --env GPBandit-v0 --episodes 3 --seeds 3 --agents random --workers 1 --out {tmp_path}".split()
    room = iter(range(3))  # for the index and two runs

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert main(command) == 2
    assert "the same command resumes" in capsys.readouterr().err
    stored = {path: path.read_bytes() for path in (tmp_path / "runs").iterdir()}
    assert len(stored) == 2 and main(command) == 0
    assert all(path.read_bytes() == data for path, data in stored.items())
    assert len(pd.read_csv(tmp_path / "results.csv")) == 9
