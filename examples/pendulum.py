"""Swing up Gymnasium's pendulum in three episodes, given its reward."""

import gymnasium as gym
from known_rewards import pendulum_reward
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from psrl_agent import GPPSRL


def main(episodes: int = 3, episode_steps: int = 200, evaluations: int = 20) -> None:
    env = Monitor(gym.make("Pendulum-v1", max_episode_steps=episode_steps))
    agent = GPPSRL(seed=0, reward=pendulum_reward).learn(env, episodes=episodes)
    mean, std = evaluate_policy(agent, env, n_eval_episodes=evaluations)
    print(f"return {mean:.0f} ± {std:.0f} after {agent.num_timesteps} steps")


if __name__ == "__main__":
    main()
