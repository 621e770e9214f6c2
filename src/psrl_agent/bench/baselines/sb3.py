"""Stable-Baselines3's algorithms as baselines."""

import pkgutil
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from psrl_agent.bench.baselines.base import Baseline
from psrl_agent.bench.specs.spelling import keywords_of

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
    former: tuple[dict[str, Any], ...] = ()
    """What `tuned` was in earlier releases."""
    waits: tuple[str, ...] = ("learning_starts",)
    """The settings that count steps."""
    adam: dict[str, Any] = field(default_factory=dict)

    def settings_for(self, env: gym.Env) -> dict[str, Any]:
        if (task := getattr(env.unwrapped, "gp_mdp_task", None)) is None:
            return dict(self.general)
        # Keep the waits the same in episodes, and the discount's reach in proportion.
        waits = {name: max(4, round(self.tuned[name] * task.horizon / TUNED_HORIZON)) for name in self.waits}
        gamma = round(1 - (1 - self.tuned["gamma"]) * min(1, TUNED_HORIZON / task.horizon), 6)
        return self.tuned | waits | {"gamma": gamma}

    def former_settings_for(self, env: gym.Env) -> list[dict[str, Any]]:
        return [replace(self, tuned=each).settings_for(env) for each in self.former]

    def setting_names(self) -> list[str]:
        names = [key for key in keywords_of(self._class())[0] if key not in ("policy", "env", "seed")]
        return [*names, "net_arch", "log_std_init"]

    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> Any:
        """`net_arch` and `log_std_init` go to the policy, and `action_noise` is a standard deviation."""
        from stable_baselines3.common.noise import NormalActionNoise  # slow to import

        policy: dict[str, Any] = {key: settings.pop(key) for key in ("net_arch", "log_std_init") if key in settings}
        # The same Adam in fewer calls, which matter for networks this small.
        policy |= {"optimizer_kwargs": {"fused": True} | self.adam} | settings.pop("policy_kwargs", {})
        if isinstance(settings.get("train_freq"), list):  # as a pair comes back from a file
            settings["train_freq"] = tuple(settings["train_freq"])
        if "action_noise" in settings:
            zeros = np.zeros(env.action_space.shape or ())
            settings["action_noise"] = NormalActionNoise(zeros, zeros + settings["action_noise"])
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)  # the library feeds its networks nothing else
        try:
            return self._class()("MlpPolicy", env, seed=seed, policy_kwargs=policy, **{"device": "cpu"} | settings)
        finally:
            torch.set_default_dtype(default)

    def _class(self) -> Any:
        try:
            return pkgutil.resolve_name(self.algorithm)
        except ImportError as error:
            name = self.algorithm.partition(":")[2]
            raise ImportError(f"{name} needs sb3-contrib: pip install 'gp-psrl[tqc]'") from error
