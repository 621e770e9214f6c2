"""`OnlinePSRL` with its rule for when to explore and without, on scales that the rule was not chosen on."""

import argparse
from pathlib import Path

from psrl_agent.bench import AgentSpec, EnvSpec, benchmark

FIRST_SEED = 1000
TASKS = {  # the id, its arguments and the episodes
    "lengthscale 0.6": ("GPMDP-v0", {"action_dim": 1, "lengthscale": 0.6}, 20),
    "lengthscale 1.6": ("GPMDP-v0", {"action_dim": 1, "lengthscale": 1.6}, 20),
    "noise 0.03": ("GPMDP-1D-v0", {"noise_std": 0.03}, 20),
    "noise 0.3": ("GPMDP-v0", {"action_dim": 1, "noise_std": 0.3}, 20),
    "horizon 6": ("GPMDP-v0", {"action_dim": 1, "horizon": 6}, 40),
    "horizon 60": ("GPMDP-1D-v0", {"horizon": 60}, 10),
    "far, noise 0.2": ("GPMDP-Deep-v0", {"depth": 6, "noise_std": 0.2}, 20),
    "far, horizon 12": ("GPMDP-Deep-v0", {"depth": 6, "horizon": 12}, 30),
}
AGENTS = [
    "psrl-online",
    AgentSpec("psrl-online", {"time_sensitive": False}, label="always exploring"),
    "greedy-online",
    "random",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results", "time_sensitive"))
    options = parser.parse_args()
    envs = [
        EnvSpec(env_id, arguments, episodes=episodes, first_seed=FIRST_SEED, label=label)
        for label, (env_id, arguments, episodes) in TASKS.items()
    ]
    frame = benchmark(envs, AGENTS, seeds=options.seeds, out=options.out, workers=options.workers)
    regrets = frame.pivot_table("regret", "env", "agent", aggfunc="sum", sort=False)
    scores = 1 - regrets.div(regrets.pop("random"), axis=0)
    scores.loc["mean"] = scores.mean()
    print(scores.round(3).to_string())


if __name__ == "__main__":
    main()
