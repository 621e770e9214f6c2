"""Random streams that are unrelated even when they start from the same seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Spawn keys. An agent has the same numbers for them, so that it acts as a controller with its seed does."""

    RUN = 7003
    FIT = 7008


def entropy_of(seed: int | None) -> int:
    """The seed, or else a number from the system."""
    entropy = np.random.SeedSequence(seed).entropy
    assert isinstance(entropy, int)
    return entropy


def generator(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), *indices)))
