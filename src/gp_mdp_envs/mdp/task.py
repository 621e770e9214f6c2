"""What a learner may know."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.bumps import BlockMean, Numbers
from gp_mdp_envs.mdp.rewards import Reward, Terminal

LARGEST_DIM = 64  # of states, and of actions
LONGEST_HORIZON = 100_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """All that is known about an environment before the first episode. It holds no way to the dynamics.

    What is not known is None. A bandit has no states, and its unknown function is its reward.

    Args:
        state_dim: ds, the number of state coordinates.
        horizon: The steps of an episode.
        action_low: The lowest action, [da].
        action_high: The highest action, [da].
        discrete: Whether actions are the whole numbers between those bounds. A policy's are then rounded.
        prior: Over the dynamics.
        noise_std: Of a step, in the states' units: one number, or one per coordinate.
        start_mean: Of the first state, likewise; by default 0.
        start_std: Of the first state, likewise; by default `noise_std`.
        reward: `reward(states, actions)`, from [n, ds] and [n, da] to [n].
        reward_prior: Over the reward, as a function of x with one output, before it is clipped to its bound.
        reward_bound: The largest magnitude of a reward.
        time_aware: Whether observations end with the share of the episode that is left.
        terminal: `terminal(states)`, from [n, ds] to n booleans. Such a state pays its reward once, and is the last.
        state_bounds: The lowest and highest states, each [ds], which states cannot pass.
        discount: Of each further step in a plan.
        outlasts_horizon: True of a real system, which still needs steering at the last step.
    """

    state_dim: int
    horizon: int
    action_low: Array
    action_high: Array
    discrete: bool = False
    prior: Prior | None = None
    noise_std: Any = None
    start_mean: Any = None
    start_std: Any = None
    reward: Any = None
    reward_prior: Prior | None = None
    reward_bound: float = np.inf
    time_aware: bool = False
    terminal: Any = None
    state_bounds: Box | None = None
    discount: float = 1.0
    outlasts_horizon: bool = False

    def __post_init__(self) -> None:
        checks.integer("state_dim", self.state_dim, least=0)
        checks.integer("horizon", self.horizon, most=LONGEST_HORIZON)
        size = np.size(self.action_low)
        low, high = (checks.vectors(name, getattr(self, name), size) for name in ("action_low", "action_high"))
        if (low > high).any():
            raise ValueError(f"action_low must not be above action_high, got {low} and {high}")
        if self.prior:
            self._require_fit(self.prior, size)
        kept: dict[str, object] = {"action_low": low, "action_high": high}
        for name in ("noise_std", "start_mean", "start_std"):
            if getattr(self, name) is not None:
                kept[name] = _per_coordinate(name, getattr(self, name), self.output_dim)
        if self.reward is not None and not isinstance(self.reward, Reward):
            kept["reward"] = Reward(self.reward, state_dim=self.state_dim, action_dim=size)
        if self.terminal is not None and not isinstance(self.terminal, Terminal):
            kept["terminal"] = Terminal(self.terminal)
        if self.state_bounds is not None:
            kept["state_bounds"] = tuple(np.full(self.state_dim, bound, dtype=float) for bound in self.state_bounds)
        vars(self).update(kept)

    def _require_fit(self, prior: Prior, actions: int) -> None:
        nuisance = prior.nuisance
        if nuisance and (max(nuisance) >= self.state_dim or len(nuisance) == self.state_dim):
            raise ValueError(f"nuisance must name some of the {self.state_dim} states, and not all; got {nuisance}")
        if actions % prior.blocks or (self.output_dim - len(nuisance)) % prior.blocks:
            states = self.state_dim - len(nuisance)
            raise ValueError(f"{states} states and {actions} actions do not split into blocks={prior.blocks}")

    @property
    def withholds_prior(self) -> bool:
        """Whether it is of one of our ids, which does not tell the prior and the noise."""
        return self.noise_std is None and not self.outlasts_horizon

    def with_any_noise(self) -> "Task":
        """With a noise of 0 where none is told, so that it has a `start`."""
        return self if self.noise_std is not None else replace(self, noise_std=0.0)

    @property
    def known_prior(self) -> Prior:
        if self.prior is None:
            raise ValueError("this task states no prior")
        return self.prior

    @functools.cached_property
    def of_block(self) -> "Task":
        """The task of one of the prior's blocks. It has a reward if this one's is a mean over them."""
        if (blocks := self.known_prior.blocks) == 1:
            return self
        reward = None if self.reward is None else self.reward.function
        size = self.action_dim // blocks
        return Task(
            state_dim=self.state_dim // blocks,
            horizon=self.horizon,
            action_low=self.action_low[:size],
            action_high=self.action_high[:size],
            prior=self.known_prior.of_block,
            noise_std=self.noise_std,
            **{
                name: value[: self.state_dim // blocks] if np.ndim(value) else value
                for name, value in (("start_mean", self.start_mean), ("start_std", self.start_std))
            },
            reward=reward.of_block if isinstance(reward, BlockMean) else None,
        )

    @property
    def action_dim(self) -> int:
        return len(self.action_low)

    @property
    def input_dim(self) -> int:
        return self.state_dim + self.action_dim

    @property
    def output_dim(self) -> int:
        """Of the unknown function: the next state, or a bandit's reward."""
        return self.state_dim or 1

    @property
    def observation_dim(self) -> int:
        """With the time left, or a bandit's constant."""
        return self.output_dim + self.time_aware

    @property
    def action_bound(self) -> float:
        return float(max(np.abs(self.action_low).max(), np.abs(self.action_high).max()))

    @property
    def is_bandit(self) -> bool:
        return self.state_dim == 0

    @property
    def start(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of the first state, before any bounds."""
        if (std := self.noise_std if self.start_std is None else self.start_std) is None:
            raise ValueError("simulating or planning needs a noise_std, and this task has none; it may be 0")
        mean = 0.0 if self.start_mean is None else self.start_mean
        return np.full(self.state_dim, mean), np.full(self.state_dim, std)

    def first_states(self, normals: Array) -> Array:
        mean, std = self.start
        return self.bounded(mean + normals * std)

    def bounded(self, states: Array) -> Array:
        return states if self.state_bounds is None else states.clip(*self.state_bounds)

    def states_of(self, observations: ArrayLike, name: str = "states") -> Array:
        """States, given states or observations."""
        size = self.observation_dim if np.shape(observations)[-1:] == (self.observation_dim,) else self.state_dim
        return checks.vectors(name, observations, size)[..., : self.state_dim]

    def inputs_of(self, states: ArrayLike, actions: ArrayLike) -> Array:
        """x = (state, action), [..., ds + da].

        Args:
            states: [..., ds].
            actions: [..., da]. They are broadcast against the states, and clipped as the environment clips them.
        """
        x = checks.pairs(self.states_of(states), actions, state_dim=self.state_dim, action_dim=self.action_dim)
        x[..., self.state_dim :] = x[..., self.state_dim :].clip(self.action_low, self.action_high)
        return x

    def arrive(self, means: Numbers, normals: Numbers | float) -> Numbers:
        """The states reached, given their means and standard normal numbers: all arrays, or all tensors."""
        if self.noise_std is None:
            raise ValueError("simulating or planning needs a noise_std, and this task has none; it may be 0")
        noise = normals * _like(means, self.noise_std)
        if self.state_bounds is None:
            return means + noise
        low, high = (_like(means, bound) for bound in self.state_bounds)
        return (means.clip(low, high) + noise).clip(low, high)


def _like(numbers: Numbers, value: Array | float) -> Numbers:
    if isinstance(numbers, Tensor):
        return numbers.new_tensor(value)
    return np.asarray(value)


def _per_coordinate(name: str, value: object, size: int) -> Array | float:
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    least = 0 if name.endswith("std") else -np.inf
    if array.shape not in ((), (size,)) or not (np.isfinite(array) & (array >= least)).all():
        kind = "finite number from 0 up" if least == 0 else "finite number"
        raise ValueError(f"{name} must be one {kind}, or one for each of the {size} states; got {value!r}")
    return array if array.ndim else float(array)
