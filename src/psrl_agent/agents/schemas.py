"""The header of a saved agent. The names in it are fixed, whatever those in the code become."""

import dataclasses
from typing import Any, NamedTuple

import gymnasium as gym
import msgspec
import numpy as np
from torch import Tensor

from gp_control.data.frames import Timing
from gp_control.storage import StoredFit, StoredService
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import Identity
from gp_mdp_envs.functions.kernel import Kernel
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.bumps import BlockMean, Bump, Bumps, ClippedWaves, Projected
from gp_mdp_envs.mdp.rewards import Reward
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.grid.planner import GridPlanner
from gp_mdp_envs.planners.mpc import SamplingPlanner
from gp_mdp_envs.planners.value.planner import ValuePlanner
from psrl_agent.agents.adapters.interface import EnvInterface, Labels
from psrl_agent.agents.plant import Plant

Json = Any
"""A user's setting, or a space, as plain values."""


class Schema(NamedTuple):
    kind: type
    fields: str


# The only classes that a file can name.
SCHEMAS = {
    "Plant": Schema(
        Plant, "angles setpoints disturbances history physics limits constraints risk controller rate_limit move_cost"
    ),
    "Prior": Schema(Prior, "kernel lengthscale signal_std mean noise_std blocks nuisance"),
    "Kernel": Schema(Kernel, "family lengthscale signal_std"),
    "Bump": Schema(Bump, "centre width height"),
    "Bumps": Schema(Bumps, "bumps"),
    "BlockMean": Schema(BlockMean, "of_block blocks"),
    "ClippedWaves": Schema(ClippedWaves, "frequencies phases amplitudes bound"),
    "Projected": Schema(Projected, "of_latent projection"),
    "GridPlanner": Schema(GridPlanner, "state_points action_points radius lookahead device"),
    "SamplingPlanner": Schema(SamplingPlanner, "lookahead population elites iterations particles colour device"),
    "ValuePlanner": Schema(ValuePlanner, "samples rounds waves device"),
}
NAMES = {schema.kind: name for name, schema in SCHEMAS.items()}
USERS_OWN = {"class": None}


class StoredTiming(msgspec.Struct):
    time: str | None = None
    step: float | None = None
    period: float | None = None


class StoredWorld(msgspec.Struct, kw_only=True):
    """The environment, as the agent knows it."""

    spaces: tuple[Json, Json]
    horizon: int
    task: dict[str, Json] | None
    own_mean: bool = False
    """Whether the task's prior had a function as its mean."""
    identity: Identity | None = None
    labels: dict[str, tuple[str, ...]] = {}
    timing: StoredTiming = msgspec.field(default_factory=StoredTiming)

    @classmethod
    def of(cls, interface: EnvInterface) -> "StoredWorld":
        task = interface.stated
        return cls(
            spaces=(_encode_space(interface.observation_space), _encode_space(interface.action_space)),
            horizon=interface.horizon,
            task=_encode_task(task) if task else None,
            own_mean=bool(task and task.prior and callable(task.prior.mean)),
            identity=interface.identity,
            labels=interface.labels.known,
            timing=StoredTiming(*interface.labels.timing),
        )

    def restored(self) -> EnvInterface:
        task = Task(**{name: decode(value) for name, value in self.task.items()}) if self.task else None
        if task and self.task and self.task["reward"] == USERS_OWN:
            task = dataclasses.replace(task, reward=_MissingReward(task))
        if task and self.own_mean:
            task = dataclasses.replace(task, prior=dataclasses.replace(task.known_prior, mean=_missing_mean))
        labels = Labels(self.labels, Timing(self.timing.time, self.timing.step, self.timing.period))
        observations, actions = map(_decode_space, self.spaces)
        return EnvInterface(observations, actions, self.horizon, task, self.identity, labels)


class StoredAgent(msgspec.Struct, kw_only=True):
    algorithm: str
    subclasses: list[str]
    settings: dict[str, Json]
    world: StoredWorld | None
    entropy: str
    episodes_started: int
    timesteps: int
    history: list[dict[str, Json]]
    outliers: tuple[int, ...] | None
    """None if the data have not been screened."""
    fits: dict[str, StoredFit]
    in_service: StoredService | None


def encode(value: object) -> Json:
    """Anything that is not data becomes USERS_OWN, and has to be passed to `load` again."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if name := NAMES.get(type(value)):
        fields = {field: vars(value)[field] for field in SCHEMAS[name].fields.split()}
    elif isinstance(value, dict):
        fields, name = value, "dict"
    else:
        return USERS_OWN
    encoded = {key: encode(item) for key, item in fields.items()}
    return USERS_OWN if USERS_OWN in encoded.values() else {"class": name, "fields": encoded}


def decode(value: Json) -> Any:
    if isinstance(value, list):
        return tuple(map(decode, value))
    if not isinstance(value, dict):
        return value
    if value == USERS_OWN:
        return None
    fields = {key: decode(item) for key, item in value["fields"].items()}
    return fields if value["class"] == "dict" else SCHEMAS[value["class"]].kind(**fields)


def _encode_task(task: Task) -> dict[str, Json]:
    fields = {
        "state_dim": task.state_dim,
        "horizon": task.horizon,
        "action_low": task.action_low,
        "action_high": task.action_high,
        "noise_std": task.noise_std,
        "reward_bound": task.reward_bound,
        "time_aware": task.time_aware,
        "start_mean": task.start_mean,
        "start_std": task.start_std,
        "state_bounds": task.state_bounds,
        "reward": task.reward.function if task.reward else None,
        "prior": task.prior.of_error if task.prior else None,
        "reward_prior": task.reward_prior,
    }
    return {name: encode(value) for name, value in fields.items()}


def _missing_mean(states: Array, actions: Array) -> Array:
    raise RuntimeError(
        "the saved agent's task had a function as its prior mean, and a file holds no code: call setup(env)"
    )


class _MissingReward(Reward):
    """It was code, and stays so in a later file."""

    def __init__(self, task: Task) -> None:
        self.state_dim, self.action_dim, self.ignores_actions = task.state_dim, task.action_dim, False
        self.function = self.__call__

    def evaluate(self, x: Tensor) -> Tensor:
        raise ValueError("the saved agent's task had its own reward: pass reward= to load, or call setup(env)")


def _encode_space(space: gym.Space) -> Json:
    if isinstance(space, gym.spaces.Dict):
        return {"dict": [[key, _encode_space(part)] for key, part in space.items()]}
    if isinstance(space, gym.spaces.Tuple):
        return {"tuple": [_encode_space(part) for part in space]}
    if isinstance(space, gym.spaces.Discrete):
        return {"n": int(space.n), "start": int(space.start), "dtype": np.dtype(space.dtype).name}
    assert isinstance(space, gym.spaces.Box)
    return {"low": space.low.tolist(), "high": space.high.tolist(), "dtype": np.dtype(space.dtype).name}


def _decode_space(data: Json) -> gym.Space:
    if "dict" in data:  # from pairs, as Gymnasium would sort the keys of a dict
        return gym.spaces.Dict([(key, _decode_space(part)) for key, part in data["dict"]])
    if "tuple" in data:
        return gym.spaces.Tuple(map(_decode_space, data["tuple"]))
    dtype = data["dtype"]
    if "n" in data:  # older releases of Gymnasium take no dtype
        return gym.spaces.Discrete(data["n"], start=data["start"], **{} if dtype == "int64" else {"dtype": dtype})
    return gym.spaces.Box(np.array(data["low"], dtype), np.array(data["high"], dtype), dtype=dtype)
