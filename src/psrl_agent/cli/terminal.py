"""What the commands share: reading values, printing tables, and stopping on a signal."""

import argparse
import ast
import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, TypeAlias

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
WORDS = {"true": True, "false": False, "none": None}


def key_values(flag: str, items: Sequence[str]) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is a Python literal where it reads as one, and otherwise text."""
    values: dict[str, Any] = {}
    for item in items:
        key, equals, text = (part.strip() for part in item.partition("="))
        if not key or not equals:
            raise ValueError(f"{flag} must look like KEY=VALUE, such as horizon=10, got {item!r}")
        if key in values:
            raise ValueError(f"{flag} gives {key} twice")
        try:
            values[key] = WORDS[text.lower()] if text.lower() in WORDS else ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            values[key] = text
    return values


def print_table(title: str, rows: Sequence[Sequence[str]], *, text_columns: int = 1) -> None:
    table = Table(title=Text(title), box=box.SIMPLE_HEAD, title_justify="left")
    for index, heading in enumerate(rows[0]):
        table.add_column(Text(heading), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows[1:]:
        table.add_row(*(Text(cell.replace("−", "-")) for cell in row))  # older code pages have no minus sign
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)


# Batch schedulers warn of a time limit with the last three.
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK", "SIGUSR1", "SIGUSR2", "SIGXCPU")
SAME_REQUEST_SECONDS = 2.0  # a closing terminal sends several signals, and the second must not undo the first


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def signals_as_interrupts() -> contextlib.AbstractContextManager[None]:
    """Any signal that asks a command to stop is taken as Ctrl-C is, so that its work is kept."""
    last = -math.inf

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal last
        if time.monotonic() - last > SAME_REQUEST_SECONDS:
            last = time.monotonic()
            raise Stopped(number)

    return _handled_by(stop)


@contextlib.contextmanager
def signals_put_off() -> Iterator[None]:
    """Until the end of the block."""
    received: list[int] = []
    with _handled_by(lambda number, frame: received.append(number)):
        yield
    if received:
        raise Stopped(received[0])


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Signals that were set to be ignored, as by nohup, stay so. Only the main thread can have handlers."""
    numbers = [getattr(signal, name) for name in STOP_SIGNALS if hasattr(signal, name)]
    numbers = [each for each in numbers if signal.getsignal(each) not in (signal.SIG_IGN, None)]
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
