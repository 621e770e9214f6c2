"""Keeping an environment's spec true, so that it makes again the MDP that the environment has now."""

import copy
import dataclasses
import gc
import sys
from collections.abc import Mapping
from traceback import walk_stack
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec


class KeepsSpec:
    """Its `spec` holds plain copies of the arguments, which JSON can store and later changes to them do not reach."""

    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec is None:
            self._spec = None
            return
        self._spec = _WatchedSpec(**_fields(spec))
        if str(spec.entry_point).startswith("gp_mdp_envs."):  # a user's own function may need its arrays
            self._spec.kwargs = {name: _plain(value) for name, value in spec.kwargs.items()}

    def _respecify(self, mdp_seed: int | list[int]) -> None:
        """A spec that was handed out earlier still names the earlier MDP."""
        if (spec := self._spec) is None:
            return
        if isinstance(self, gym.Env) and (not isinstance(spec, _WatchedSpec) or spec.has_copies):
            _clear_wrappers_specs(self)
        self.spec = dataclasses.replace(spec, kwargs=spec.kwargs | {"mdp_seed": mdp_seed})


class _WatchedSpec(EnvSpec):
    """It notes when a wrapper may have copied it, since looking for wrappers takes a tenth of a second."""

    has_copies = False

    def __deepcopy__(self, memo: dict[int, object]) -> EnvSpec:
        self.has_copies = True
        return EnvSpec(**copy.deepcopy(_fields(self), memo))


def _fields(spec: EnvSpec) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec) if field.init}


def refuse_change_under_minari() -> None:
    """Its collector stores the spec when it is made, and a wrapped environment can see it only among its callers."""
    if any(
        frame.f_globals.get("__name__", "").startswith("minari.data_collector")
        for frame, _ in walk_stack(sys._getframe())
    ):
        raise ValueError(
            "Minari's DataCollector has stored this environment's spec, so after a change of mdp_seed its data set "
            "would name another MDP. Choose the MDP first, and make a DataCollector for each"
        )


def _clear_wrappers_specs(env: gym.Env) -> None:
    """Gymnasium's wrappers keep the first spec that they are asked for, and only the collector knows who wraps whom."""
    for each in gc.get_objects():
        if issubclass(type(each), gym.Wrapper) and vars(each).get("_cached_spec") and each.unwrapped is env:
            each._cached_spec = None


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    if isinstance(value, range | set | frozenset):
        return list(value)
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_plain, value))
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return copy.deepcopy(value) if isinstance(value, torch.nn.Module) else value  # a kernel may be trained on
