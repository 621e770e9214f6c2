"""Is the oracle's stated error honest? Its value beside a finer solve and its own policy's Monte Carlo return."""

import argparse
import time

import gymnasium as gym
import numpy as np
import pandas as pd
import torch

from gp_mdp_envs import solve
from gp_mdp_envs.mdp import rollout

NAMES = ("", "-1D", "-Matern12", "-Matern32", "-Matern52", "-Linear", "-Navigate", "-Explore")


def measure(env_id: str, mdp_seed: int, *, finer: float, episodes: int, kernel: str | None) -> dict:
    env = gym.make(env_id, mdp_seed=mdp_seed, **({"kernel": kernel} if kernel else {}))
    start = time.process_time()
    solution = solve(env)
    row = {"env": env_id, "seconds": time.process_time() - start, "value": solution.value, "error": solution.error}
    row["from finer"] = abs(solve(env, resolution=finer).value - solution.value)
    row["from finer / error"] = row["from finer"] / solution.error
    row["from finer, %"] = 100 * row["from finer"] / solution.value
    if episodes:
        mdp, rng = env.unwrapped.mdp, np.random.default_rng(0)
        returns = rollout.returns(mdp, solution, rollout.start_states(mdp, episodes, rng), rng)
        row["from own return, %"] = 100 * abs(returns.mean() / solution.value - 1)
        row["its standard error, %"] = 100 * returns.std() / np.sqrt(episodes) / solution.value
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=[f"GPMDP{name}-v0" for name in NAMES])
    parser.add_argument("--kernel", help="instead of the id's own")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--finer", type=float, default=1.5, help="points per axis, as a multiple")
    parser.add_argument("--episodes", type=int, default=2000, help="Monte Carlo episodes, on GPMDP-v0 only")
    options = parser.parse_args()
    torch.set_num_threads(1)
    episodes = 0 if options.kernel else options.episodes
    rows = [
        measure(env_id, seed, finer=options.finer, kernel=options.kernel, episodes=episodes * (env_id == "GPMDP-v0"))
        for env_id in options.envs
        for seed in range(options.first_seed, options.first_seed + options.seeds)
    ]
    by_env = pd.DataFrame(rows).groupby("env", sort=False)
    print("Means", by_env.mean().round(3).to_string(), "Largest", by_env.max().round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
