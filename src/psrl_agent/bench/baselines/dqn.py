"""Deep Q-learning, for discrete actions."""

from psrl_agent.bench.baselines.sb3 import SB3Baseline

# Tuned on CartPole. The library's defaults are for Atari and millions of steps, and would hardly learn in a short run.
SETTINGS = {
    "learning_rate": 1e-3,
    "batch_size": 64,
    "learning_starts": 50,
    "train_freq": 1,
    "gradient_steps": 8,
    "n_steps": 3,
    "target_update_interval": 100,
    "exploration_fraction": 0.02,
    "exploration_final_eps": 0.04,
    "net_arch": [128, 128],
}
DQN = SB3Baseline("stable_baselines3:DQN", tuned=SETTINGS | {"gamma": 0.9}, general=SETTINGS)
