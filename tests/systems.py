"""The simulated plants and environments of the tests, and logs of them."""

import functools

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy import signal

from gp_mdp_envs import MDP, Task


class Slider(gym.Env):
    """A knob moves by a quarter of the push, and pays for its distance from 0.8."""

    observation_space = gym.spaces.Box(-3.0, 3.0, (1,), np.float64)
    action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.uniform(-0.1, 0.1, 1), 0
        return self.position, {}

    def step(self, action):
        reward, self.steps = slider_reward(self.position[None], None).item(), self.steps + 1
        self.position = (self.position + 0.25 * action[:1]).clip(-3, 3)
        return self.position, reward, False, False, {"position": self.position[0], "inner": {"steps": self.steps}}


def slider_reward(states, actions):
    return -np.abs(states[:, 0] - 0.8)


def slider_log(count, seed=0):
    """One trajectory, as states, actions and next states."""
    rng, positions = np.random.default_rng(seed), [0.0]
    pushes = rng.uniform(-1, 1, count)
    for i in range(count):
        pushes[i] = np.clip(pushes[i] - 0.3 * positions[-1], -1, 1)
        positions.append(positions[-1] + 0.25 * pushes[i] + 0.003 * rng.standard_normal())
    return np.c_[positions[:-1]], np.c_[pushes], np.c_[positions[1:]]


ONE_STATE = "GPMDP-1D-v0"


def small(**arguments):
    return gym.make(ONE_STATE, **{"horizon": 6} | arguments)


def quiet(**arguments):
    """With little noise, and by the id that a subprocess needs."""
    return gym.make("gp_mdp_envs:GPMDP-1D-v0", horizon=5, noise_std=0.01, **arguments)


TRAP = {
    "id": ONE_STATE,
    "mean": "state",
    "signal_std": 0.5,
    "lengthscale": (0.5, 0.15),
    "noise_std": 0.05,
    "horizon": 16,
}
TRAP["reward"] = lambda s, a: np.maximum(0.05 * np.exp(-2 * s[:, 0] ** 2), np.exp(-8 * (s[:, 0] - 4) ** 2))


class Meddler(gym.Wrapper):
    """It is none of Gymnasium's kinds of wrapper, and leaves the spaces alone."""

    def __init__(self, env, what):
        super().__init__(env)
        self.what = what

    def step(self, action):
        if self.what == "own step":
            self.env.step(action)
        seen, reward, *rest, info = self.env.step(-action if self.what == "action" else action)
        ended = rest[0] or self.what == "episode ended"
        return seen + 0.01 * (self.what == "observation"), reward - (self.what == "reward"), ended, rest[1], info


class Uneven(Slider):
    """Episodes that start on the left are cut short, so that copies drift apart."""

    def step(self, action):
        self.short = self.position[0] < 0 if self.steps == 0 else self.short
        *rest, _, info = super().step(action)
        return *rest, self.short and self.steps == 2, info


class Buttons(Slider):
    """The buttons' numbers say nothing of their pushes, and do not start at zero."""

    action_space = gym.spaces.Discrete(5, start=-1)
    PUSHES = (0.3, -1.0, 1.0, -0.3, 0.0)

    def step(self, action):
        assert action in self.action_space
        return super().step(np.array([self.PUSHES[action + 1]]))


class Ledge(Slider):
    def __init__(self, bonus):
        self.bonus = bonus

    def step(self, action):
        position, reward, _, _, info = super().step(action)
        return position, reward + self.bonus, bool(position[0] < -0.3), False, info


class Frugal(Slider):
    """It keeps one array for all its observations, and ends after three steps."""

    def __init__(self, terminates):
        self.buffer, self.terminates = np.zeros(1), terminates

    def reset(self, *, seed=None, options=None):
        self.buffer[:] = super().reset(seed=seed)[0]
        return self.buffer, {}

    def step(self, action):
        self.buffer[:], reward, *_ = super().step(action)
        return self.buffer, reward + 2, self.steps == 3 and self.terminates, self.steps == 3, {}


