"""A picture of each id, and its optimal, myopic and random returns."""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from PIL import Image

from gp_mdp_envs import solve
from gp_mdp_envs.envs.catalog import CATALOG
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.planners.extent import sized
from psrl_agent import GridPlanner, SamplingPlanner
from psrl_agent.planning.choice import planner_for_truth

PICTURES = Path(__file__).parents[1] / "docs" / "images"
MORE_MDPS = "GPMDP-v0", "GPMDP-Deep-v0", "GPMDP-Factored-v0", "GPBandit-v0"


class Uniform:
    def __init__(self, task, rng):
        self.task, self.rng = task, rng

    def act(self, step, states):
        return self.rng.uniform(self.task.action_low, self.task.action_high, (len(states), self.task.action_dim))


def myopic_and_random(env_id: str, mdp_seed: int) -> tuple[float, float]:
    """Myopic play knows f, and maximises only the next state's reward."""
    env, rng = gym.make(env_id, mdp_seed=mdp_seed).unwrapped, np.random.default_rng(mdp_seed)
    mdp, random = env.mdp, Uniform(env.task, rng)
    if env.task.is_bandit:
        return np.nan, env.mean_reward(random.act(0, range(1000))).mean()
    planner, episodes = (GridPlanner, 16) if env.task.state_dim <= 2 else (SamplingPlanner, 4)
    plays = (planner(lookahead=2).plan(sized(mdp), rng), episodes), (random, 64)
    return tuple(rollout.returns(mdp, p, rollout.start_states(mdp, count, rng), rng).mean() for p, count in plays)


def draw(env_id: str) -> None:
    env = gym.make(env_id, render_mode="rgb_array")
    mdp, (state, _) = env.unwrapped.mdp, env.reset(seed=0)
    policy = planner_for_truth("auto", mdp.task).plan(sized(mdp), np.random.default_rng(0))
    for step in range(mdp.task.horizon):
        state = env.step(policy.act(step, state[None])[0])[0]
    Image.fromarray(env.render()).quantize(128).save(PICTURES / f"{env_id}.png", optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CATALOG, default=list(CATALOG))
    options = parser.parse_args()
    torch.set_num_threads(1)
    PICTURES.mkdir(exist_ok=True)
    for env_id in options.only:
        draw(env_id)
        seeds = range(20 if env_id in MORE_MDPS else 10)
        myopic, random = np.mean([myopic_and_random(env_id, seed) for seed in seeds], 0)
        solutions = (solve(gym.make(env_id, mdp_seed=seed)) for seed in seeds)
        value, error = np.mean([(each.value, each.error) for each in solutions], 0)
        print(f"| {env_id} | {value:.1f} | {error:.2f} | {myopic:.1f} | {random:.1f} |")


if __name__ == "__main__":
    main()
