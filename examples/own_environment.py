"""An environment of your own: keep a leaking tank at a set level. The agent learns the reward too."""

import gymnasium as gym
import numpy as np

from psrl_agent import GPPSRL


class Tank(gym.Env):
    """The state is the water's level, and the action the pump's rate. Overflowing ends the episode."""

    observation_space = gym.spaces.Box(0.0, 2.0, (1,))
    action_space = gym.spaces.Box(0.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(0.1, 0.5)
        return np.array([self.level], np.float32), {}

    def step(self, action):
        reward = 1 - (self.level - 1.2) ** 2
        flow = 0.3 * float(action[0]) - 0.15 * np.sqrt(self.level) + self.np_random.normal(0, 0.005)
        self.level = float(np.clip(self.level + flow, 0, 2))
        return np.array([self.level], np.float32), reward, self.level > 1.8, False, {}


def main(episodes: int = 6) -> None:
    agent = GPPSRL(seed=0, horizon=30).learn(Tank(), episodes=episodes)
    for record in agent.history:
        print(f"episode {record['episode']}: return {record['return']:.1f} of at most 30")


if __name__ == "__main__":
    main()
