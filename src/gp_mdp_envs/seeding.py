"""Random streams that are unrelated even when they start from the same integer."""

from enum import IntEnum

import numpy as np

PORTABLE_BITS = 32  # of a seed for other people's environments: many pass it to NumPy's older generator


class Stream(IntEnum):
    """Spawn keys. Changing a number changes every seeded result; DYNAMICS and the last three name the MDPs."""

    DYNAMICS = 7001
    ORACLE = 7002
    AGENT = 7003
    PREDICT = 7004
    RESETS = 7005
    BENCH_EPISODES = 7006
    RANDOM_PLAY = 7007
    FIT = 7008
    GLOBAL_GENERATORS = 7009
    WORST_CASE = 7010
    EXTENT = 7011
    EVALUATION = 7012
    OTHER_AGENTS = 7013
    REWARD = 7014
    NUISANCE = 7015
    ROTATION = 7016


def generator(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream), *indices))
    return np.random.Generator(np.random.PCG64(sequence))


def derived_seed(seed: int, stream: Stream, *indices: int) -> int:
    """An integer for interfaces that take nothing else, such as `reset(seed=)`."""
    return int(generator(seed, stream, *indices).integers(2**63))
