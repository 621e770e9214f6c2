"""An environment as an agent knows it: spaces on one side, and a task and rows of states on the other."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
import torch

from gp_control.data.columns import by_label, spelling
from gp_control.data.dataset import Transitions
from gp_control.data.frames import Timing
from gp_control.data.rows import chained
from gp_control.plant import Names
from gp_control.signals import SampleTime
from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import Identity
from gp_mdp_envs.mdp.task import LARGEST_DIM, Task
from gp_mdp_envs.planners.extent import is_sized_by_prior
from psrl_agent.agents.adapters.flattening import NESTED, flattened, is_flattenable

MOST_CHOICES = 32
SUPPORTED = (
    "supported are Box observations, or a Dict or Tuple of Box and Discrete ones, and bounded floating-point Box "
    f"actions, of up to {LARGEST_DIM} numbers each; or a Discrete action with up to {MOST_CHOICES} values"
)
UNREACHABLE = 10  # prior standard deviations in a step
HUGE = 1e30  # a bound beyond it is a way of writing infinity


@dataclass
class Labels:
    """A Box names nothing. So the first labelled observation, or action, gives the order for all later ones."""

    known: dict[str, tuple[str, ...]] = field(default_factory=dict)
    timing: Timing = field(default_factory=Timing)
    """Of the last frame."""

    def remember(self, **by_role: Any) -> None:
        for role, value in by_role.items():
            if role not in self.known and (columns := by_label(value) or by_label(_first(value))):
                self.known[role] = tuple(columns)

    def in_order(self, role: str, value: Any, name: str) -> Any:
        """Labels that share nothing with the known ones, as `T1_next` beside `T1`, go by position."""
        if (columns := by_label(value)) is None:
            return [self.in_order(role, row, name) for row in value] if by_label(_first(value)) else value
        known, found = self.known.get(role, ()), {label.strip(): label for label in columns}
        spelled = {found[each]: label for label in known if (each := spelling(label, list(found), known))}
        columns = {spelled.get(label, label): part for label, part in columns.items()}
        order = known if known and set(known) <= set(columns) else tuple(columns)
        if any(label in known and known.index(label) != i for i, label in enumerate(order)):
            raise ValueError(f"{name} has the labels {list(columns)}, but the agent knows {list(known)}")
        parts = [np.nan if columns[label] is pd.NA else columns[label] for label in order]
        are_floats = all(getattr(part, "dtype", "") == "float64" for part in parts)  # a long log is not boxed
        return np.moveaxis(np.array(parts, dtype=float if are_floats else object), 0, -1)


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and value else None


class UsersLog(NamedTuple):
    """The arguments of `observe`, as they came."""

    states: Any
    actions: Any
    next_states: Any
    rewards: Any = None
    terminated: Any = None
    follows: Array | None = None
    """A frame's segments. Those of arrays are found from their readings."""


