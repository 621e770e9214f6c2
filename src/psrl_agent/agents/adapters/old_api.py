"""Naming the cause where an environment is written for Gym, whose `reset` and `step` differ from Gymnasium's."""

import contextlib
from collections.abc import Iterator
from typing import Any

ADVICE = (
    "the environment follows Gym's old interface. Gymnasium's reset(seed=None, options=None) returns two values, "
    "(observation, info), and its step five: (observation, reward, terminated, truncated, info)"
)
# Wrappers and vectors unpack the results before we see them, so Python's own messages are all there is to go by.
SIGNS = "expected 5, got 4", "reset() got an unexpected keyword argument", "values to unpack (expected 2"


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if any(sign in str(error) for sign in SIGNS):
            raise ValueError(f"{error}: it looks as if {ADVICE}") from error
        raise


def first_observation(result: Any) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict)):
        raise ValueError(f"reset returned {result!r}: it looks as if {ADVICE}")
    return result[0]
