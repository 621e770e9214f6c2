"""Progress bars that suit a terminal, a notebook and a log file."""

import sys

from tqdm.auto import tqdm

SECONDS_IN_A_LOG = 30.0  # between updates, since a file keeps every one


def progress(shown: bool | None, *, total: int, unit: str, initial: int = 0) -> tqdm:
    """With `shown` None, it appears on a terminal only."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    interval = 0.1 if watched else SECONDS_IN_A_LOG
    hidden = None if shown is None else not shown
    return tqdm(
        total=total, unit=unit, initial=initial, disable=hidden, mininterval=interval, maxinterval=10 + interval
    )
