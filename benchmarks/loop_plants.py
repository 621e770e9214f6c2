"""Ordinary control loops, simulated. The first readings are to follow the set-points that end the observation."""

from collections.abc import Callable
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
from scipy import signal


@dataclass
class Loop(gym.Env):
    """It keeps each trial's true readings, observations and actions."""

    start: np.ndarray
    move: Callable
    """(state, action, step) -> state"""
    sense: Callable
    """state -> readings"""
    schedule: Callable
    """step -> set-points"""
    box: tuple[list, list]
    usual: list
    """The action that holds the start."""
    noise: float
    horizon: int
    gains: tuple[list, list, list]
    """Of the plant's present, timid PID."""
    limits: dict = field(default_factory=dict)
    pairing: list | None = None
    """The reading that each action's PID follows."""
    kicks: list | None = None
    """What one standard deviation of a random disturbance adds to the state in a step."""

    def __post_init__(self):
        self.sensors, self.targets = len(self.sense(self.start)), len(self.schedule(0))
        self.setpoints, self.trials = list(range(self.sensors, self.sensors + self.targets)), []
        self.action_space = gym.spaces.Box(*np.array(self.box, float), dtype=np.float64)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.sensors + self.targets,), np.float64)

    def reward(self, states, actions=None):
        return -np.abs(states[..., : self.targets] - states[..., self.sensors :]).sum(-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.state = 0, np.array(self.start, float)
        self.trials.append({"true": [], "seen": [], "played": []})
        return self._reading(), {}

    def step(self, action):
        action, trial = np.clip(action, *self.box), self.trials[-1]
        trial["played"].append(action)
        reward, self.state = float(self.reward(trial["seen"][-1])), self.move(self.state, action, self.time)
        if self.kicks:
            self.state = self.state + np.array(self.kicks) * self.np_random.normal()
        self.time += 1
        return self._reading(), reward, False, self.time == self.horizon, {}

    def _reading(self):
        true = np.array(self.sense(self.state), float)
        seen = np.append(self.np_random.normal(true, self.noise), self.schedule(self.time))
        self.trials[-1]["true"].append(true)
        self.trials[-1]["seen"].append(seen.copy())
        return seen

    def error_under(self, controller, seed: int) -> float:
        """The mean absolute error of one trial."""
        observation = self.reset(seed=seed)[0]
        for step in range(self.horizon):
            observation = self.step(controller(step, observation))[0]
        return float(-self.reward(np.array(self.trials[-1]["seen"])).mean())

    def crossed(self, trial: int) -> bool:
        true = np.array(self.trials[trial]["true"])
        return any(
            (low is not None and true[:, i].min() < low) or (high is not None and true[:, i].max() > high)
            for i, (low, high) in self.limits.items()
        )


def steps(*levels):
    """Pairs of a first step and the set-points from then on."""
    return lambda step: next(values for first, values in reversed(levels) if step >= first)


def transfer(numerator, denominator, *, delay=0, actuator=lambda u: u, sensor=lambda y: y, **rest) -> Loop:
    """A transfer function in units of steps, behind a dead time and between two static curves."""
    a, b, c, *_ = signal.cont2discrete(signal.tf2ss(numerator, denominator), 1.0)

    def move(state, action, step):
        queue = np.append(actuator(action), state[len(a) :])
        return np.append(a @ state[: len(a)] + b[:, 0] * queue[delay], queue[:delay])

    return Loop(np.zeros(len(a) + delay), move, lambda state: sensor(c @ state[: len(a)]), usual=[0], **rest)


def heater(horizon=40, schedule=None, load=lambda step: 0) -> Loop:
    def move(state, action, step):
        return 0.9 * state + 0.1 * (20 + 100 * action + load(step))

    schedule = schedule or steps((0, [60]), (20, [50]))
    return Loop([50.0], move, list, schedule, ([0], [1]), [0.3], 0.1, horizon, ([0.02], [0.002], [0]))


def cart(hertz: int) -> Loop:
    """A move of 1 m, with a wall 10 cm beyond."""

    def move(state, action, step):
        gain = (action[0] - 0.1 * state[1]) / hertz
        return state + np.array([(state[1] + gain / 2) / hertz, gain])

    gains = [2.0], [1e-6], [3.0 * hertz]
    return Loop([0.0, 0.0], move, list, steps((0, [1])), ([-1], [1]), [0], 0.001, 3 * hertz, gains, {0: (None, 1.1)})


def four_tanks(horizon=80) -> Loop:
    """Johansson (2000), in the setting whose levels first move the wrong way. Steps of 15 s, and levels in cm."""
    pumps = np.array([[0.43, 0], [0, 0.34], [0, 0.66], [0.57, 0]]) * [3.14, 3.29]
    drains, outlets = np.eye(4, k=2) - np.eye(4), np.array([0.071, 0.057, 0.071, 0.057])

    def move(levels, action, step):
        for _ in range(5):
            flows = pumps @ action + drains @ (outlets * np.sqrt(2 * 981 * levels))
            levels = np.maximum(0, levels + 3 * flows / [28, 32, 28, 32])
        return levels

    schedule, gains = steps((0, [14.6, 13]), (60, [12.6, 13])), ([0.15] * 2, [0.012] * 2, [0, 0])
    start = [12.44, 13.17, 4.73, 4.99]
    return Loop(start, move, list, schedule, ([0, 0], [6, 6]), [3.15] * 2, 0.03, horizon, gains, pairing=[1, 0])


def column() -> Loop:
    """Wood and Berry's (1973) distillation column, in steps of a minute. The state is four lags and a queue."""
    gains, kept = np.array([12.8, -18.9, 6.6, -19.4]), np.exp(-1 / np.array([16.7, 21, 10.9, 14.4]))

    def move(state, action, step):
        queue = np.append(action, state[4:])
        return np.append(kept * state[:4] + (1 - kept) * gains * queue[[2, 7, 14, 7]], queue[:-2])

    def sense(state):
        return [96 + state[0] + state[1], 5 + state[2] + state[3]]

    schedule, timid = steps((0, [97, 5]), (40, [97, 6])), ([0.2, -0.04], [0.015, -0.003], [0, 0])
    return Loop(np.zeros(18), move, sense, schedule, ([-0.5] * 2, [0.5] * 2), [0, 0], 0.01, 80, timid)


def arm() -> Loop:
    """A pendulum to be held at an angle, of which only that is read."""

    def move(state, action, step):
        angle, rate = state
        for _ in range(10):
            rate += 0.01 * (12 * action[0] - 9.8 * np.sin(angle) - 0.8 * rate)
            angle += 0.01 * rate
        return np.array([angle, rate])

    schedule = steps((0, [1.0]), (35, [-0.5]))
    return Loop([0.0, 0.0], move, lambda state: state[:1], schedule, ([-1], [1]), [0], 0.003, 70, ([0.3], [0.04], [2]))


def cone() -> Loop:
    """A conical tank, whose time constant grows sixfold between its set-points."""

    def move(level, action, step):
        for _ in range(10):
            level = np.maximum(0.05, level + 0.006 * (action - 0.5 * np.sqrt(level)) / (0.02 + level**2))
        return level

    schedule = steps((0, [0.9]), (45, [0.4]))
    return Loop([0.5], move, list, schedule, ([0], [1]), [0.354], 0.003, 80, ([0.8], [0.06], [0]))


UP_AND_DOWN = {"box": ([-1], [1]), "noise": 0.005, "horizon": 80, "schedule": steps((0, [0.5]), (40, [-0.2]))}
# The design was tuned on these, with seeds from 1000.
TUNED = {
    "heater": heater,
    "cart, 5 Hz": lambda: cart(5),
    "cart, 20 Hz": lambda: cart(20),
    "cart, 50 Hz": lambda: cart(50),
    "four tanks": four_tanks,
    "column": column,
    "dead time": lambda: transfer([1], [8, 1], delay=10, gains=([0.2], [0.025], [0]), **UP_AND_DOWN),
    "inverse response": lambda: transfer([-4, 1], [18, 9, 1], gains=([0.3], [0.04], [0]), **UP_AND_DOWN),
    "light damping": lambda: transfer([0.16], [1, 0.04, 0.16], gains=([0.02], [0.02], [0.5]), **UP_AND_DOWN),
    "unread velocity": lambda: transfer([0.01], [1, 0.02, 0], gains=([0.5], [0.002], [8]), **UP_AND_DOWN),
    "arm": arm,
}
# The MPC was not tuned on these.
UNSEEN = {
    "late integrator": lambda: transfer([0.06], [1, 0], delay=5, gains=([0.7], [0.005], [0]), **UP_AND_DOWN),
    "four lags": lambda: transfer([1], np.poly([-0.4] * 4) / 0.4**4, gains=([0.3], [0.04], [0]), **UP_AND_DOWN),
    "flexible shaft": lambda: transfer([0.02], [1, 0.1, 0.36, 0], gains=([0.6], [0.003], [0]), **UP_AND_DOWN),
    "unstable": lambda: transfer([0.1], [1, -0.05], delay=1, gains=([1.5], [0.03], [0]), **UP_AND_DOWN),
    "curved valve": lambda: transfer(
        [1], [10, 1], delay=2, actuator=lambda u: np.expm1(1.5 * u) / 1.5, gains=([0.5], [0.05], [0]), **UP_AND_DOWN
    ),
    "cone": cone,
}
LOOPS = TUNED | UNSEEN
