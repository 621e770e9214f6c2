"""GP-PSRL on one GP-drawn MDP: its true regret, and a picture of what it came to believe."""

import gymnasium as gym

from gp_mdp_envs import RecordRegret, solve
from psrl_agent import GPPSRL, plot_belief


def main(episodes: int = 50) -> None:
    env = RecordRegret(gym.make("GPMDP-v0"))
    agent = GPPSRL(seed=0).learn(env, episodes=episodes)
    print(f"best return {solve(env).value:.2f}; regret {env.regrets[0]:.2f} at first and {env.regrets[-1]:.2f} at last")
    plot_belief(agent, env).savefig("belief.png")


if __name__ == "__main__":
    main()