class FourValues(Slider):
    def step(self, action):
        return *super().step(action)[:3], {}


class NoInfo(Slider):
    def reset(self, **arguments):
        return super().reset(**arguments)[0]


class NoSeed(Slider):
    def reset(self):
        return super().reset()


def slider_in_parts():
    space = gym.spaces.Dict(
        [("z", Slider.observation_space), ("a", gym.spaces.Tuple([gym.spaces.Box(-9, 9, (), float)]))]
    )
    return gym.wrappers.TransformObservation(Slider(), lambda seen: {"a": (np.array(2 * seen[0]),), "z": seen}, space)


def mirrored_slider_log():
    states, actions, reached = slider_log(30)
    return np.c_[states, -2 * states], actions, np.c_[reached, -2 * reached]


class Awkward(gym.Env):
    """Noise-free, with the same start every time, a constant coordinate, and a flag that lives on its bounds."""

    action_space = gym.spaces.Box(-1.0, 1.0, (1, 1))

    def __init__(self, bound=2.0, shape=(3,), fails_after=None):
        low, high = np.array([-bound, 5, 0]).reshape(shape), np.array([bound, 5, 1]).reshape(shape)
        self.observation_space, self.fails_after, self.steps = gym.spaces.Box(low, high, dtype=float), fails_after, 0

    def observation(self):
        return np.array([self.x, 5.0, 1.0]).reshape(self.observation_space.shape)

    def reset(self, *, seed=None, options=None):
        self.x = 0.0
        return self.observation(), {}

    def step(self, action):
        assert action in self.action_space
        reward, self.steps = -((self.x - 0.5) ** 2), self.steps + 1
        self.x = np.nan if self.steps == self.fails_after else 0.8 * self.x + 0.3 * action.item()
        return self.observation(), reward, False, False, {}


class Cliff(gym.Env):
    """Going right pays more and more, until the edge at 1 ends the episode with `prize`."""

    observation_space, action_space = gym.spaces.Box(-2.0, 2.0, (1,), float), gym.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, prize):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        self.x = np.array([0.5])
        return self.x, {}

    def step(self, action):
        reward, self.x = 1 + 0.3 * self.x.item(), (self.x + 0.3 * action).clip(-2, 2)
        return self.x, reward + self.prize * (self.x.item() > 1), self.x.item() > 1, False, {}


def walled():
    """A push of at most 0.5 a step, a wall at 1, and an ending below −0.6 that pays nothing more."""
    task = Task(
        state_dim=1,
        horizon=8,
        action_low=[-1],
        action_high=[1],
        noise_std=0.3,
        reward=lambda s, a: 1 + s[:, 0] - 0.2 * a[:, 0] ** 2,
        terminal=lambda s: s[:, 0] < -0.6,
        state_bounds=([-2], [1]),
        discount=0.9,
    )
    return MDP(task, lambda x: x[:, :1] + 0.5 * x[:, 1:] - 0.3)


def pendulum_rows(count, seed):
    """Starts at all speeds, so that some transitions hit the speed limit."""
    env, rng, rows = gym.make("Pendulum-v1").unwrapped, np.random.default_rng(seed), []
    env.reset(seed=seed)
    for angle, speed, torque in rng.uniform([-np.pi, -8, -2], [np.pi, 8, 2], (count, 3)):
        env.state = np.array([angle, speed])
        rows.append(([np.cos(angle), np.sin(angle), speed], [torque], *env.step([torque])[:2]))
    return [np.array(column) for column in zip(*rows, strict=True)]


TANK_SPACES = {"observation_space": gym.spaces.Box(-np.inf, np.inf, (1,)), "action_space": gym.spaces.Box(-1, 1, (1,))}


def run_tank(act, steps, level=0.0, seed=1):
    """The levels, and the flows between them."""
    rng, levels, flows = np.random.default_rng(seed), [level], []
    for step in range(steps):
        flows.append(float(np.ravel(act(step, np.array(levels[-1:])))[0]))
        levels.append(0.9 * levels[-1] + 0.25 * flows[-1] + 0.01 * rng.normal())
    return np.array(levels), np.array(flows)


