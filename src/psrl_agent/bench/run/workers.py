"""Where jobs run."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

import loky
from tqdm import tqdm

from gp_mdp_envs import checks

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# loky would take a large run for a leak, and restart the worker with a warning.
WORKER_ENVIRONMENT = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**32)}


class Workers(Protocol):
    @property
    def capacity(self) -> int:
        """How many jobs to keep in flight."""

    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future: ...

    def error_of(self, future: Future) -> BaseException | None:
        """Why a finished job failed, if it did. Raises instead if no job can be run any more."""

    def close(self) -> None:
        """Abandon any jobs in flight."""


class LocalWorkers:
    """Each process has a pool of its own, so that one that crashes takes only its own job with it."""

    def __init__(self, count: int | None) -> None:
        self.capacity = loky.cpu_count() if count is None else checks.integer("workers", count, most=1024)
        self._pools: dict[loky.ProcessPoolExecutor, Future] = {}

    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future:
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
