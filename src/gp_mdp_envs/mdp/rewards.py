"""A task's reward and endings: users' NumPy functions, checked and made fit for planners."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import FromCallable, all_pairs, in_chunks
from gp_mdp_envs.mdp.bumps import Bumps, is_ours

NUDGE = 1e-6  # for slopes by central differences

RewardFunction = Callable[[Array, Array], ArrayLike]


class Reward:
    """A batched `function(states, actions)`, checked on every call.

    The function is always given two-dimensional float64 arrays with one row per pair.
    """

    function: RewardFunction | None = None
    """None in a subclass that has its own `evaluate`."""

    def __init__(self, function: RewardFunction, *, state_dim: int, action_dim: int) -> None:
        checks.function(function, "reward(states, actions)")
        self._is_ours = is_ours(function)
        self.ignores_actions = self._is_ours
        if isinstance(function, Bumps) and any(len(bump.centre) > state_dim for bump in function.bumps):
            raise ValueError(f"state_dim={state_dim} is too small for this id's reward; pass reward= too")
        self.function = function
        self.state_dim, self.action_dim = state_dim, action_dim

    def __call__(self, states: ArrayLike, actions: ArrayLike) -> Array:
        """[..., state_dim], [..., action_dim] -> [...]."""
        x = checks.pairs(states, actions, state_dim=self.state_dim, action_dim=self.action_dim)
        return self.evaluate(torch.from_numpy(x.reshape(-1, x.shape[-1]))).numpy().reshape(x.shape[:-1])

    def at_point(self, x: Array) -> float:
        if isinstance(self.function, Bumps):
            return self.function.at_state(x.tolist())
        return float(self.evaluate(torch.from_numpy(x[None]))[0])

    def evaluate(self, x: Tensor) -> Tensor:
        """[n, state_dim + action_dim] -> [n]. A user's NumPy function gets its gradients from differences."""
        if x.requires_grad and self._is_ours:
            of_tensors = cast(Callable[[Tensor, Tensor], Tensor], self.function)
            return of_tensors(x[:, : self.state_dim], x[:, self.state_dim :])
        rows = x.detach().cpu().numpy().astype(np.float64)
        if not x.requires_grad:
            return torch.from_numpy(self._of_rows(rows)).to(x)
        rises = [self._of_rows(rows + nudge) - self._of_rows(rows - nudge) for nudge in NUDGE * np.eye(x.shape[1])]
        return x.new_tensor(self._of_rows(rows)) + ((x - x.detach()) * x.new_tensor(np.array(rises).T)).sum(1) / (
            2 * NUDGE
        )

    def _of_rows(self, rows: Array) -> Array:
        assert self.function is not None
        return _per_row("reward", self.function, rows[:, : self.state_dim], rows[:, self.state_dim :])

    def is_repeatable(self, x: Tensor) -> bool:
        """Whether rows get the same rewards when asked again, in another order and other company."""
        first = self.evaluate(x)
        again = torch.cat([self.evaluate(part) for part in x.flip(0).split(len(x) // 3 + 1)]).flip(0)
        return bool((first - again).abs().max() <= 1e-5 * first.abs().max())

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        """[S, ds], [A, da] -> [S, A], or [S, 1] where the action makes no difference."""
        actions = actions[:1] if self.ignores_actions else actions

        def compute(rows: Tensor) -> Tensor:
            return self.evaluate(all_pairs(rows, actions)).view(len(rows), len(actions))

        table = in_chunks(compute, states, width=len(actions))
        return table[:, :1].clone() if len(actions) > 1 and (table == table[:, :1]).all() else table


class RewardedTask(Protocol):
    """What `WithBonus` reads of a `Task`, whose module imports this one."""

    @property
    def state_dim(self) -> int: ...
    @property
    def action_dim(self) -> int: ...
    @property
    def input_dim(self) -> int: ...
    @property
    def reward(self) -> Reward: ...


class WithBonus(Reward):
    """A task's reward plus `bonus(x)`, from a tensor [n, inputs] to [n]. Planners may treat the two apart."""

    def __init__(self, task: RewardedTask, bonus: Callable[[Tensor], ArrayLike]) -> None:
        checks.function(bonus, "bonus(x)")
        self.state_dim, self.action_dim, self.ignores_actions = task.state_dim, task.action_dim, False
        self.plain_task, self.plain, self._given = task, task.reward, bonus
        self._bonus = FromCallable(self._checked, input_dim=task.input_dim, output_dim=1)

    def evaluate(self, x: Tensor) -> Tensor:
        return self.plain.evaluate(x) + self.bonus(x)

    def bonus(self, x: Tensor) -> Tensor:
        return self._bonus.evaluate(x)[:, 0]

    def _checked(self, x: Tensor) -> Tensor:
        given = self._given(x)  # the user's, so it may be anything
        if getattr(given, "shape", None) != (len(x),):
            got = f"shape {tuple(given.shape)}" if hasattr(given, "shape") else repr(given)[:80]
            raise ValueError(f"bonus must map a tensor [n, {x.shape[1]}] to [n]; for n = {len(x)} it returned {got}")
        values = torch.as_tensor(given)
        if not values.sum().isfinite() and not (finite := values.isfinite()).all():
            raise ValueError(f"bonus returned NaN or infinity at {x[finite.int().argmin()].tolist()}")
        return values[:, None]


NOT_REPEATABLE = (
    "reward gives different values for the same state and action, so it draws random numbers, keeps a state or mixes "
    "its rows. A planner would take its luck for skill; give the mean reward"
)


@dataclass(frozen=True)
class Terminal:
    """A batched `function(states)` that gives booleans or chances, checked on every call."""

    function: Callable[[Array], ArrayLike]

    def __call__(self, states: Tensor) -> Tensor:
        rows = states.detach().cpu().numpy().astype(np.float64)
        return torch.from_numpy(_per_row("terminal", self.function, rows)).to(states).clamp_(0, 1)


def _per_row(name: str, function: Callable[..., ArrayLike], *arrays: Array) -> Array:
    """One finite float64 for each row."""
    result, rows = checks.batched_call(name, function, *arrays), arrays[0]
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
        raise ValueError(f"{name} returned NaN or infinity at {np.hstack(arrays)[finite.argmin()].tolist()}")
    return values