LEVEL_NOISE = 0.01


def level_reward(states, actions):
    return -abs(states[:, 0] - states[:, 2])


def run_fed_tank(act, outside, level=0.0, gain=lambda step: 0.25, sensor=lambda step: 0.0, seed=1):
    """A tank that reads its level, an inflow and a set-point. `outside` has a set-point and an inflow for each step."""
    rng, seen, flows = np.random.default_rng(seed), [], []
    for step, (target, inflow) in enumerate(outside):
        seen.append([level + LEVEL_NOISE * rng.normal(), inflow, target])
        flows.append(np.ravel(act(step, np.add(seen[-1], [sensor(step), 0, 0])))[0])
        level = 0.9 * level + gain(step) * flows[-1] + 0.2 * inflow
    return np.array(seen), np.array(flows)


def steady(steps, target=0.5):
    return np.tile([target, 0.0], (steps, 1))


@functools.cache
def fed_tank_log():
    rng = np.random.default_rng(0)
    seen, flows = run_fed_tank(lambda *_: rng.uniform(-1, 1), rng.uniform(-1, 1, (12, 2)).repeat(10, 0), seed=2)
    return pd.DataFrame(np.c_[seen, flows], columns=["level", "inflow", "target", "flow"])


HEATER_SPACES = {"observation_space": gym.spaces.Box(0.0, 120.0, (1,)), "action_space": gym.spaces.Box(0.0, 1.0, (1,))}


def heater_log():
    """Scattered states, actions and next states of a heater."""
    states, actions = np.random.default_rng(0).uniform([20, 0], [40, 1], (15, 2)).T[..., None]
    return states, actions, states + 8 * actions**2 - 0.1 * (states - 20)


def heater_frame(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    heat = rng.uniform(0, 100, rows).round(1)
    warmth = 20 + signal.lfilter([0, 0.05], [1, -0.9], heat) + 0.02 * rng.normal(size=rows)
    return pd.DataFrame({"Time": 30.0 * np.arange(rows), "Q": heat, "T": warmth, "note": "ok"})


LINEAR_SYSTEMS = {  # the coefficients of a transfer function in the delay operator
    "first order": ([0, 0.3], [1, -0.8]),
    "dead time": ([0] * 7 + [0.3], [1, -0.8]),
    "unread velocity": ([0, 0.02, 0.02], [1, -1.8, 0.84]),
    "inverse response": ([0, -0.3, 0.4], [1, -1.5, 0.56]),
}


def linear_log(name, count, seed, noise=0.02):
    """The readings, the actions, and the outputs without noise."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, count // 4).repeat(4)
    true = signal.lfilter(*LINEAR_SYSTEMS[name], actions)
    return np.c_[true + noise * rng.normal(size=count)], np.c_[actions], np.c_[true]


def swing_rows(count, seed):
    """Scattered rows (two states, an action), and the noisy changes of the states."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (count, 3))
    y = np.c_[np.sin(2 * x[:, 0]) * x[:, 2], x[:, 1] - np.cos(x[:, 0])]
    return x + np.array([300, 0, 0]), 5 * y + 0.1 * rng.normal(size=y.shape)


def bouncing_rows(count, seed, has_stop):
    """Likewise, of a mass that hits an end stop at 1, or that meets a steep but smooth force there."""
    rng = np.random.default_rng(seed)
    x = rng.uniform([-1, -1, -1], [1, 1, 1], (count, 3))
    x[: count // 3, 0] = rng.uniform(0.8, 1, count // 3)
    reached = x[:, :2] + 0.3 * np.c_[x[:, 1], x[:, 2] + np.sin(3 * x[:, 0])]
    if has_stop:
        hits = reached[:, 0] > 1
        reached[hits] = np.c_[np.ones(count), -0.5 * x[:, 1]][hits]
    else:
        reached[:, 0] += 0.1 * np.exp(8 * (x[:, 0] - 1)) * x[:, 2]
    return x, reached - x[:, :2] + 1e-3 * rng.normal(size=(count, 2))
