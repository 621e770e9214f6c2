"""Gymnasium's environments, alone and in vectors."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import Receipt
from gp_mdp_envs.envs.layers import layers
from gp_mdp_envs.seeding import PORTABLE_BITS
from psrl_agent.agents.adapters.base import Adapter, Outcome, VectorAdapter
from psrl_agent.agents.adapters.old_api import first_observation


class SingleEnv(Adapter):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env, count=1, spaces=(env.observation_space, env.action_space))

    def begin(self, copy: int, seed: int | None) -> Any:
        if seed is not None and not self.has("gp_mdp_task"):
            seed %= 2**PORTABLE_BITS
        return first_observation(self.env.reset(seed=seed))

    def step(self, actions: Array) -> list[Outcome]:
        observation, reward, terminated, truncated, info = self.env.step(actions[0])
        return [Outcome(self.flat(observation), reward, terminated, truncated, info)]

    def restart(self, cut: Array, *, everyone: bool) -> None:
        """`begin` always resets."""

    def layers(self) -> list[Any]:
        return list(layers(self.env))

    def attribute(self, name: str) -> list[Any]:
        return [getattr(layer, name) for layer in layers(self.env) if hasattr(layer, name)][:1]


class GymnasiumVector(VectorAdapter):
    def __init__(self, env: gym.vector.VectorEnv) -> None:
        super().__init__(env, count=env.num_envs, spaces=(env.single_observation_space, env.single_action_space))
        self._core = env.unwrapped
        self._has_copies = isinstance(self._core, SyncVectorEnv | AsyncVectorEnv)
        # Older releases share `metadata` between instances.
        stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(self._core, "autoreset_mode", stated))

    def step(self, actions: Array) -> list[Outcome]:
        resets_at_once = self._mode == AutoresetMode.SAME_STEP
        with self._copying(self._core.envs if resets_at_once and isinstance(self._core, SyncVectorEnv) else []):
            observations, rewards, terminated, truncated, batched = self.env.step(actions)
        self._observations = self.flat(observations)
        reached, done = list(np.array(self._observations)), np.logical_or(terminated, truncated)
        infos = batched if isinstance(batched, list) else [_info_of(batched, i) for i in range(self.count)]
        if self._mode == AutoresetMode.NEXT_STEP:
            self.resetting = done
        elif resets_at_once:
            for i in np.flatnonzero(done):
                reached[i], infos[i] = self.flat(infos[i]["final_obs"]), infos[i] | infos[i].get("final_info", {})
        elif done.any():
            self._observations = self.flat(self.env.reset(options={"reset_mask": done})[0])
        lost = [resets_at_once and done[i] and self._is_lost(reached[i], i) for i in range(self.count)]
        return list(map(Outcome, reached, rewards, terminated, truncated, infos, lost))

    def layers(self) -> list[Any]:
        copies = self._core.envs if isinstance(self._core, SyncVectorEnv) else []
        return [layer for env in (self.env, *copies) for layer in layers(env)]

    def attribute(self, name: str) -> list[Any]:
        core: Any = self._core
        if not self.has(name):  # a missing attribute would kill a subprocess
            return []
        return list(core.call(name)) if self._has_copies else [getattr(core, name)] * self.count

    def has(self, name: str) -> bool:
        core: Any = self._core
        return all(core.call("has_wrapper_attr", name)) if self._has_copies else hasattr(core, name)

    def receipts(self) -> list[Receipt]:
        found = super().receipts()
        if self._has_copies or not found:
            return found
        return [(found[0][0], *parts) for parts in zip(*found[0][1:], strict=True)]

    def _reset_all(self, seed: int | None) -> Any:
        return self.env.reset(seed=seed)[0]

    def _reset_some(self, copies: Array) -> bool:
        if self._has_copies:
            self._observations = self.flat(self.env.reset(options={"reset_mask": copies})[0])
        return self._has_copies


def _info_of(infos: Mapping[str, Any], copy: int) -> dict[str, Any]:
    """A vector has an array for each key, and under `_key` which copies gave it."""
    return {
        key: _info_of(value, copy) if isinstance(value, Mapping) else value[copy] if _is_array(value) else value
        for key, value in infos.items()
        if not (str(key).startswith("_") and key[1:] in infos) and (f"_{key}" not in infos or infos[f"_{key}"][copy])
    }


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0
