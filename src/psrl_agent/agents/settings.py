"""An agent's keyword arguments, checked."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch

from gp_mdp_envs import checks
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.task import LONGEST_HORIZON
from psrl_agent.agents.plants.plant import Plant, as_plant, sides
from psrl_agent.models.choice import POSTERIORS
from psrl_agent.planning.choice import PLANNERS, checked_changes

FUNCTIONS = {"reward": "reward(states, actions)", "terminal": "terminal(states)", "model": "model(task)"}
COUNTS = {"seed": (0, 2**128), "horizon": (1, LONGEST_HORIZON), "redraw_every": (1, 2**63), "features": (1, 2**14)}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`Agent` describes each."""

    seed: int | None = None
    prior: Prior | Mapping[str, Any] | Literal["fit"] | None = None
    reward: Callable[..., Any] | None = None
    terminal: Callable[..., Any] | None = None
    model: Callable[..., Any] | None = None
    plant: Plant | None = None
    planner: Any = "auto"
    posterior: str = "auto"
    sampler: str = "auto"
    features: int | None = None
    horizon: int | None = None
    redraw_every: int | None = None
    screen_outliers: bool = True
    device: str = "cpu"
    tensorboard_log: str | None = None

    def __post_init__(self) -> None:
        for name, (least, most) in COUNTS.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checks.integer(name, getattr(self, name), least=least, most=most))
        for name, form in FUNCTIONS.items():
            if getattr(self, name) is not None:
                checks.function(getattr(self, name), form)
        if isinstance(self.planner, Mapping):
            object.__setattr__(self, "planner", checked_changes(self.planner))
        elif not callable(getattr(self.planner, "plan", None)):
            checks.one_of("planner (or an object with a plan method)", self.planner, PLANNERS)
        else:
            checks.function(self.planner.plan, "plan(mdp, rng)")
        object.__setattr__(self, "plant", as_plant(self.plant))
        if self.plant and (sides(self.plant) or self.plant.rate_limit) and self.planner != "auto":
            raise ValueError(f'only planner="auto" keeps to a plant\'s limits and rate_limit, got {self.planner!r}')
        checks.one_of("posterior", self.posterior, POSTERIORS)
        checks.one_of("sampler", self.sampler, ("auto", "botorch"))
        if self.sampler == "botorch" and self.posterior not in ("auto", "exact"):
            raise ValueError(f'sampler="botorch" draws from the exact posterior only; got posterior="{self.posterior}"')
        object.__setattr__(self, "screen_outliers", checks.flag("screen_outliers", self.screen_outliers))
        object.__setattr__(self, "device", _checked_device(self.device))
        if self.tensorboard_log is not None:
            object.__setattr__(self, "tensorboard_log", os.fspath(self.tensorboard_log))
        if isinstance(self.prior, Mapping):
            names = [field.name for field in dataclasses.fields(Prior)]
            for key in self.prior:
                checks.one_of("a key of prior", key, names)
            Prior(**self.prior)
            object.__setattr__(self, "prior", dict(self.prior))
        elif not isinstance(self.prior, Prior | None) and not self.fits_prior:
            raise ValueError(f'prior must be a Prior, a dict of changes to the task\'s, or "fit", got {self.prior!r}')

    @property
    def fits_prior(self) -> bool:
        return isinstance(self.prior, str) and self.prior == "fit"

    def prior_instead_of(self, base: Prior) -> Prior:
        if isinstance(self.prior, Prior):
            return dataclasses.replace(self.prior, noise_std=self.prior.noise_std or base.noise_std)
        changes = dict(self.prior) if isinstance(self.prior, Mapping) else {}
        if not isinstance(changes.get("kernel", ""), str):  # such a kernel carries its own scales
            changes = {"lengthscale": 1.0, "signal_std": 1.0} | changes
        return dataclasses.replace(base, **changes)


def _checked_device(device: Any) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        parsed = None
    if parsed is None or parsed.type not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N" or "auto", got {device!r}')
    if parsed.type == "cuda" and (parsed.index or 0) >= torch.cuda.device_count():
        raise ValueError(f'device is {device!r}, but torch finds {torch.cuda.device_count()} CUDA devices; use "cpu"')
    return str(parsed)
