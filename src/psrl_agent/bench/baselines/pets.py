"""PETS: an ensemble of networks in place of the GP, on our planners and with the same reward."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from psrl_agent.agents.agent import Agent
from psrl_agent.agents.algorithms import GPPSRL, GPGreedy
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
    update_every: int | None = None

    def make(self, env: gym.Env, *, seed: int, **settings: Any) -> Agent:
        model = EnsembleModel(seed=seed, **{key: settings.pop(key) for key in GENERAL if key in settings})
        settings.setdefault("update_every", self.update_every)
        return self.algorithm(seed=seed, model=model, **settings)

    def setting_names(self) -> list[str]:
        return [*GENERAL, *(name for name in keywords_of(Settings)[0] if name not in ("seed", "model"))]

    def settings_for(self, env: gym.Env) -> dict[str, Any]:
        settings = TUNED if is_one_of_our_ids(env) else GENERAL
        return {key: value for key, value in settings.items() if self.update_every or key != "online_updates"}


AVERAGED = Pets(GPGreedy)
THOMPSON = Pets(GPPSRL)
ONLINE = Pets(GPPSRL, update_every=1)
