"""PETS: an ensemble of networks in place of the GP, on our planners and with the same reward."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from psrl_agent.agents.agent import Agent
from psrl_agent.agents.algorithms import GPPSRL, GPGreedy, OnlinePSRL
from psrl_agent.agents.settings import Settings
from psrl_agent.bench.baselines.base import Baseline, is_one_of_our_ids
from psrl_agent.bench.specs.spelling import keywords_of
from psrl_agent.models.ensemble import EnsembleModel

GENERAL: dict[str, Any] = {each.name: each.default for each in dataclasses.fields(EnsembleModel) if each.name != "seed"}
TUNED: dict[str, Any] = GENERAL | {
    "width": 32,
    "updates": 200,
    "learning_rate": 1e-2,
    "weight_decay": 0.1,
    "bootstrap": False,
}


@dataclass(frozen=True)
class Pets(Baseline):
    algorithm: type[Agent]
    defaults: dict[str, Any] = field(default_factory=dict)
    """Of the algorithm's own settings."""

    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> Agent:
        model = EnsembleModel(seed=seed, **{key: settings.pop(key) for key in GENERAL if key in settings})
        return self.algorithm(seed=seed, model=model, **self.defaults | settings)

    def setting_names(self) -> list[str]:
        names = [*GENERAL, *keywords_of(self.algorithm)[0], *keywords_of(Settings)[0]]
        return [name for name in dict.fromkeys(names) if name not in ("seed", "model")]

    def settings_for(self, env: gym.Env) -> dict[str, Any]:
        settings = TUNED if is_one_of_our_ids(env) else GENERAL
        is_online = issubclass(self.algorithm, OnlinePSRL)
        return {key: value for key, value in settings.items() if is_online or key != "online_updates"}


AVERAGED = Pets(GPGreedy)
THOMPSON = Pets(GPPSRL)
ONLINE = Pets(OnlinePSRL, {"exploration": 1.0, "time_sensitive": False})
MEAN_ONLINE = Pets(OnlinePSRL, {"exploration": 0.0, "time_sensitive": False})  # an unknown reward is still drawn