@dataclass(frozen=True)
class EnvInterface:
    observation_space: Any
    action_space: Any
    """A Box, or Discrete. The latter is one coordinate of x, which takes whole numbers."""
    horizon: int
    stated: Task | None = None
    """The task that the environment states. A time limit may make `horizon` shorter than its own."""
    identity: Identity | None = None
    labels: Labels = field(default_factory=Labels, compare=False)

    @functools.cached_property
    def task(self) -> Task:
        """The stated one, or as much of one as the spaces tell."""
        if self.stated:
            return self.stated if self.stated.horizon == self.horizon else replace(self.stated, horizon=self.horizon)
        (low, high), actions = _corners(self.observation_space), _corners(self.action_space)
        return Task(
            state_dim=len(low),
            horizon=self.horizon,
            action_low=actions[0],
            action_high=actions[1],
            discrete=isinstance(self.action_space, gym.spaces.Discrete),
            state_bounds=(low, high) if np.isfinite([low, high]).any() else None,
            outlasts_horizon=True,
        )

    @functools.cached_property
    def observation_shape(self) -> tuple[int, ...]:
        """After any flattening."""
        return tuple(_as_box(self.observation_space).shape)

    @property
    def names(self) -> Names:
        task, known = self.task, self.labels.known
        observations, actions = known.get("observation", ())[: task.state_dim], known.get("action", ())
        is_given = len(observations) == task.state_dim and not isinstance(self.observation_space, NESTED)
        return Names(
            observations if is_given else tuple(f"coordinate {i}" for i in range(task.state_dim)),
            actions if len(actions) == task.action_dim else tuple(f"action {i}" for i in range(task.action_dim)),
            is_given,
        )

    def preview(self, given: Any, exogenous: list[int]) -> Array:
        """As rows [steps, exogenous]. A frame is read by the coordinates' names, if they have any."""
        if not exogenous:
            raise ValueError("preview is of a Plant's setpoints and disturbances, and this agent has neither")
        wanted, columns = [self.names.observations[i] for i in exogenous], by_label(given) or {}
        if isinstance(given, pd.DataFrame) and given.index.dtype.kind in "mM" and self.labels.timing.period:
            times = (given.index - given.index.min()).total_seconds().to_numpy()
            SampleTime(self.labels.timing.period, is_duration=True).require_fit("preview", times)
        if columns and self.names.are_given:
            if lacking := [name for name in wanted if name not in columns]:
                raise ValueError(f"preview has the labels {list(columns)}, but lacks {lacking}")
            given = np.column_stack([columns[name] for name in wanted])
        if len(exogenous) == 1 and np.ndim(given := np.asarray(given, dtype=object)) == 1:
            given = given[:, None]
        rows = checks.vectors("preview", given, len(exogenous))
        if rows.ndim != 2 or not len(rows):
            raise ValueError(
                f"preview must have shape (steps, {len(exogenous)}), for {', '.join(wanted)}; got {rows.shape}"
            )
        return rows

    def in_order(self, observations: Any, name: str = "observation") -> Any:
        """With any parts or labelled numbers side by side, in the order of the state."""
        if isinstance(self.observation_space, NESTED):
            return flattened(self.observation_space, observations, name)
        return self.labels.in_order("observation", observations, name)

    def states(self, observations: Any, name: str = "observation", *, may_be_missing: bool = False) -> Array:
        """One observation or a batch, as rows [n, state_dim]. A real system's readings may be missing, as NaN."""
        observations = self.in_order(observations, name)
        if self.stated:
            states = self.stated.states_of(observations, name)
            return states.reshape(math.prod(states.shape[:-1]), self.stated.state_dim)
        return rows_of(name, observations, self.observation_shape, finite=not may_be_missing)

    def actions(self, actions: Any, *, clipped: bool = True) -> Array:
        """Our ids clip the actions that they are given."""
        rows = rows_of("actions", self.labels.in_order("action", actions, "actions"), self.action_space.shape)
        if self.task.discrete and (wrong := rows != rows.round().clip(*_corners(self.action_space))).any():
            row = wrong.argmax()
            raise ValueError(f"actions must be members of {self.action_space}, got {rows[row, 0]:g} in row {row}")
        return rows.clip(self.stated.action_low, self.stated.action_high) if self.stated and clipped else rows

    def playable(self, actions: Any, count: int) -> Array:
        """A policy's `count` actions as members of the action space."""
        space = self.action_space
        rows = rows_of("the policy's actions", actions, (math.prod(space.shape),))
        if self.task.discrete:
            return rows.round().clip(*_corners(space)).reshape(count).astype(space.dtype)
        return rows.reshape(count, *space.shape).astype(space.dtype).clip(space.low, space.high)

    def with_labels_of(self, log: UsersLog) -> "EnvInterface":
        """A copy, so that a log that is refused teaches no labels."""
        reader = replace(self, labels=Labels(dict(self.labels.known)))
        reader.labels.remember(observation=log.states, action=log.actions)
        return reader

    def transitions(self, log: UsersLog, *, may_be_missing: bool) -> Transitions:
        """A plant's readings `may_be_missing`, as NaN, and so may the rewards of those rows."""
        states, actions, next_states, rewards, terminated, follows = log
        reader = self.with_labels_of(log)
        rows = reader.actions(actions)
        if not self.task.is_bandit:
            before = reader.states(states, "states", may_be_missing=may_be_missing)
            after = reader.states(next_states, "next_states", may_be_missing=may_be_missing)
            batch = logged(before, rows, after, rewards, terminated)
            return batch if follows is None else batch._replace(follows=follows)
        if rewards is None and len(rows):
            raise ValueError("rewards must be given: they are all that a bandit learns from")
        return logged(rows[:, :0], rows, rows[:, :0], rewards, terminated)  # its states may be anything

    def doubt_of_units(self, states: Array, actions: Array | None = None) -> str | None:
        """A warning's text, if any row is well outside its space, or beyond all that a stated prior allows."""
        if self.stated and len(wrong := states[_impossible(states, self.stated)]):
            return (
                f"a state coordinate is {wrong[0]:g} here, which this task's prior rules out; are the units the same?"
            )
        for name, rows, space in (("state", states, self.observation_space), ("action", actions, self.action_space)):
            if rows is None or (self.stated and name == "state"):
                continue
            low, high = corners = _corners(space)
            size = np.where(np.isfinite(corners), np.abs(corners), 1).max(0)
            slack = 0.05 * np.where(np.isfinite(high - low) & (high > low), high - low, size)  # for a sensor's noise
            slack *= 50 if self.stated else 1  # such an environment clips actions, so policies need not
            for row, i in np.argwhere((rows < low - slack) | (rows > high + slack))[:1]:
                named = (self.names.observations if name == "state" else self.names.actions)[i]
                return (
                    f"{'state ' * named.startswith('coordinate ')}{named} is {rows[row, i]:g} here, but its space runs "
                    f"from {low[i]:g} to {high[i]:g}; are the units the same?"
                )
        return None

    def with_horizon(self, horizon: int | None, *, limit: int | None = None) -> "EnvInterface":
        """Given the agent's `horizon=`, and the environment's time limit."""
        if self.stated and horizon not in (None, self.stated.horizon, self.horizon, limit):
            shortest = min(self.horizon, limit or self.horizon)
            raise ValueError(f"horizon={horizon} contradicts the environment's horizon, {shortest}; leave it out")
        wanted = self.horizon if self.stated else horizon or self.horizon
        return replace(self, horizon=min(wanted, limit or wanted))

    def continued_in(self, other: "EnvInterface") -> "EnvInterface":
        """`other`, with what is known of this one's data. They would be wrong in another environment."""
        for (name, old), new in zip(self._facts().items(), other._facts().values(), strict=True):
            if old != new:
                raise _another_environment(name, old, new)
        self.require_same_mdp(other.identity)
        return replace(other, identity=other.identity or self.identity, labels=self.labels)

    def require_same_mdp(self, other: Identity | None) -> None:
        if self.identity and other and self.identity != other:
            if self.identity.mdp_seed != other.mdp_seed:
                raise _another_environment("mdp_seed", self.identity.mdp_seed, other.mdp_seed)
            raise _another_environment(
                "a digest of its dynamics and any untold reward", self.identity.dynamics, other.dynamics
            )

    def _facts(self) -> dict[str, object]:
        return {
            "the state dimension": self.task.state_dim,
            "the action space": self.action_space,
            "the prior": self.task.prior and self.task.prior.of_error,
            "the observation space": None if self.stated else self.observation_space,
            # Dicts are equal whatever their order.
            "the order of its parts": str(self.observation_space) * isinstance(self.observation_space, NESTED),
        }


