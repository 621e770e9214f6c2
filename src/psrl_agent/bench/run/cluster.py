"""Jobs on a Dask cluster. Runs and results travel through the scheduler, so the workers need no shared disk."""

import pickle
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from types import ModuleType

import cloudpickle

from gp_control.fallback import pickled_by_value
from psrl_agent.bench.run.agents import factory_of
from psrl_agent.bench.run.jobs import imported
from psrl_agent.bench.specs.spec import Run
from psrl_agent.importing import is_users_own

try:
    import distributed
except ImportError as error:
    raise ImportError("a scheduler needs Dask: pip install 'gp-psrl[dask]'") from error

CONNECT_SECONDS = 10


class DaskWorkers:
    """If a worker is lost, Dask gives its job to another. A job that kills four in a row counts as failed."""

    def __init__(self, address: str) -> None:
        self._address = address
        try:
            self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(f"no Dask scheduler answers at {address!r}: {error}") from error
        self._executor = self._client.get_executor(pure=False)
        self._count = -1
        self._counted_at = -1e9

    @property
    def capacity(self) -> int:
        """One job per worker, as they come and go, and one while there are none so that the cluster sees demand."""
        if time.monotonic() - self._counted_at > 1:
            self._require_scheduler()
            before = self._count
            self._count = len(self._client.nthreads())
            self._counted_at = time.monotonic()
            if before and not self._count:
                warnings.warn(f"the scheduler at {self._address} has no workers; waiting for one", stacklevel=1)
        return max(1, self._count)

    def submit(self, job: Callable[..., object], *arguments: object) -> Future:
        self._require_scheduler()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a solution, which must outlive any one worker
            return self._executor.submit(_unpack_and_call, _packed(job, arguments))

    def error_of(self, future: Future) -> BaseException | None:
        self._require_scheduler(lost=future.cancelled())
        return future.exception()

    def close(self) -> None:
        self._client.close()

    def _require_scheduler(self, *, lost: bool = False) -> None:
        if lost or self._client.status != "running":
            raise ConnectionError(f"lost the Dask scheduler at {self._address}")


def _packed(job: Callable[..., object], arguments: tuple[object, ...]) -> bytes:
    """As bytes, so that the scheduler need not import anything. A user's own code goes with it."""
    if isinstance(run := arguments[0], Run):
        agent = replace(run.agent, factory=factory_of(run.agent)) if run.agent._has_factory else run.agent
        arguments = replace(run, agent=agent, extras=imported(run.extras)), *arguments[1:]
    try:
        with pickled_by_value(_users_modules()):
            return cloudpickle.dumps((job, arguments))
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(f"your code cannot be sent to the workers; install it on them: {error}") from error


def _users_modules() -> list[ModuleType]:
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and isinstance(file := vars(module).get("__file__"), str)
        and name == module.__name__
        and is_users_own(name, file)
    ]


def _unpack_and_call(packed: bytes) -> object:
    job, arguments = pickle.loads(packed)
    return job(*arguments)
