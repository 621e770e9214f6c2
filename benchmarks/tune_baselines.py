"""Compare settings of the baselines by total return over 100 episodes of GPMDP-v0, on mdp_seed 1000 and up.

Finished runs are appended to a file and not repeated.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium as gym
import pandas as pd
import torch

from psrl_agent.bench.baselines import make_baseline

FIRST_SEED = 1000
OFF_POLICY = {"learning_rate": 3e-3, "tau": 0.05, "learning_starts": 60, "batch_size": 128, "net_arch": [64, 64]}
START = {
    "sac": OFF_POLICY | {"gamma": 0.9, "ent_coef": 0.03, "gradient_steps": 1},
    "td3": OFF_POLICY | {"gamma": 0.7, "action_noise": 0.2, "gradient_steps": 1},
    "ppo": {"learning_rate": 3e-3, "gamma": 0.9, "gae_lambda": 0.9, "n_steps": 60, "batch_size": 60}
    | {"n_epochs": 10, "log_std_init": -0.5, "net_arch": [64, 64]},
}
SHORT_ROLLOUTS = {"n_steps": 20, "batch_size": 20}
CHANGES = {
    "sac": [
        {},
        *({"ent_coef": value} for value in ("auto_0.1", 0.015, 0.06)),
        *({"gradient_steps": value} for value in (2, 4)),
        *({"gamma": 0.8}, {"ent_coef": "auto_0.1", "learning_rate": 1e-2}),
    ],
    "td3": [
        {},
        *({"gamma": 0.9}, {"learning_rate": 1e-3}, {"learning_starts": 200}),
        *({"action_noise": 0.1}, {"gradient_steps": 3}),
    ],
    "ppo": [
        {},
        *({"gamma": 0.7}, {"learning_rate": 1e-3}, {"n_steps": 120}, {"log_std_init": 0.0}, {"n_epochs": 20}),
        *(SHORT_ROLLOUTS, {"clip_range": 0.4}, SHORT_ROLLOUTS | {"clip_range": 0.4}),
        {"clip_range": 0.4, "n_epochs": 20},
    ],
}


def total_return(name: str, settings: str, mdp_seed: int) -> dict:
    torch.set_num_threads(1)
    env = gym.make("gp_mdp_envs:GPMDP-v0", mdp_seed=mdp_seed, time_aware=True)
    env = gym.wrappers.RecordEpisodeStatistics(env, buffer_length=1000)
    make_baseline(name, env, seed=mdp_seed, **json.loads(settings)).learn(2000)
    return {"agent": name, "settings": settings, "mdp_seed": mdp_seed, "return": sum(list(env.return_queue)[:100])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results/tuning.jsonl"))
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.touch()
    done = [json.loads(line) for line in options.out.read_text().splitlines()]
    known = {(row["agent"], row["settings"], row["mdp_seed"]): row["return"] for row in done}
    runs = {
        (name, json.dumps(START[name] | change, sort_keys=True), FIRST_SEED + i): str(change)
        for name, changes in CHANGES.items()
        for change in changes
        for i in range(options.seeds)
    }
    missing = [run for run in runs if run not in known]
    with ProcessPoolExecutor(options.workers) as pool, options.out.open("a") as file:
        for run, job in [(run, pool.submit(total_return, *run)) for run in missing]:
            print(json.dumps(job.result()), file=file, flush=True)
            known[run] = job.result()["return"]
    rows = [(run[0], change, known[run]) for run, change in runs.items()]
    table = pd.DataFrame(rows, columns=["agent", "change", "return"])
    print(table.groupby(["agent", "change"], sort=False)["return"].mean().round().to_string())


if __name__ == "__main__":
    main()
