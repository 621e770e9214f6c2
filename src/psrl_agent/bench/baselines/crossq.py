"""CrossQ: SAC with batch normalisation in place of target networks."""

from psrl_agent.bench.baselines.sb3 import SB3Baseline

CROSSQ = SB3Baseline(
    "sb3_contrib:CrossQ",
    tuned={
        "learning_rate": 3e-3,
        "gamma": 0.9,
        "ent_coef": 0.008,
        "learning_starts": 20,
        "batch_size": 256,
        "gradient_steps": 4,
        "net_arch": [64, 64],
    },
    general={},
    adam={"betas": (0.5, 0.999)},  # the library's
)
