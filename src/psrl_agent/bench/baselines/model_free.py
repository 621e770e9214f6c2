"""Baselines that plan on no model: random and constant play, and Stable-Baselines3's algorithms, tuned."""

import copy
import pkgutil
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from psrl_agent.bench.baselines.base import Baseline, is_one_of_our_ids
from psrl_agent.bench.specs.spelling import keywords_of


class RandomPlay(Baseline):
    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> "_Player":
        spare = copy.deepcopy(env.action_space)  # with its own generator, so that predicting leaves the run as it is
        return _Player(env, env.action_space.sample, spare.sample)


class ConstantPlay(Baseline):
    """`level` runs from −1, the lowest action, to 1, the highest."""

    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> "_Player":
        space, level = env.action_space, settings["level"]
        if not (isinstance(space, gym.spaces.Box) and space.is_bounded()):
            raise ValueError(f"it needs a bounded Box of actions, got {space}")
        if isinstance(level, bool) or not (isinstance(level, int | float) and abs(level) <= 1):
            raise ValueError(f"level must be a number from -1 to 1, got {level!r}")
        action = (space.low + (level + 1) / 2 * (space.high - space.low)).astype(space.dtype)
        return _Player(env, action.copy, action.copy)

    def setting_names(self) -> list[str]:
        return ["level"]

    def settings_for(self, env: gym.Env) -> dict[str, Any]:
        return {"level": 0.0}


@dataclass
class _Player:
    env: gym.Env
    to_play: Callable[[], Any]
    to_predict: Callable[[], Any]

    def predict(self, observation: Any, deterministic: bool = True) -> tuple[Any, None]:
        return self.to_predict(), None

    def learn(self, total_timesteps: int) -> None:
        self.env.reset()
        for _ in range(total_timesteps):
            if any(self.env.step(self.to_play())[2:4]):
                self.env.reset()


TUNED_HORIZON = 20


@dataclass(frozen=True)
class SB3Baseline(Baseline):
    algorithm: str
    """As module:class, since it is slow to import."""
    _: KW_ONLY
    tuned: dict[str, Any]
    """For our environments, and budgets of a few thousand steps."""
    general: dict[str, Any]
    """Elsewhere rewards have any scale and episodes any length, so the library's defaults stand but for these."""
    waits: tuple[str, ...] = ("learning_starts",)
    """The settings that count steps."""
    adam: dict[str, Any] = field(default_factory=dict)

    def settings_for(self, env: gym.Env) -> dict[str, Any]:
        if not is_one_of_our_ids(env):
            return dict(self.general)
        task = env.unwrapped.get_wrapper_attr("gp_mdp_task")
        # Keep the waits the same in episodes, and the discount's reach in proportion.
        waits = {name: max(4, round(self.tuned[name] * task.horizon / TUNED_HORIZON)) for name in self.waits}
        gamma = round(1 - (1 - self.tuned["gamma"]) * min(1, TUNED_HORIZON / task.horizon), 6)
        return self.tuned | waits | {"gamma": gamma}

    def setting_names(self) -> list[str]:
        names, passes_on = keywords_of(self._class())
        names += keywords_of(self._class().__base__)[0] if passes_on else []
        return [*(key for key in dict.fromkeys(names) if key not in ("env", "seed")), "net_arch", "log_std_init"]

    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> Any:
        """`net_arch` and `log_std_init` go to the policy, and `action_noise` may be a standard deviation."""
        from stable_baselines3.common.noise import ActionNoise, NormalActionNoise  # slow to import

        policy: dict[str, Any] = {key: settings.pop(key) for key in ("net_arch", "log_std_init") if key in settings}
        policy |= settings.pop("policy_kwargs", None) or {}
        if "optimizer_class" not in policy:  # the same Adam in fewer calls, which matter for networks this small
            policy = {"optimizer_kwargs": {"fused": True} | self.adam} | policy
        if isinstance(settings.get("train_freq"), list):  # as a pair comes back from a file
            settings["train_freq"] = tuple(settings["train_freq"])
        if not isinstance(settings.get("action_noise"), ActionNoise | None):
            zeros = np.zeros(env.action_space.shape or ())
            settings["action_noise"] = NormalActionNoise(zeros, zeros + settings["action_noise"])
        settings = {"policy": "MlpPolicy", "device": "cpu"} | settings
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)  # the library feeds its networks nothing else
        try:
            return self._class()(env=_adapted(env, settings["policy"]), seed=seed, policy_kwargs=policy, **settings)
        finally:
            torch.set_default_dtype(default)

    def _class(self) -> Any:
        try:
            return pkgutil.resolve_name(self.algorithm)
        except ImportError as error:
            name = self.algorithm.partition(":")[2]
            raise ImportError(f"{name} needs sb3-contrib: pip install 'gp-psrl[tqc]'") from error


def _adapted(env: gym.Env, policy: object) -> gym.Env:
    """The library counts discrete actions from 0 whatever their `start`, and its plain policy takes only arrays."""
    space = env.action_space
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete) and np.any(start := space.start):
        from_zero = copy.deepcopy(space)
        from_zero.start = 0 * start
        env = gym.wrappers.TransformAction(env, lambda action: action + start, from_zero)
    is_plain = isinstance(env.observation_space, gym.spaces.Box)
    return gym.wrappers.FlattenObservation(env) if policy == "MlpPolicy" and not is_plain else env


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
SAC_BONUS = SB3Baseline(
    "psrl_agent.bench.baselines.disagreement:DisagreementSAC",
    tuned=SAC.tuned | {"weight": 0.3},
    general=SAC.general | {"weight": 0.3, "ent_coef": 0.1},
)
TQC = SB3Baseline(
    "sb3_contrib:TQC",
    tuned=SAC.tuned | {"batch_size": 128, "net_arch": [64, 64]},
    general=SAC.general,
)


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


# Tuned on CartPole. The library's defaults are for Atari and millions of steps, and would hardly learn in a short run.
DQN_SETTINGS = {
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
DQN = SB3Baseline("stable_baselines3:DQN", tuned=DQN_SETTINGS | {"gamma": 0.9}, general=DQN_SETTINGS)
