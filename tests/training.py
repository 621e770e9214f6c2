"""Agents that several test files need, and ways to play, hold and reload them."""

import functools
import io

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from systems import TANK_SPACES, fed_tank_log, level_reward, run_tank, slider_reward

from gp_control.data.frames import Layout, read_frame
from gp_control.model.kernel import Kernel
from psrl_agent import GPPSRL, Agent, Plant

HOLDERS = {
    "alone": lambda make: make(),
    "sync": lambda make: SyncVectorEnv([make] * 2),
    "async": lambda make: AsyncVectorEnv([make] * 2),
    "dummy": lambda make: DummyVecEnv([make] * 2),
    "subprocess": lambda make: SubprocVecEnv([make] * 2, start_method="fork"),
}


def reloaded(agent, cls=None, **settings):
    agent.save(file := io.BytesIO())
    return (cls or type(agent)).load(file, **settings)


@functools.cache
def _file_of(make_agent):
    make_agent().save(file := io.BytesIO())
    return file.getvalue()


def timid(step, seen):
    return [0.4 * seen[2]]


def fed_tank_plant(**fields):
    return Plant(**{"setpoints": [2], "disturbances": [1]} | fields)


def blank_fed_tank_agent(**fields):
    spaces = {"observation_space": gym.spaces.Box(-np.inf, np.inf, (3,)), "action_space": gym.spaces.Box(-1, 1, (1,))}
    return GPPSRL(seed=0, horizon=20, reward=level_reward, plant=fed_tank_plant(**fields)).setup(**spaces)


def observed_fed_tank_agent(**fields):
    return blank_fed_tank_agent(**fields).observe_frame(fed_tank_log(), ["level", "inflow", "target"], ["flow"])


def fed_tank_agent(**fields):
    """The same from a file, which saves the fit."""
    return GPPSRL.load(
        io.BytesIO(_file_of(observed_fed_tank_agent)), reward=level_reward, plant=fed_tank_plant(**fields)
    )


def serving(agent, ahead=None, statuses=None):
    episode = agent.start_episode(deterministic=True)

    def act(step, seen):
        action = episode.act(seen, preview=None if ahead is None else ahead[min(step + 1, len(ahead) - 1) :])
        if statuses is not None:
            statuses.append(episode.status)
        return action

    return act


HEATER_NAMES = {"observations": ["T"], "actions": ["Q"]}


def rows_of(frame, time="Time", step=None, **more):
    log = read_frame(frame, Layout(["T"], ["Q"], **more), time, step)
    return np.hstack(log[:3])


def heater_agent(**fields):
    agent = GPPSRL(seed=0, horizon=10, reward=lambda s, a: -abs(s[:, 0] - 40), plant=Plant(**fields))
    return agent.setup(observation_space=gym.spaces.Box(0, 90, (1,)), action_space=gym.spaces.Box(0, 100, (1,)))


def any_kernel(rng, inputs, outputs):
    return Kernel(*(rng.uniform(0.3, 2, shape) for shape in [inputs, inputs, (outputs, inputs), outputs, outputs]))


def agent_after(states, actions, reached, **plant):
    """One that has seen this log of a plant with no bounds."""
    spaces = {"observation_space": gym.spaces.Box(-np.inf, np.inf, states.shape[1:], float)}
    spaces["action_space"] = gym.spaces.Box(-3, 3, actions.shape[1:], float)
    return GPPSRL(seed=0, horizon=20, plant=Plant(**plant)).setup(**spaces).observe(states, actions, reached)


def posterior_of(x, changes):
    """The first columns of x are the state."""
    states, actions = np.split(x, [changes.shape[1]], axis=1)
    return agent_after(states, actions, states + changes).posterior


def slider_agent(horizon=8, algorithm=GPPSRL, **fields):
    return algorithm(seed=0, horizon=horizon, reward=slider_reward, plant=Plant(**fields))


def dial_agent(wraps, **fields):
    """An angle, and a set-point that jumps."""
    rng, angles = np.random.default_rng(0), [0.0]
    pushes = rng.uniform(0, 1, (80, 1))
    for push in pushes[:, 0]:
        angles.append(angles[-1] + 0.6 * push + 0.2 * np.sin(angles[-1]) + 0.2 + 0.003 * rng.normal())
    seen = np.c_[(np.array(angles) + np.pi) % (2 * np.pi) - np.pi if wraps else angles, rng.normal(size=9).repeat(9)]
    agent = GPPSRL(seed=0, horizon=80, reward=slider_reward, plant=Plant(**fields), screen_outliers=False)
    agent.setup(observation_space=gym.spaces.Box(-np.inf, np.inf, (2,)), action_space=gym.spaces.Box(0, 1, (1,)))
    return agent.observe(seen[:-1], pushes, seen[1:])


class Given(Agent):
    """Plays what `make(agent, posterior, rng)` returns."""

    def policy(self, posterior, rng, episode):
        return self.make(self, posterior, rng)


def playing(make, **settings):
    agent = Given(seed=0, **settings)
    agent.make = make
    return agent


def _observed_tank_agent():
    rng = np.random.default_rng(0)
    levels, flows = run_tank(lambda *_: rng.uniform(-1, 1), 100, seed=2)
    agent = GPPSRL(seed=0, horizon=6, reward=slider_reward, plant=Plant()).setup(**TANK_SPACES)
    return agent.observe(levels[:-1, None], flows[:, None], levels[1:, None])


def tank_agent(*, target=0.5, has_log=True, seed=0, horizon=6, **fields):
    """With a log, it comes from a file, which saves the fit and has the seed 0."""
    settings = {"horizon": horizon, "reward": lambda s, a: -abs(s[:, 0] - target), "plant": Plant(**fields)}
    if has_log:
        return GPPSRL.load(io.BytesIO(_file_of(_observed_tank_agent)), **settings)
    return GPPSRL(seed=seed, **settings).setup(**TANK_SPACES)


def acting(episode):
    return lambda step, seen: episode.act(seen)


def predicting(agent):
    def act(step, seen):
        action, act.state = agent.predict(seen, act.state if step else None, deterministic=True)
        return action

    act.state = None
    return act
