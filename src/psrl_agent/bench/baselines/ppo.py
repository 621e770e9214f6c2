"""Proximal policy optimisation."""

from psrl_agent.bench.baselines.sb3 import SB3Baseline

PPO = SB3Baseline(
    "stable_baselines3:PPO",
    tuned={
        "learning_rate": 3e-3,
        "gamma": 0.9,
        "gae_lambda": 0.7,
        "n_steps": 60,
        "batch_size": 60,
        "n_epochs": 20,
        "clip_range": 0.6,
        "log_std_init": -1.0,
        "net_arch": [64, 64],
    },
    general={"learning_rate": 1e-3, "n_steps": 256},
    waits=("n_steps", "batch_size"),
    adam={"eps": 1e-5},  # the library's
)
