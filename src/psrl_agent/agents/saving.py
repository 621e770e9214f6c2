"""Saving and loading agents. A file holds the data, and loading conditions on them again in the same batches."""

import dataclasses
import os
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.prior import Prior
from psrl_agent.agents.agent import Agent
from psrl_agent.agents.archive import damaged, read_archive, write_archive
from psrl_agent.agents.plain_data import USERS_OWN, decode, decode_world, encode, encode_world
from psrl_agent.agents.transitions import Transitions, joined

AgentType = TypeVar("AgentType", bound=Agent)


def save(agent: Agent, path: str | os.PathLike[str]) -> None:
    if agent._early_data:
        raise RuntimeError("call setup(env) before save, so that the observed transitions have an environment")
    fit = getattr(agent._belief, "fit", None)
    settings = vars(agent.settings) | agent._own_settings
    if agent._world and isinstance(settings["prior"], Prior):  # a GPyTorch kernel becomes plain numbers
        settings["prior"] = settings["prior"].frozen(agent._world.state_dim + len(agent._world.action_box[0]))
    header = {
        "algorithm": _algorithm(type(agent)),
        "settings": {name: encode(value) for name, value in settings.items()},
        "world": agent._world and encode_world(agent._world),
        "entropy": str(agent._entropy),
        "episodes_started": agent._episodes_started,
        "timesteps": agent.num_timesteps,
        "history": agent.history,
        "fit": fit and dataclasses.asdict(fit),
    }
    arrays = joined(agent._batches)._asdict() if agent._batches else {}
    write_archive(Path(path), header, arrays | {"batch_sizes": np.array([b.size for b in agent._batches], np.int64)})


def load(cls: type[AgentType], path: str | os.PathLike[str], given: dict[str, Any]) -> AgentType:
    file = _existing(Path(path))
    header, arrays = read_archive(file)
    try:
        algorithm, saved = header["algorithm"], header["settings"]
        settings = {name: decode(value) for name, value in saved.items()}
        world = header["world"] and decode_world(header["world"])
        batches = _batches(arrays, world)
        progress = int(header["entropy"]), int(header["episodes_started"]), int(header["timesteps"])
        history, fit = list(header["history"]), header["fit"] and _fit(header["fit"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(file, error) from error
    if algorithm != _algorithm(cls):
        raise ValueError(f"{file} holds a {algorithm} agent; load it with {algorithm}.load")
    if missing := [f"{name}=" for name, value in saved.items() if value == USERS_OWN and name not in given]:
        raise ValueError(f"{file} holds no code, so pass the agent's {' and '.join(missing)} to load again")
    agent = cls(**settings | given)
    agent._entropy, agent._episodes_started, agent.num_timesteps = progress
    if "seed" in given and given["seed"] != settings["seed"]:
        agent._entropy = np.random.SeedSequence(given["seed"]).entropy
    agent.history, agent._batches = history, batches
    if world:
        world = world.with_horizon(agent.settings.horizon)
        belief: Any = agent._first_belief(world)
        if fit and (fit.dynamics or agent.settings.prior is not None):  # a prior that was dropped left nothing fitted
            belief.restore(fit, batches)
        agent._world, agent._belief = world, belief
    return agent


def _algorithm(cls: type) -> str:
    """A user's subclass is saved as the algorithm that it extends."""
    return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("psrl_agent."))


def _existing(path: Path) -> Path:
    """Stable-Baselines3 lets .zip be added or left off, and its users and callbacks count on that."""
    other = path.with_suffix("") if path.suffix == ".zip" else path.with_name(f"{path.name}.zip")
    return other if other.is_file() and not path.is_file() else path


def _batches(arrays: dict[str, Array], world: Any) -> list[Transitions]:
    sizes = arrays["batch_sizes"]
    if not len(sizes):
        return []
    data, count = Transitions(*(arrays[name] for name in Transitions._fields)), int(sizes.sum())
    states, actions = (count, world.state_dim), (count, len(world.action_box[0]))
    if [column.shape for column in data] != [states, actions, states, (count,), (count,)] or sizes.min() < 1:
        raise ValueError("its arrays have the wrong shapes")
    if not all(np.isfinite(column).all() for column in data[:3]):
        raise ValueError("its transitions are not finite")
    return [Transitions(*parts) for parts in zip(*(np.split(c, sizes.cumsum()[:-1]) for c in data), strict=True)]


def _fit(data: dict[str, Any]) -> Any:
    from psrl_agent.agents.learned_task import Fit  # BoTorch is slow to import
    from psrl_agent.model.fitting import Hyperparameters

    def one(values: dict[str, Any]) -> Hyperparameters:
        return dataclasses.replace(Hyperparameters(**values), lengthscale=tuple(values["lengthscale"]))

    return Fit(data["batches"], tuple(map(one, data["dynamics"])), data["reward"] and one(data["reward"]))
