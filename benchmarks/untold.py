"""What nuisance states cost on the same MDPs, scores on a drawn reward, and how often a hidden one is found.

The same command resumes.
"""

import argparse
from pathlib import Path

import pandas as pd

from psrl_agent.bench import EnvSpec, benchmark

REWARD, PRIOR, BOTH = {"tell": ["reward"]}, {"tell": ["prior"]}, {"tell": ["prior", "reward"]}
NOTHING, NUISANCE = {"tell": []}, {"nuisance": 6}
ONLINE = "psrl-online", "greedy-online"
TASKS = {  # the id, its arguments, the episodes, the MDPs and the agents
    "eight states": ("GPMDP-Factored-v0", REWARD, 10, 10, ["psrl-online"]),
    "eight states and nuisance": ("GPMDP-Factored-v0", REWARD | NUISANCE, 10, 10, ["psrl-online"]),
    "two states": ("GPMDP-v0", REWARD, 20, 10, ["psrl-online", "psrl"]),
    "two states and nuisance": ("GPMDP-v0", REWARD | NUISANCE, 20, 10, ["psrl-online"]),
    "hidden": ("GPMDP-Hidden-v0", PRIOR, 60, 20, [*ONLINE, "shaped"]),
    "hidden, nothing told": ("GPMDP-Hidden-v0", NOTHING, 60, 20, ["psrl-online"]),
    "hidden, all told": ("GPMDP-Hidden-v0", BOTH, 60, 5, ["psrl-online"]),
    "drawn reward": ("GPMDP-Reward-v0", PRIOR, 20, 10, [*ONLINE, "psrl"]),
}


def table_of(frame: pd.DataFrame) -> pd.DataFrame:
    """A score is 1 − regret / random play's."""
    runs = frame.groupby(["env", "agent", "mdp_seed"], sort=False)
    totals = runs["regret"].sum().unstack("agent")
    means = runs["regret"].sum().groupby(["env", "agent"], sort=False)
    at_random = totals["random"].groupby("env").mean()
    table = pd.DataFrame({"MDPs": means.size(), "regret": means.mean(), "its standard error": means.sem()})
    table["score"] = 1 - table["regret"].div(at_random, level="env")
    table["seconds an episode"] = frame.groupby(["env", "agent"])["seconds"].mean()
    if "success" in frame:
        firsts = frame[frame["success"].eq(True)].groupby(["env", "agent", "mdp_seed"])["episode"].min()
        table["succeed"] = firsts.groupby(["env", "agent"]).size()
        table["median first success"] = firsts.groupby(["env", "agent"]).median()
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results", "untold"))
    options = parser.parse_args()
    for label in options.tasks:
        env_id, arguments, episodes, seeds, agents = TASKS[label]
        env = EnvSpec(env_id, arguments, episodes=episodes, seeds=seeds, first_seed=options.first_seed, label=label)
        frame = benchmark(env, [*agents, "random"], out=options.out / label, workers=options.workers)
        print(table_of(frame).to_string(float_format="{:.3f}".format), flush=True)


if __name__ == "__main__":
    main()
