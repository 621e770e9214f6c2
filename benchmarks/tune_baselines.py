"""Search for the baselines' settings by successive halving, with mdp_seed 1000 and up.

The candidates are a starting point and random changes to it. Each round keeps those with the least cumulative regret,
and tries them on more MDPs. The same command resumes.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from psrl_agent.bench import AgentSpec, EnvSpec, benchmark

FIRST_SEED = 1000
CHANGES_PER_CANDIDATE = 3

# The first value of each setting is the starting point.
OFF_POLICY = {
    "gradient_steps": [4, 2, 8],
    "learning_rate": [3e-3, 1e-3, 6e-3],
    "tau": [0.05, 0.01, 0.15],
    "n_steps": [1, 2, 3],
    "learning_starts": [60, 20, 120],
    "batch_size": [128, 64, 256],
    "net_arch": [[64, 64], [128, 128]],
}
SPACES = {
    "sac": OFF_POLICY | {"gamma": [0.9, 0.8, 0.95], "ent_coef": [0.03, 0.008, 0.015, "auto_0.03"]},
    # Both start from what SAC's search found.
    "tqc": OFF_POLICY
    | {
        "learning_rate": [6e-3, 1e-3, 3e-3],
        "gamma": [0.9, 0.8, 0.95],
        "ent_coef": [0.03, 0.008, 0.015, "auto_0.03"],
        "top_quantiles_to_drop_per_net": [2, 0, 5],
    },
    "crossq": {key: values for key, values in OFF_POLICY.items() if key != "tau"}
    | {"gamma": [0.9, 0.7, 0.8], "ent_coef": [0.03, 0.008, 0.06, "auto_0.03"], "policy_delay": [3, 1]},
    "pets": {
        "on_change": [False, True],
        "width": [32, 16, 64],
        "layers": [2, 1, 3],
        "updates": [200, 70, 600],
        "learning_rate": [1e-2, 3e-3, 3e-2],
        "weight_decay": [0.1, 0.01, 0.5],
        "bootstrap": [True, False],
        "random_episodes": [1, 2, 3],
    },
    "td3": OFF_POLICY
    | {
        "gamma": [0.7, 0.5, 0.8, 0.9],
        "action_noise": [0.2, 0.1, 0.35],
        "policy_delay": [2, 1, 4],
        "target_policy_noise": [0.2, 0.1],
    },
    "ppo": {
        "learning_rate": [3e-3, 1e-3, 6e-3],
        "gamma": [0.9, 0.7, 0.8, 0.95],
        "gae_lambda": [0.9, 0.5, 0.7, 0.95],
        "n_steps": [60, 20, 40, 120],
        "n_epochs": [20, 10, 40],
        "clip_range": [0.4, 0.2, 0.6],
        "log_std_init": [-0.5, -1.0, 0.0],
        "max_grad_norm": [0.5, 5.0],
        "ent_coef": [0.0, 0.01],
        "net_arch": [[64, 64], [128, 128]],
    },
    "dqn": {
        "gradient_steps": [4, 1, 8],
        "learning_rate": [1e-3, 3e-4, 2.3e-3],
        "target_update_interval": [20, 5, 100],
        "gamma": [0.99, 0.95],
        "n_steps": [3, 1, 6],
        "learning_starts": [50, 150],
        "exploration_fraction": [0.02, 0.005, 0.05],
        "net_arch": [[64, 64], [128, 128]],
    },
    # From the winner on GPMDP-v0. Each action now earns a quarter of the reward, so entropy should pay less too.
    "sac-factored": {
        "ent_coef": [0.008, 0.002, 0.004, 0.02],
        "gamma": [0.8, 0.5, 0.65, 0.9],
        "learning_rate": [6e-3, 1e-3, 3e-3],
        "learning_starts": [60, 200],
        "tau": [0.05, 0.01],
        "n_steps": [1, 2],
    },
    # From the same winner. These are the settings that could make it wander further.
    "sac-deep": {
        "ent_coef": [0.03, 0.003, 0.3, "auto"],
        "use_sde": [False, True],
        "action_noise": [None, 0.5],
        "learning_starts": [84, 560],
    },
}
# The others have 50 episodes of GPMDP-v0.
TASKS = {"sac-factored": ("GPMDP-Factored-v0", 100), "sac-deep": ("GPMDP-Deep-v0", 40), "dqn": ("CartPole-v1", 15)}
ROUNDS = {  # (candidates, MDPs); the slower the algorithm, the fewer
    **{name: [(16, 2), (6, 5), (3, 10)] for name in ("sac", "tqc", "crossq", "td3", "dqn", "pets")},
    "ppo": [(32, 3), (10, 6), (4, 12)],
    "sac-factored": [(10, 1), (5, 2), (3, 4)],
    "sac-deep": [(6, 1), (3, 3)],
}


def candidates(space: dict, count: int) -> list[dict]:
    rng = np.random.default_rng(0)
    found = [{key: values[0] for key, values in space.items()}]
    while len(found) < count:
        keys = rng.choice(list(space), CHANGES_PER_CANDIDATE, replace=False)
        changed = found[0] | {str(key): space[key][rng.integers(1, len(space[key]))] for key in keys}
        found += [changed] * (changed not in found)
    return found


def search(name: str, options: argparse.Namespace) -> None:
    tried = candidates(SPACES[name], ROUNDS[name][0][0])
    if name == "ppo":
        tried = [settings | {"batch_size": settings["n_steps"]} for settings in tried]
    algorithm, (env_id, episodes) = name.partition("-")[0], TASKS.get(name, ("GPMDP-v0", 50))
    ranked = agents = [AgentSpec(algorithm, each, label=f"{name}-{number}") for number, each in enumerate(tried)]
    for count, seeds in ROUNDS[name]:
        env = EnvSpec(env_id, episodes=episodes, seeds=seeds, first_seed=FIRST_SEED)
        frame = benchmark(env, ranked[:count], out=options.out / name, workers=options.workers)
        frame["regret"] = frame["regret"].fillna(-frame["return"])  # where there is no oracle
        regret = frame.groupby("agent")["regret"].sum() / seeds
        ranked = sorted(ranked[:count], key=lambda agent: regret[agent.label])
        rows = [
            {"regret": round(regret[agent.label]), "changes": changes(agent.settings, agents[0].settings)}
            for agent in ranked
        ]
        print(f"\n{name}, {seeds} MDPs\n{pd.DataFrame(rows).to_string(index=False)}", flush=True)
    print(f"Best for {name}: {ranked[0].settings}", flush=True)


def changes(settings: dict, start: dict) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items() if value != start[key]) or "none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SPACES, default=list(SPACES))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results", "tuning"))
    options = parser.parse_args()
    for name in options.only:
        search(name, options)


if __name__ == "__main__":
    main()
