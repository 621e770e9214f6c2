"""Soft actor-critic, and its variant with quantile critics."""

from psrl_agent.bench.baselines.sb3 import SB3Baseline

SAC = SB3Baseline(
    "stable_baselines3:SAC",
    tuned={
        "learning_rate": 6e-3,
        "gamma": 0.9,
        "tau": 0.05,
        "ent_coef": 0.03,
        "learning_starts": 60,
        "batch_size": 256,
        "gradient_steps": 4,
        "net_arch": [128, 128],
    },
    general={"learning_rate": 1e-3},
)
TQC = SB3Baseline(
    "sb3_contrib:TQC",
    tuned=SAC.tuned | {"batch_size": 128, "net_arch": [64, 64]},
    general=SAC.general,
)
