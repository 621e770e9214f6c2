"""Compare settings of the baselines by total return over 100 episodes of GPMDP-v0, on mdp_seed 1000 and up."""

import gymnasium as gym
import pandas as pd
from resumable import parser_for, results_of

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


def total_return(name: str, change: dict, mdp_seed: int) -> dict:
    env = gym.make("gp_mdp_envs:GPMDP-v0", mdp_seed=mdp_seed, time_aware=True)
    env = gym.wrappers.RecordEpisodeStatistics(env, buffer_length=1000)
    make_baseline(name, env, seed=mdp_seed, **START[name] | change).learn(2000)
    return {"agent": name, "change": str(change), "return": sum(list(env.return_queue)[:100])}


def main() -> None:
    options = parser_for(__doc__, "tuning.jsonl", seeds=5).parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    calls = [(name, change, seed) for name, changes in CHANGES.items() for change in changes for seed in seeds]
    table = pd.DataFrame(results_of(total_return, calls, options))
    print(table.groupby(["agent", "change"], sort=False)["return"].mean().round().to_string())


if __name__ == "__main__":
    main()
