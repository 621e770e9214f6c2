"""A linear plant by name, whose right answers have closed forms: level' = 0.8 level + 0.5 valve + 0.3 feed + noise.

It stands apart from `systems`, which imports Gymnasium, since a test shows that controlling it loads none.
"""

import functools
import io

import numpy as np
import pandas as pd

from gp_control import Controller, Input, Output

POLE, GAIN, FEED_GAIN, NOISE = 0.8, 0.5, 0.3, 0.005
AT_REST = {"level": 0.0, "target": 0.0, "feed": 0.0}


def next_level(level, valve, feed):
    return POLE * level + GAIN * valve + FEED_GAIN * feed


def tank_log(rows=120, seed=0):
    rng, level = np.random.default_rng(seed), np.zeros(rows)
    valve, feed, target = rng.uniform(-1, 1, (3, rows))
    for row in range(rows - 1):
        level[row + 1] = next_level(level[row], valve[row], feed[row]) + NOISE * rng.normal()
    return pd.DataFrame({"Time": 15 * np.arange(rows), "level": level, "target": target, "feed": feed, "valve": valve})


def described(**changes):
    arguments = {
        "step": "15s",
        "outputs": {"level": Output(track="target", valid=(-10, 10))},
        "inputs": {"valve": Input(-1, 1)},
        "disturbances": ["feed"],
        "history": 0,
        "prediction_horizon": 8,
        "seed": 0,
    }
    return Controller(**arguments | changes)


def fitted(**changes):
    controller = described(**changes)
    controller.identify(tank_log(), time="Time")
    return controller


def saved(controller_or_run):
    controller_or_run.save(file := io.BytesIO())
    return file


@functools.cache
def _fitted_once():
    return saved(fitted())


def loaded(**changes):
    """As `fitted`, with no time spent on the fit."""
    return Controller.load(_fitted_once(), **changes)


def play(run, steps, *, level=0.0, seed=1, preview=lambda step: None, **signals):
    """The statuses. `signals` replace those of AT_REST, each as a number or an array."""
    rng, statuses = np.random.default_rng(seed), []
    for step in range(steps):
        given = {name: np.broadcast_to(values, steps)[step] for name, values in signals.items()}
        reading = AT_REST | given | {"level": level}
        statuses.append(run.step(reading, preview=preview(step)))
        level = next_level(level, statuses[-1].inputs["valve"], reading["feed"]) + NOISE * rng.normal()
    return statuses


def valves(statuses):
    return [status.inputs["valve"] for status in statuses]


class PI:
    def __init__(self):
        self.integral, self.steps = 0.0, []

    def __call__(self, step, reading):
        error = reading["target"] - reading["level"]
        self.integral += 0.05 * error
        self.steps.append(step)
        return {"valve": 0.2 * error + self.integral}
