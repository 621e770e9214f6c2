"""Any signal that asks a command to stop is taken as Ctrl-C is, so that its work is kept."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

# Batch schedulers warn of a time limit with the last three.
NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK", "SIGUSR1", "SIGUSR2", "SIGXCPU")
SAME_REQUEST_SECONDS = 2.0  # a closing terminal sends several signals, and the second must not undo the first


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def as_interrupts() -> contextlib.AbstractContextManager[None]:
    last = -math.inf

    def stop(number: int, frame: Any) -> None:
        nonlocal last
        if time.monotonic() - last > SAME_REQUEST_SECONDS:
            last = time.monotonic()
            raise Stopped(number)

    return _handled_by(stop)


@contextlib.contextmanager
def put_off() -> Iterator[None]:
    """Until the end of the block."""
    received: list[int] = []
    with _handled_by(lambda number, frame: received.append(number)):
        yield
    if received:
        raise Stopped(received[0])


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Signals that were set to be ignored, as by nohup, stay so. Only the main thread can have handlers."""
    numbers = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]
    numbers = [each for each in numbers if signal.getsignal(each) not in (signal.SIG_IGN, None)]
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
