"""Loops on which the choice of a model decides: unstable, strongly nonlinear, coupled, or sampled by a laboratory."""

import numpy as np
from loop_plants import Loop, steps
from scipy import optimize


def magnet(heights=(1.0, -1.5, 0.5)) -> Loop:
    """A ball held 14 mm under a magnet, at 200 Hz. Only its height is read, in mm; it hits a stop 7 mm either way."""

    def move(state, action, step):
        height, speed = state
        for _ in range(5):
            speed += 9.81 * ((14 * action[0] / (14 - height)) ** 2 - 1)
            height += speed / 1000
            if abs(height) > 7:
                height, speed = np.copysign(7, height), 0.0
        return np.array([height, speed])

    return Loop(
        start=[0.0, 0.0],
        move=move,
        sense=lambda state: state[:1],
        schedule=steps(*((50 * i, [height]) for i, height in enumerate(heights))),
        box=([0], [2]),
        usual=[1.0],
        noise=0.005,
        horizon=50 * len(heights),
        gains=([0.13], [0.003], [0.7]),
        limits={0: (-5.0, 5.0)},
        kicks=[0.00045, 0.15],  # a draught of 30 mm/s²
    )


def ph() -> Loop:
    """Henson and Seborg's (1994) neutraliser, in steps of 15 s. The base's flow, in ml/s, acts a step late."""
    invariants = np.array([[3e-3, 0], [-3e-2, 3e-2], [-3.05e-3, 5e-5]])  # of the acid, the buffer and the base

    def move(state, action, step):
        flows = np.array([16.6, 0.55, state[2]])
        mixed, kept = flows @ invariants / flows.sum(), np.exp(-15 * flows.sum() / 2900)
        return np.append(kept * state[:2] + (1 - kept) * mixed, action)

    def sense(state):
        def charge(value):
            carbonate, acid = 10 ** (value - 10.25), 10 ** (6.35 - value)
            return state[0] + 10 ** (value - 14) - 10**-value + state[1] * (1 + 2 * carbonate) / (1 + acid + carbonate)

        return [optimize.brentq(charge, 0, 14)]

    schedule = steps((0, [7]), (20, [8.5]), (40, [6]), (60, [9]), (80, [7]))
    start, timid = [-4.32e-4, 5.28e-4, 15.55], ([0.5], [0.1], [0])
    return Loop(start, move, sense, schedule, ([5], [25]), [15.55], 0.02, 100, timid, {0: (5.0, 10.0)})


def five_zones() -> Loop:
    """A heater reaches far zones more weakly, slowly and late. The state is 25 lags and a queue."""
    zones, heaters = np.indices((5, 5))
    distances = np.abs(zones - heaters)
    gains, kept = 2 * 0.55**distances, np.exp(-1 / (6 + 3 * distances + zones / 2))

    def move(state, action, step):
        queue = np.append(action, state[25:]).reshape(5, 5)
        return np.append(kept * state[:25].reshape(5, 5) + (1 - kept) * gains * queue[distances, heaters], queue[:-1])

    def schedule(step):
        return np.array([0.6, 0.4, 0.5, -0.3, 0.4]) * (step >= 15 * np.arange(5))

    def sense(state):
        return state[:25].reshape(5, 5).sum(1)

    timid = [0.4] * 5, [0.04] * 5, [0] * 5
    return Loop(np.zeros(45), move, sense, schedule, ([-1] * 5, [1] * 5), [0] * 5, 0.01, 100, timid)


def laboratory() -> Loop:
    """A quality that lags a temperature. Whoever plays it decides how often the quality is seen."""

    def move(state, action, step):
        quality, temperature = state
        return np.array([quality + (temperature - quality) / 15, temperature + (10 * action[0] - temperature) / 4])

    schedule = steps((0, [6.0]), (80, [3.0]))
    return Loop([4.0, 4.0], move, list, schedule, ([0], [1]), [0.4], 0.02, 160, ([0.05], [0.004], [0]))
