"""Giving workers the runs that a folder does not hold yet."""

import contextlib
import os
import signal
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Protocol

import loky
from tqdm import tqdm

from gp_mdp_envs import checks
from psrl_agent.bench.run.jobs import Play, failure_record, play_plainly, play_run, solve_mdp
from psrl_agent.bench.run.resuming import Work
from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.schema import Record
from psrl_agent.progress import progress

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# loky would take a large run for a leak, and restart the worker with a warning.
WORKER_ENVIRONMENT = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**32)}


class Workers(Protocol):
    @property
    def capacity(self) -> int:
        """How many jobs to keep in flight."""

    def submit(self, job: Callable[..., object], *arguments: object) -> Future: ...

    def error_of(self, future: Future) -> BaseException | None:
        """Why a finished job failed, if it did. Raises instead if no job can be run any more."""

    def close(self) -> None:
        """Abandon any jobs in flight."""


class LocalWorkers:
    """Each process has a pool of its own, so that one that crashes takes only its own job with it."""

    def __init__(self, count: int | None) -> None:
        self.capacity = loky.cpu_count() if count is None else checks.integer("workers", count, most=1024)
        self._pools: dict[loky.ProcessPoolExecutor, Future] = {}

    def submit(self, job: Callable[..., object], *arguments: object) -> Future:
        for pool, last in list(self._pools.items()):
            if last.done():
                try:
                    self._pools[pool] = pool.submit(job, *arguments)
                    return self._pools[pool]
                except loky.BrokenProcessPool:
                    del self._pools[pool]
        pool = loky.ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT)
        self._pools[pool] = pool.submit(job, *arguments)
        return self._pools[pool]

    def error_of(self, future: Future) -> BaseException | None:
        error = future.exception()
        crashed = isinstance(error, loky.process_executor.TerminatedWorkerError)
        return ChildProcessError("its process crashed or was killed, as when memory runs out") if crashed else error

    def close(self) -> None:
        while self._pools:
            pool, last = self._pools.popitem()
            pool.shutdown(kill_workers=not last.done())


def _serve(driver: int) -> None:
    """Leave Ctrl-C to the driver, and do not outlive it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # its usual one is a semaphore, which a killed worker would leak

    def watch() -> None:
        while os.getppid() == driver:
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() == driver:  # a launcher may stand between them, as in a Windows virtual environment
        threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def completed(
    runs: Sequence[Run],
    folder: Path,
    *,
    workers: int | None,
    scheduler: str | None,
    progress_bar: bool | None,
    play: Play = play_plainly,
) -> Iterator[Work]:
    """With the folder still locked, once every run is in it or has failed."""
    store = Store(folder)
    with contextlib.closing(_workers(workers, scheduler)) as pool, store.locked():
        work = Work(store, runs)
        with progress(progress_bar, total=len(runs), initial=len(runs) - len(work.missing), unit="run") as bar:
            for run, record in _played(work.missing, pool, play):
                work.put(run, record)
                bar.update()
        pool.close()
        work.finish()
        yield work


def _workers(count: int | None, scheduler: str | None) -> Workers:
    if scheduler is None:
        return LocalWorkers(count)
    if count is not None:
        raise ValueError("give workers or scheduler, not both; a cluster's size is set where its workers are started")
    from psrl_agent.bench.run.cluster import DaskWorkers  # an extra

    return DaskWorkers(scheduler)


def _played(runs: Sequence[Run], workers: Workers, play: Play) -> Iterator[tuple[Run, Record]]:
    """Each MDP is solved once. Its runs go before the next MDP's solve, so that few solutions are held at a time."""
    by_mdp: dict[tuple[str, int], list[Run]] = defaultdict(list)
    for run in runs:
        by_mdp[run.env.label, run.mdp_seed].append(run)
    unsolved = deque(by_mdp.values())
    ready: deque[tuple[Run, bytes | None]] = deque()
    flying: dict[Future, Run | list[Run]] = {}
    while unsolved or ready or flying:
        capacity = workers.capacity
        while len(flying) < capacity and (ready or unsolved):
            if ready:
                run, solution = ready.popleft()
                flying[workers.submit(play_run, run, solution, play)] = run
            else:
                group = unsolved.popleft()
                flying[workers.submit(solve_mdp, group[0].env, group[0].mdp_seed)] = group
        for future in wait(flying, timeout=2, return_when=FIRST_COMPLETED).done:
            work = flying.pop(future)
            error = workers.error_of(future)
            if isinstance(work, Run):
                yield work, future.result() if error is None else failure_record(error)
            elif error is None:
                ready.extend((run, future.result()) for run in work)
            else:
                yield from ((run, failure_record(error)) for run in work)
