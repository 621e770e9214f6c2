"""Rewards: the checked wrapper around any user's function, and the family that the registered ids use."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import all_pairs, in_chunks


@dataclass(frozen=True)
class Bump:
    """height · exp(−‖s − centre‖² / (2 · width²)), over the first len(centre) coordinates of the state."""

    centre: tuple[float, ...]
    width: float = 0.5
    height: float = 1.0


@dataclass(frozen=True)
class Bumps:
    """The largest of the positive bumps, plus all the negative ones."""

    bumps: tuple[Bump, ...]

    def __call__(self, states: Array, actions: Array) -> Array:
        gain = loss = np.zeros(states.shape[:-1])
        for bump in self.bumps:
            squared = sum((states[..., i] - c) ** 2 for i, c in enumerate(bump.centre))
            value = bump.height * np.exp(squared / (-2 * bump.width**2))
            gain, loss = (np.maximum(gain, value), loss) if bump.height > 0 else (gain, loss + value)
        return gain + loss

    def at_state(self, state: list[float]) -> float:
        """The same for one state. NumPy's overhead would be most of an environment's step."""
        gain = loss = 0.0
        for bump in self.bumps:
            distance = math.dist(state[: len(bump.centre)], bump.centre) / bump.width
            value = bump.height * math.exp(-0.5 * distance * distance)
            gain, loss = (max(gain, value), loss) if bump.height > 0 else (gain, loss + value)
        return gain + loss


class Reward:
    """A batched `function(states, actions)`, checked on every call.

    The function is always given two-dimensional float64 arrays with one row per pair.
    """

    def __init__(self, function: Callable[[Array, Array], Any], *, state_dim: int, action_dim: int) -> None:
        if not callable(function):
            raise ValueError(f"reward must be a function reward(states, actions), got {function!r}")
        self.ignores_actions = isinstance(function, Bumps)
        if isinstance(function, Bumps) and any(len(bump.centre) > state_dim for bump in function.bumps):
            raise ValueError(f"state_dim={state_dim} is too small for this id's reward; pass reward= too")
        self.function, self.state_dim, self.action_dim = function, state_dim, action_dim

    def __call__(self, states: Any, actions: Any) -> Array:
        """[..., state_dim], [..., action_dim] -> [...]."""
        x = checks.pairs(states, actions, state_dim=self.state_dim, action_dim=self.action_dim)
        return self.evaluate(torch.from_numpy(x.reshape(-1, x.shape[-1]))).numpy().reshape(x.shape[:-1])

    def at_point(self, x: Array) -> float:
        if isinstance(self.function, Bumps):
            return self.function.at_state(x.tolist())
        return float(self.evaluate(torch.from_numpy(x[None]))[0])

    def evaluate(self, x: Tensor) -> Tensor:
        """[n, state_dim + action_dim] -> [n]."""
        rows = x.cpu().numpy().astype(np.float64)
        states, actions = rows[:, : self.state_dim], rows[:, self.state_dim :]
        values = one_number_per_row("reward", self.function(states, actions), rows)
        return torch.from_numpy(values).to(x)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        """[S, ds], [A, da] -> [S, A], or [S, 1] where the action makes no difference."""
        actions = actions[:1] if self.ignores_actions else actions

        def compute(rows: Tensor) -> Tensor:
            return self.evaluate(all_pairs(rows, actions)).view(len(rows), len(actions))

        table = in_chunks(compute, states, width=len(actions))
        return table[:, :1].clone() if len(actions) > 1 and (table == table[:, :1]).all() else table


def one_number_per_row(name: str, result: Any, rows: Array) -> Array:
    """What a user's function returned for `rows`, as finite float64."""
    try:
        values = np.array(np.asarray(result), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must return numbers, got {result!r}") from error
    if values.shape != (len(rows),):
        raise ValueError(
            f"{name} must be batched and return one number per row: shape ({len(rows)},), got shape {values.shape}"
        )
    finite = np.isfinite(values)
    if not finite.all():
        raise ValueError(f"{name} returned NaN or infinity at {rows[finite.argmin()].tolist()}")
    return values
