"""True regret on a problem of your own: GP-PSRL and SAC learn to swing up a noisy pendulum."""

import gymnasium as gym
import numpy as np

from gp_mdp_envs import MDP, MDPEnv, Task
from psrl_agent.bench import benchmark

STEP = 0.1  # seconds


def swing(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The angle is 0 at the top. The motor is too weak to lift the pendulum without a swing."""
    angle, speed = states.T
    speed = speed + STEP * (15 * np.sin(angle) + 3 * actions[:, 0])
    return np.stack([angle + STEP * speed, speed], 1)


def reward(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.cos(states[:, 0]) - 1 - 0.01 * states[:, 1] ** 2 - 0.001 * actions[:, 0] ** 2


task = Task(
    state_dim=2,
    horizon=40,
    action_low=[-2.0],
    action_high=[2.0],
    reward=reward,
    noise_std=[0.03, 0.1],
    start_mean=[np.pi, 0.0],
    start_std=0.1,
    state_bounds=([-1.5, -8.0], [2 * np.pi + 1.5, 8.0]),
)
gym.register("SwingUp-v0", MDPEnv, kwargs={"mdp": MDP(task, swing)})


def main(seeds: int = 3, episodes: int = 30) -> None:
    results = benchmark("SwingUp-v0", ["psrl", "sac"], seeds=seeds, episodes=episodes, out="results/swing_up")
    print(f"true regret over {episodes} episodes")
    for agent, total in (results.groupby("agent", sort=False)["regret"].sum() / seeds).items():
        print(agent, round(total, 1))


if __name__ == "__main__":
    main()
