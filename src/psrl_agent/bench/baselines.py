"""Stable-Baselines3 agents, with settings for budgets of a few thousand steps.

benchmarks/tune_baselines.py compares these settings with others, on MDPs that no report uses.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs.task import Task

SETTINGS: dict[str, dict[str, Any]] = {
    "sac": {
        "learning_rate": 3e-3,
        "gamma": 0.9,
        "tau": 0.05,
        "ent_coef": 0.03,
        "learning_starts": 60,
        "batch_size": 128,
        "gradient_steps": 4,
        "net_arch": [64, 64],
    },
    "td3": {
        "learning_rate": 3e-3,
        "gamma": 0.7,
        "tau": 0.05,
        "action_noise": 0.2,
        "learning_starts": 60,
        "batch_size": 128,
        "gradient_steps": 3,
        "net_arch": [64, 64],
    },
    "ppo": {
        "learning_rate": 3e-3,
        "gamma": 0.9,
        "gae_lambda": 0.9,
        "n_steps": 60,
        "batch_size": 60,
        "n_epochs": 20,
        "clip_range": 0.4,
        "log_std_init": -0.5,
        "net_arch": [64, 64],
    },
}


# On other people's environments rewards have any scale and episodes any length, so the library's defaults stand,
# except where they would not learn at all in a few episodes.
GENERAL_SETTINGS: dict[str, dict[str, Any]] = {
    "sac": {"learning_rate": 1e-3},
    "td3": {"learning_rate": 1e-3, "action_noise": 0.1},
    "ppo": {"learning_rate": 1e-3, "n_steps": 256},
}


def settings_for(name: str, env: gym.Env) -> dict[str, Any]:
    task = getattr(env.unwrapped, "task", None)
    if not isinstance(task, Task):
        return dict(GENERAL_SETTINGS[name])
    settings = dict(SETTINGS[name])
    # They were tuned at a horizon of 20. Keep the waits the same in episodes, and the discount's reach in proportion.
    for key in ("learning_starts", "n_steps"):
        if key in settings:
            settings[key] = max(4, round(settings[key] * task.horizon / 20))
    if "n_steps" in settings:
        settings["batch_size"] = settings["n_steps"]
    settings["gamma"] = round(1 - (1 - settings["gamma"]) * min(1, 20 / task.horizon), 6)
    return settings


def make_baseline(name: str, env: gym.Env, *, seed: int, **settings: Any) -> Any:
    """`net_arch` and `log_std_init` go to the policy, and `action_noise` is a standard deviation."""
    import stable_baselines3 as sb3  # slow to import
    from stable_baselines3.common.noise import NormalActionNoise

    policy: dict[str, Any] = {key: settings.pop(key) for key in ("net_arch", "log_std_init") if key in settings}
    # The same Adam in fewer calls, which matter for networks this small. PPO's eps is the library's.
    policy["optimizer_kwargs"] = {"fused": True} | ({"eps": 1e-5} if name == "ppo" else {})
    policy |= settings.pop("policy_kwargs", {})
    if "action_noise" in settings:
        zeros = np.zeros(env.action_space.shape or ())
        settings["action_noise"] = NormalActionNoise(zeros, zeros + settings["action_noise"])
    algorithm = getattr(sb3, name.upper())
    return algorithm("MlpPolicy", env, seed=seed, device="cpu", policy_kwargs=policy, **settings)