def _another_environment(name: str, old: object, new: object) -> ValueError:
    return ValueError(
        f"this agent has learned another environment ({name} was {old} and is now {new}); make a new agent"
    )


def _impossible(states: Array, task: Task) -> Array:
    """Coordinates that no episode of a stated task reaches."""
    if task.is_bandit or not len(states) or not is_sized_by_prior(task):
        return np.zeros(states.shape, dtype=bool)
    prior = task.known_prior.of_block
    inputs = task.known_prior.block_inputs(state_dim=task.state_dim, input_dim=task.input_dim)
    x = np.full(inputs[:1].shape, max(np.abs(states).max(), task.action_bound))
    step = UNREACHABLE * math.sqrt(float(prior.variance(torch.from_numpy(x))[0]) + np.max(task.noise_std) ** 2)
    start = 0.0 if task.start_mean is None and task.start_std is None else np.abs(task.start).T @ [1, UNREACHABLE]
    return np.asarray(np.abs(states) > start + step * (task.horizon if prior.mean == "state" else 1))


def rows_of(name: str, value: Any, shape: tuple[int, ...], *, finite: bool = True) -> Array:
    size = math.prod(shape)
    if len(shape) != 1 and np.shape(value)[np.ndim(value) - len(shape) :] == shape:
        value = np.reshape(value, (-1, size))
    return checks.vectors(name, value, size, finite=finite).reshape(-1, size)


