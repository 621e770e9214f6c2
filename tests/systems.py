"""Small environments that state no task."""

import gymnasium as gym
import numpy as np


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
