"""Stable-Baselines3 agents, with settings for budgets of a few thousand steps.

benchmarks/tune_baselines.py found them, on MDPs that no report uses.
"""

import importlib
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs.task import Task
from psrl_agent.bench.spelling import keywords_of

_SAC = {
    "learning_rate": 6e-3,
    "gamma": 0.9,
    "tau": 0.05,
    "ent_coef": 0.03,
    "learning_starts": 60,
    "batch_size": 256,
    "gradient_steps": 4,
    "net_arch": [128, 128],
}
SETTINGS: dict[str, dict[str, Any]] = {
    "sac": _SAC,
    "tqc": _SAC,  # it is SAC with another critic, and has not had a search of its own
    "td3": {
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
    "ppo": {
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
}


# On other people's environments rewards have any scale and episodes any length, so the library's defaults stand,
# except where they would not learn at all in a few episodes.
GENERAL_SETTINGS: dict[str, dict[str, Any]] = {
    "sac": {"learning_rate": 1e-3},
    "tqc": {"learning_rate": 1e-3},
    "td3": {"learning_rate": 1e-3, "action_noise": 0.1},
    "ppo": {"learning_rate": 1e-3, "n_steps": 256},
}


def settings_for(name: str, env: gym.Env) -> dict[str, Any]:
    task = getattr(env.unwrapped, "task", None)
    if not isinstance(task, Task):
        return dict(GENERAL_SETTINGS[name])
    settings = dict(SETTINGS[name])
    # They were tuned at a horizon of 20. Keep the waits the same in episodes, and the discount's reach in proportion.
    wait = "n_steps" if name == "ppo" else "learning_starts"
    settings[wait] = max(4, round(settings[wait] * task.horizon / 20))
    if name == "ppo":
        settings["batch_size"] = settings["n_steps"]
    settings["gamma"] = round(1 - (1 - settings["gamma"]) * min(1, 20 / task.horizon), 6)
    return settings


def setting_names(name: str) -> list[str]:
    names = [key for key in keywords_of(_algorithm(name))[0] if key not in ("policy", "env", "seed")]
    return [*names, "net_arch", "log_std_init"]


def make_baseline(name: str, env: gym.Env, *, seed: int, **settings: Any) -> Any:
    """`net_arch` and `log_std_init` go to the policy, and `action_noise` is a standard deviation."""
    from stable_baselines3.common.noise import NormalActionNoise  # slow to import

    policy: dict[str, Any] = {key: settings.pop(key) for key in ("net_arch", "log_std_init") if key in settings}
    # The same Adam in fewer calls, which matter for networks this small. PPO's eps is the library's.
    policy["optimizer_kwargs"] = {"fused": True} | ({"eps": 1e-5} if name == "ppo" else {})
    policy |= settings.pop("policy_kwargs", {})
    if isinstance(settings.get("train_freq"), list):  # as a pair comes back from a file
        settings["train_freq"] = tuple(settings["train_freq"])
    if "action_noise" in settings:
        zeros = np.zeros(env.action_space.shape or ())
        settings["action_noise"] = NormalActionNoise(zeros, zeros + settings["action_noise"])
    return _algorithm(name)("MlpPolicy", env, seed=seed, policy_kwargs=policy, **{"device": "cpu"} | settings)


def _algorithm(name: str) -> Any:
    if name != "tqc":
        return getattr(importlib.import_module("stable_baselines3"), name.upper())
    try:
        return importlib.import_module("sb3_contrib").TQC
    except ImportError as error:
        raise ImportError("TQC needs sb3-contrib: pip install 'gp-psrl[tqc]'") from error
