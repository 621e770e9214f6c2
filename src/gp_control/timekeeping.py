"""A run's clock: how many steps have passed since the last reading, and whether readings come at the right rate."""

import datetime as dt
import math
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from gp_control.signals import SampleTime

Time: TypeAlias = float | dt.datetime | dt.timedelta | np.datetime64 | np.timedelta64
Instant: TypeAlias = float | pd.Timestamp | pd.Timedelta
EARLY = 0.25  # of a step. A reading is seldom early and often late, so the rest of a step counts as late
OFF_RATE = 0.2  # the share by which an interval may differ from the step
MOST_MISSED = 1000  # steps


def instant_of(time: object, step: SampleTime) -> Instant:
    if isinstance(time, Real) and not isinstance(time, bool | np.timedelta64) and math.isfinite(time):
        return float(time)
    if not isinstance(time, dt.datetime | dt.timedelta | np.datetime64 | np.timedelta64) or pd.isna(time):
        raise ValueError(f"time must be a finite number, a date-time or a duration; got {time!r}")
    if not step.is_duration:
        raise ValueError(f"time must be a number, as the controller's step is; got {time!r}")
    return pd.Timestamp(time) if isinstance(time, dt.datetime | np.datetime64) else pd.Timedelta(time)


class Beat(NamedTuple):
    """At a reading."""

    time: Instant
    passed: int = 1
    """The steps since the last one."""
    lateness: float = 0.0
    """In steps."""
    intervals: tuple[float, ...] = ()
    """The last two, in steps."""

    def following(self, time: Instant, step: SampleTime) -> "Beat":
        try:
            elapsed = time - self.time
            if type(time) is not type(self.time):
                raise TypeError
        except TypeError:
            raise ValueError(f"time must be of the same kind as the last, {self.time!r}; got {time!r}") from None
        interval = (elapsed.total_seconds() if isinstance(elapsed, pd.Timedelta) else elapsed) / step.value
        if interval <= 0:
            raise ValueError(f"time must be after the last, {self.time}; got {time}. Local times need their zone")
        if interval > MOST_MISSED:
            raise ValueError(f"time is {interval:,.0f} steps after the last, which is too long to bridge; start anew")
        passed = max(1, math.floor(self.lateness + interval + EARLY))
        lateness = max(-EARLY, self.lateness + interval - passed)
        return Beat(time, passed, lateness, (*self.intervals[-1:], interval))

    def alarm(self, step: SampleTime) -> str | None:
        """One interval that is off is a late or missed sample, unless it is the first."""
        offsets = np.array(self.intervals) - 1
        if len(offsets) and ((offsets > OFF_RATE).all() or (offsets < -OFF_RATE).all()):
            actual = step._replace(value=step.value * self.intervals[-1])
            return f"readings come every {actual}, but the controller's step is {step}"
        return None
