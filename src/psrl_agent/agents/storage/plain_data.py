"""An agent's settings and environment as JSON values, and back."""

import dataclasses
from typing import Any

import gymnasium as gym
import msgspec
import numpy as np

from gp_mdp_envs.envs.base import Identity
from gp_mdp_envs.functions.kernels.kernel import Kernel
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.bumps import BlockMean, Bump, Bumps
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.grid.planner import GridPlanner
from gp_mdp_envs.planners.mpc import SamplingPlanner
from gp_mdp_envs.planners.value.planner import ValuePlanner
from psrl_agent.agents.adapters.interface import EnvInterface
from psrl_agent.agents.adapters.labels import Labels
from psrl_agent.agents.plant import Plant

# The only classes that a file can name.
CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (Plant, Prior, Kernel, Bump, Bumps, BlockMean, GridPlanner, SamplingPlanner, ValuePlanner)
}
USERS_OWN = {"class": None}


def encode(value: Any) -> Any:
    """Anything that is not data becomes USERS_OWN, and has to be passed to `load` again."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if type(value) in CLASSES.values():
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        name = type(value).__name__
    elif isinstance(value, dict):
        fields, name = value, "dict"
    else:
        return USERS_OWN
    encoded = {key: encode(item) for key, item in fields.items()}
    return USERS_OWN if USERS_OWN in encoded.values() else {"class": name, "fields": encoded}


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(decode, value))
    if not isinstance(value, dict):
        return value
    if value == USERS_OWN:
        return None
    return (CLASSES | {"dict": dict})[value["class"]](**{key: decode(item) for key, item in value["fields"].items()})


def encode_interface(interface: EnvInterface) -> dict[str, Any]:
    spaces = [_encode_space(space) for space in (interface.observation_space, interface.action_space)]
    data = {"spaces": spaces, "horizon": interface.horizon, "task": None}
    data |= {"identity": interface.identity, "labels": interface.labels.known, "timing": interface.labels.timing}
    if (task := interface.stated) is None:
        return data
    names = ("state_dim", "horizon", "action_low", "action_high", "noise_std", "reward_bound", "time_aware")
    fields = {name: getattr(task, name) for name in (*names, "start_mean", "start_std", "state_bounds")}
    fields |= {"reward": task.reward and task.reward.function, "prior": task.prior and task.prior.of_error}
    data |= {"own_mean": bool(task.prior and callable(task.prior.mean))}
    return data | {"task": {name: encode(value) for name, value in fields.items()}}


def decode_interface(data: dict[str, Any]) -> EnvInterface:
    observations, actions = map(_decode_space, data["spaces"])
    task = data["task"] and Task(**{name: decode(value) for name, value in data["task"].items()})
    if data.get("own_mean"):
        task = dataclasses.replace(task, prior=dataclasses.replace(task.known_prior, mean=_missing_mean))
    identity = msgspec.convert(data.get("identity"), Identity | None)
    labels = Labels(msgspec.convert(data.get("labels", {}), dict[str, tuple[str, ...]]))
    labels.timing = msgspec.convert(data.get("timing", {}), dict[str, str | float | None])
    return EnvInterface(observations, actions, data["horizon"], task, identity, labels)


def _missing_mean(states: Any, actions: Any) -> Any:
    raise RuntimeError(
        "the saved agent's task had a function as its prior mean, and a file holds no code: call setup(env)"
    )


def _encode_space(space: Any) -> dict[str, Any]:
    if isinstance(space, gym.spaces.Dict):
        return {"dict": [[key, _encode_space(part)] for key, part in space.items()]}
    if isinstance(space, gym.spaces.Tuple):
        return {"tuple": [_encode_space(part) for part in space]}
    if isinstance(space, gym.spaces.Discrete):
        return {"n": int(space.n), "start": int(space.start), "dtype": np.dtype(space.dtype).name}
    return {"low": space.low.tolist(), "high": space.high.tolist(), "dtype": np.dtype(space.dtype).name}


def _decode_space(data: dict[str, Any]) -> Any:
    if "dict" in data:  # from pairs, as Gymnasium would sort the keys of a dict
        return gym.spaces.Dict([(key, _decode_space(part)) for key, part in data["dict"]])
    if "tuple" in data:
        return gym.spaces.Tuple(map(_decode_space, data["tuple"]))
    dtype = data["dtype"]
    if "n" in data:  # older releases of Gymnasium take no dtype
        return gym.spaces.Discrete(data["n"], start=data["start"], **{} if dtype == "int64" else {"dtype": dtype})
    return gym.spaces.Box(np.array(data["low"], dtype), np.array(data["high"], dtype), dtype=dtype)
