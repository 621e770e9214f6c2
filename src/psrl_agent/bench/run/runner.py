"""Running the runs that a folder does not hold yet."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from psrl_agent.bench.run.jobs import Play, failure_record, play_plainly, play_run, solve_mdp
from psrl_agent.bench.run.resuming import Work
from psrl_agent.bench.run.workers import LocalWorkers, Workers
from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.store.folder import Store
from psrl_agent.progress import progress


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


def _played(runs: Sequence[Run], workers: Workers, play: Play) -> Iterator[tuple[Run, dict]]:
    """Each MDP is solved once. Its runs go before the next MDP's solve, so that few solutions are held at a time."""
    by_mdp: dict[tuple[str, int], list[Run]] = defaultdict(list)
    for run in runs:
        by_mdp[run.env.label, run.mdp_seed].append(run)
    unsolved, ready = deque(by_mdp.values()), deque[tuple[Run, bytes | None]]()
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
            work, error = flying.pop(future), workers.error_of(future)
            if isinstance(work, Run):
                yield work, future.result() if error is None else failure_record(error)
            elif error is None:
                ready.extend((run, future.result()) for run in work)
            else:
                yield from ((run, failure_record(error)) for run in work)
