"""TCLab's simulator as a rig that is read and steered every 15 s, and the PI loops that run it today."""

import contextlib
import io
import random

import numpy as np
import pandas as pd
import tclab

STEP = 15  # seconds


class Rig:
    """Two heaters Q1 and Q2, in percent, and two temperatures T1 and T2, in °C."""

    def __init__(self, seed: int) -> None:
        random.seed(seed)  # the simulator's noise
        with contextlib.redirect_stdout(io.StringIO()):
            self._lab = tclab.TCLabModel(synced=False)
        self._lab.tlast = self.seconds = 0

    def read(self) -> list[float]:
        return [self._lab.T1, self._lab.T2]

    def apply(self, heaters: np.ndarray, seconds: int = STEP) -> None:
        self._lab.Q1(float(heaters[0]))
        self._lab.Q2(float(heaters[1]))
        self.seconds += seconds
        self._lab.update(self.seconds)


class PI:
    """From (T1, T2, SP1, SP2) to the heaters. Its integral has a time of 150 s, and begins at `start`."""

    def __init__(self, gain: float = 4.0, start: np.ndarray | float = 0.0) -> None:
        self.gain, self.start, self.integral = gain, start, np.zeros(2)

    def __call__(self, step: int, observation: np.ndarray) -> np.ndarray:
        push = self.gain * (observation[2:] - observation[:2])
        self.integral = np.clip((self.integral if step else self.start) + push * STEP / 150, 0, 100)
        return np.clip(push + self.integral, 0, 100)


def play(act, schedule: np.ndarray, seed: int) -> pd.DataFrame:
    """The log of `act(step, observation)` on a cold rig, with a row of set-points in `schedule` for each step."""
    rig, rows = Rig(seed), []
    for step, setpoints in enumerate(schedule):
        observation = np.array([*rig.read(), *setpoints])
        heaters = act(step, observation)
        rows.append([rig.seconds, *observation, *heaters])
        rig.apply(heaters)
    return pd.DataFrame(rows, columns=["Time", "T1", "T2", "SP1", "SP2", "Q1", "Q2"])


def old_log(seed: int, steps: int = 240) -> pd.DataFrame:
    """What the PI loops recorded while an operator changed a set-point every few minutes."""
    levels = np.random.default_rng(seed).uniform([32, 28], [55, 42], (steps // 20 + 2, 2)).round()
    return play(PI(), np.c_[levels[:, 0].repeat(20)[:steps], levels[:, 1].repeat(20)[10 : steps + 10]], seed)
