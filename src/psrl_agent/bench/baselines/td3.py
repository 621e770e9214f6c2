"""Twin delayed deterministic policy gradients."""

from psrl_agent.bench.baselines.sb3 import SB3Baseline

TD3 = SB3Baseline(
    "stable_baselines3:TD3",
    tuned={
        "learning_rate": 3e-3,
        "gamma": 0.7,
        "tau": 0.01,
        "n_steps": 3,
        "action_noise": 0.2,
        "learning_starts": 60,
        "batch_size": 256,
        "gradient_steps": 4,
        "net_arch": [64, 64],
    },
    general={"learning_rate": 1e-3, "action_noise": 0.1},
)
