"""Your own agent beside ours. Run this file, or: psrl bench --agents psrl,examples.own_agent:HillClimber"""

import numpy as np

from psrl_agent.bench import benchmark


class HillClimber:
    """Perturbs a linear policy, and keeps the change if the episode pays more."""

    def __init__(self, env, seed, spread=0.5):
        self.env, self.rng, self.spread = env, np.random.default_rng(seed), spread

    def learn(self, total_timesteps):
        best, record = np.zeros((*self.env.action_space.shape, self.env.observation_space.shape[0] + 1)), -np.inf
        for _ in range(total_timesteps // self.env.task.horizon):
            weights = best + self.spread * self.rng.standard_normal(best.shape)
            observation, total, done = self.env.reset()[0], 0.0, False
            while not done:
                observation, reward, done, _, _ = self.env.step(np.tanh(weights @ np.append(observation, 1)))
                total += reward
            best, record = (weights, total) if total > record else (best, record)


def main(seeds=5, episodes=30):
    frame = benchmark("GPMDP-1D-v0", ["psrl", HillClimber], seeds=seeds, episodes=episodes)
    print((frame.groupby("agent")["regret"].sum() / seeds).to_string())


if __name__ == "__main__":
    main()
