"""Signals that are read less often than the controller steps, such as a laboratory's values."""

import numpy as np

from gp_control.checks import Array

FEWEST_READINGS = 3  # of a slow signal. Fewer show no rate
LONGEST_WAIT = 3  # usual intervals. So a sample or two may be skipped


def usual_wait(is_read: Array) -> int:
    """The median number of rows from one reading of a signal to the next. Above 1, the signal is slow."""
    rows = np.flatnonzero(is_read)
    return int(np.ceil(np.median(np.diff(rows)))) if len(rows) >= FEWEST_READINGS else 1


def are_between_readings(is_read: Array, wait: int) -> Array:
    """Of a segment's rows, those that a slow signal skips in its normal course. Any other missing value is a break."""
    rows = np.arange(len(is_read), dtype=float)
    last = np.maximum.accumulate(np.where(is_read, rows, -np.inf))
    upcoming = np.minimum.accumulate(np.where(is_read, rows, np.inf)[::-1])[::-1]
    return np.asarray(~is_read & (wait > 1) & (upcoming - last <= LONGEST_WAIT * wait))
