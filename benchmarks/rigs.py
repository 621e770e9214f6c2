"""Simulated plants with published or tuned results, and the PID loop that is the rival on some."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np

GRAVITY = 9.82


class Rig(gym.Env):
    """A differential equation under a held action, seen through noisy sensors. It keeps each trial's true path."""

    period: float
    horizon: int
    substeps = 5

    def __init__(self, sensors: int, low: list[float], high: list[float]) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (sensors,), np.float64)
        self.action_space = gym.spaces.Box(np.array(low), np.array(high), dtype=np.float64)
        self.paths, self.seeds, self.played = [], [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.state = self.first_state()
        self.paths.append([])
        self.played.append([])
        self.seeds.append(seed)
        return self.reading(), {}

    def step(self, action):
        action = np.clip(action, self.action_space.low, self.action_space.high)
        reward = float(self.reward(self.truth(), action))
        self.played[-1].append(action)
        self.move(action)
        self.time += 1
        return self.reading(), reward, False, self.time == self.horizon, {}

    def truth(self):
        """What perfect sensors would read."""
        return self.state

    def move(self, action):
        self.advance(action, self.period, self.substeps)

    def advance(self, action, duration, substeps):
        """By the classical Runge-Kutta method."""
        h = duration / substeps
        for _ in range(substeps):
            slopes = [self.derivative(self.state, action)]
            for share in (0.5, 0.5, 1.0):
                slopes.append(self.derivative(self.state + share * h * slopes[-1], action))
            self.state = self.state + h * np.dot([1, 2, 2, 1], slopes) / 6
        self.paths[-1].append(self.state)


class SwingUp(Rig):
    """The tasks of Deisenroth and Rasmussen (2011), with the test of success of Kamthe and Deisenroth (2018)."""

    period, horizon = 0.1, 30

    def reading(self):
        return self.state + 0.01 * self.np_random.normal(size=4)

    def reward(self, states, actions):
        return np.exp(-0.5 * np.square(self.tip_error(states) / self.width))

    def succeeded(self, trial: int) -> bool:
        """The tip was near its target for ten steps in a row."""
        near = self.tip_error(np.array(self.paths[trial])) < self.tolerance
        return bool(np.lib.stride_tricks.sliding_window_view(near, 10).all(1).any())


class CartPole(SwingUp):
    """Position, velocity, the pole's angle from hanging, and its rate."""

    width, tolerance = 0.25, 0.08

    def __init__(self, cart=0.5, pole=0.5, length=0.5, friction=0.1):
        super().__init__(4, [-10.0], [10.0])
        self.cart, self.pole, self.length, self.friction = cart, pole, length, friction

    def first_state(self):
        return 0.1 * self.np_random.normal(size=4)

    def derivative(self, state, action):
        _, speed, angle, rate = state
        arm = self.pole * self.length / 2
        masses = [[self.cart + self.pole, arm * np.cos(angle)], [arm * np.cos(angle), 2 * arm * self.length / 3]]
        forces = [action[0] - self.friction * speed + arm * rate**2 * np.sin(angle), -arm * GRAVITY * np.sin(angle)]
        push, swing = np.linalg.solve(masses, forces)
        return np.array([speed, push, rate, swing])

    def tip_error(self, states):
        angle = states[..., 2]
        return np.hypot(states[..., 0] + self.length * np.sin(angle), self.length * (1 + np.cos(angle)))


class DoublePendulum(SwingUp):
    """Both links' angles from upright, then their rates. Each link has a motor."""

    width, tolerance = 0.5, 0.22

    def __init__(self, mass=0.5, length=0.5):
        super().__init__(4, [-2.0, -2.0], [2.0, 2.0])
        self.mass, self.length = mass, length

    def first_state(self):
        return [np.pi, np.pi, 0, 0] + np.array([0.01, 0.01, 0.1, 0.1]) * self.np_random.normal(size=4)

    def derivative(self, state, action):
        angles, rates = state[:2], state[2:]
        inertia, bend = self.mass * self.length**2, angles[0] - angles[1]
        masses = inertia * np.array([[4 / 3, np.cos(bend) / 2], [np.cos(bend) / 2, 1 / 3]])
        weights = self.mass * GRAVITY * self.length * np.array([1.5, 0.5]) * np.sin(angles)
        whirl = inertia / 2 * np.sin(bend) * np.array([-(rates[1] ** 2), rates[0] ** 2])
        return np.r_[rates, np.linalg.solve(masses, action + weights + whirl)]

    def tip_error(self, states):
        angles = states[..., :2]
        return self.length * np.hypot(np.sin(angles).sum(-1), 2 - np.cos(angles).sum(-1))


class Reactor(Rig):
    """A stirred tank with an exothermic reaction, which runs away if heated for long.

    Concentration (mol/l), temperature (K) and the concentration's set-point. The action is the coolant's temperature.
    """

    period, horizon, largest_gains = 0.25, 60, (600, 200, 600)

    def __init__(self, transfer=5e4, feed=350.0):
        super().__init__(3, [280.0], [315.0])
        self.transfer, self.feed = transfer, feed

    def first_state(self):
        self.setpoints = self.np_random.uniform(0.8, 0.95, 4)
        return np.array([0.877, 324.5])

    def truth(self):
        return np.r_[self.state, self.setpoints[self.time // 20]]

    def reading(self):
        return self.truth() + np.r_[np.array([0.001, 0.1]) * self.np_random.normal(size=2), 0]

    def derivative(self, state, action):
        concentration, temperature = state
        reacting = 7.2e10 * concentration * np.exp(-8750 / temperature)
        cooling = self.transfer / 23_900 * (temperature - action[0])
        return np.array([1 - concentration - reacting, self.feed - temperature + 50_000 / 239 * reacting - cooling])

    def move(self, action):
        for _ in range(25):  # so that the path shows any peak between readings
            self.advance(action, self.period / 25, 1 if self.state[1] <= 350 else 40)

    def reward(self, states, actions):
        return -20 * np.abs(states[..., 0] - states[..., 2])

    def pid(self, gains):
        return PID(gains, (1, 0, -1), 0.0, 300.0, self.action_space)


class Servo(Rig):
    """A mass with friction, to be moved from 0 to 1. Only its position is read. Commands come `delay` steps late."""

    period, horizon, largest_gains = 0.05, 60, (80, 3, 250)

    def __init__(self, delay=0, mass=1.0):
        super().__init__(1, [-10.0], [10.0])
        self.delay, self.mass = delay, mass

    def first_state(self):
        return np.zeros(2)

    def truth(self):
        return self.state[:1]

    def reading(self):
        return self.truth() + 0.002 * self.np_random.normal(size=1)

    def derivative(self, state, action):
        speed = state[1]
        return np.array([speed, (action[0] - (speed + np.tanh(10 * speed)) / 2) / self.mass])

    def move(self, action):
        super().move(self.played[-1][self.time - self.delay] if self.time >= self.delay else np.zeros(1))

    def reward(self, states, actions):
        return -np.abs(1 - states[..., 0]) - 1e-3 * np.square(actions[..., 0])

    def pid(self, gains):
        return PID(gains, (-1,), 1.0, 0.0, self.action_space)


@dataclass
class PID:
    """Of the error weights · observation + offset. It integrates only while its output is in range."""

    gains: tuple[float, float, float]
    weights: tuple[float, ...]
    offset: float
    bias: float
    space: gym.spaces.Box

    def __call__(self, step, observation):
        error = float(np.dot(self.weights, observation)) + self.offset
        if step == 0:
            self.integral, self.previous = 0.0, error
        proportional, integral, derivative = self.gains
        output = self.bias + proportional * error + integral * (self.integral + error)
        output += derivative * (error - self.previous)
        self.previous = error
        if self.space.low[0] <= output <= self.space.high[0]:
            self.integral += error
        return np.clip([output], self.space.low, self.space.high)


def return_of(controller, rig: Rig, seed: int) -> float:
    observation, total = rig.reset(seed=seed)[0], 0.0
    for step in range(rig.horizon):
        observation, reward, *_ = rig.step(controller(step, observation))
        total += reward
    return total
