"""An agent's keyword arguments, checked."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from msgspec import Meta

from gp_mdp_envs import checks
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.task import LONGEST_HORIZON
from psrl_agent.agents.fields import described, validate
from psrl_agent.agents.plant import Plant, as_plant
from psrl_agent.planning.choice import PLANNERS, checked_changes, may_be_mpc

FUNCTIONS = {"reward": "reward(states, actions)", "terminal": "terminal(states)", "model": "model(task)"}
Steps = Annotated[Annotated[int, Meta(ge=1)] | None, described("an integer of at least 1")]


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
    posterior: Annotated[
        Literal["auto", "exact", "sparse", "local"], described("one of 'auto', 'exact', 'sparse', 'local'")
    ] = "auto"
    sampler: Annotated[Literal["auto", "botorch"], described("one of 'auto', 'botorch'")] = "auto"
    features: Annotated[Annotated[int, Meta(ge=1, le=2**14)] | None, described("an integer from 1 to 16384")] = None
    horizon: Annotated[
        Annotated[int, Meta(ge=1, le=LONGEST_HORIZON)] | None, described(f"an integer from 1 to {LONGEST_HORIZON}")
    ] = None
    redraw_every: Steps = None
    update_every: Steps = None
    draws: Annotated[Annotated[int, Meta(ge=1, le=64)] | None, described("an integer from 1 to 64")] = None
    screen_outliers: Annotated[bool, described("True or False")] = True
    device: str = "cpu"
    tensorboard_log: Annotated[str | None, described("a folder's path")] = None

    def __post_init__(self) -> None:
        validate(self)
        if self.seed is not None:  # msgspec's bounds end at 64 bits
            object.__setattr__(self, "seed", checks.integer("seed", self.seed, least=0, most=2**128))
        for name, form in FUNCTIONS.items():
            if vars(self)[name] is not None:
                checks.function(vars(self)[name], form)
        if isinstance(self.planner, Mapping):
            object.__setattr__(self, "planner", checked_changes(self.planner))
        elif not callable(getattr(self.planner, "plan", None)):
            checks.one_of("planner (or an object with a plan method)", self.planner, ["auto", *PLANNERS])
        else:
            checks.function(self.planner.plan, "plan(mdp, rng)")
        object.__setattr__(self, "plant", as_plant(self.plant))
        if self.plant and self.plant.needs_mpc and not self.may_use_mpc:
            raise ValueError(
                f'only planner="auto" or "mpc" heeds a plant\'s limits, constraints, rate_limit and move_cost, '
                f"got {self.planner!r}"
            )
        if self.sampler == "botorch" and self.posterior not in ("auto", "exact"):
            raise ValueError(f'sampler="botorch" draws from the exact posterior only; got posterior="{self.posterior}"')
        object.__setattr__(self, "device", _checked_device(self.device))
        if isinstance(self.prior, Mapping):
            names = [field.name for field in dataclasses.fields(Prior)]
            for key in self.prior:
                checks.one_of("a key of prior", key, names)
            Prior(**self.prior)
            object.__setattr__(self, "prior", dict(self.prior))
        elif not isinstance(self.prior, Prior | None) and not self.fits_prior:
            raise ValueError(f'prior must be a Prior, a dict of changes to the task\'s, or "fit", got {self.prior!r}')

    @property
    def may_use_mpc(self) -> bool:
        return may_be_mpc(self.planner)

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


def _checked_device(device: str) -> str:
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