def logged(states: Array, actions: Array, next_states: Array, rewards: Any, terminated: Any) -> Transitions:
    """Rows of states and actions, and the optional columns, checked against each other."""
    count = len(actions)
    if states.shape != next_states.shape or len(states) != count:
        raise ValueError(
            "states, actions and next_states must have one row per transition, "
            f"got shapes {states.shape}, {actions.shape} and {next_states.shape}"
        )
    for row in np.flatnonzero(np.isinf(np.c_[states, next_states]).any(1))[:1]:
        raise ValueError(f"states and next_states must be finite, or NaN where missing; got infinity in row {row}")
    paid = np.full(count, np.nan)
    if rewards is not None:
        is_missing = np.isnan(np.c_[states, next_states]).any(1)
        paid = _column("rewards", rewards, count, finite=not is_missing.any())
        _column("rewards", np.where(is_missing & np.isnan(paid), 0, paid), count)
    ended = np.zeros(count) if terminated is None else _column("terminated", terminated, count)
    return Transitions(states, actions, next_states, paid, ended.astype(bool), chained(states, next_states))


def _column(name: str, values: Any, count: int, *, finite: bool = True) -> Array:
    if np.size(values) != count:
        raise ValueError(f"{name} must have shape ({count},), an entry per transition; got shape {np.shape(values)}")
    return checks.vectors(name, np.reshape(values, (count, 1)), 1, finite=finite)[:, 0]


def check_spaces(observation_space: Any, action_space: Any) -> None:
    for name, space in (("observation", observation_space), ("action", action_space)):
        is_nested = name == "observation" and isinstance(space, NESTED) and is_flattenable(space)
        fits = is_nested or isinstance(space, gym.spaces.Box)
        fits = fits and 0 < gym.spaces.flatdim(space) <= LARGEST_DIM + (name != "action")
        if fits and name == "action":
            fits = np.issubdtype(space.dtype, np.floating) and bool(np.isfinite(_corners(space)).all())
        if name == "action" and isinstance(space, gym.spaces.Discrete):
            fits = bool(space.n <= MOST_CHOICES)
        if not fits:
            raise ValueError(f"the {name} space {space} is not supported; {SUPPORTED}")


def _as_box(space: Any) -> Any:
    return gym.spaces.flatten_space(space) if isinstance(space, NESTED) else space


def _corners(space: Any) -> Array:
    space = _as_box(space)
    if isinstance(space, gym.spaces.Discrete):
        return np.array([[space.start], [space.start + space.n - 1]], dtype=float)
    corners = np.array([space.low.ravel(), space.high.ravel()], dtype=float)
    return np.where(np.abs(corners) < HUGE, corners, np.copysign(np.inf, corners))
