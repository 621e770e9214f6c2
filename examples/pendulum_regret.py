"""True regret on a problem of your own: GP-PSRL and SAC learn to swing up a noisy pendulum."""

import gymnasium as gym
import numpy as np

from gp_mdp_envs import MDP, MDPEnv, Task
from psrl_agent.bench import AgentSpec, benchmark

STEP = 0.1  # seconds
# The best of five settings on seeds from 1000. With the library's defaults, SAC has not begun to learn by the end.
SAC = {"learning_rate": 6e-3, "gamma": 0.9, "tau": 0.05, "ent_coef": 0.03}
SAC |= {"net_arch": [64, 64], "batch_size": 128, "gradient_steps": 2}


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


def main(seeds: int = 3, episodes: int = 80) -> None:
    agents = ["psrl", AgentSpec("sac", SAC)]
    results = benchmark("SwingUp-v0", agents, seeds=seeds, episodes=episodes, out="results/swing_up")
    print(f"true regret over {episodes} episodes")
    for agent, total in (results.groupby("agent", sort=False)["regret"].sum() / seeds).items():
        print(agent, round(total, 1))


if __name__ == "__main__":
    main()
