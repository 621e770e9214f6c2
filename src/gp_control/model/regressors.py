"""What a NARX model is shown of a plant, and what it is asked for."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array, BatchFunction, Box
from gp_control.data.log import Log
from gp_control.model import bounds, compiled
from gp_control.model.compiled import CHANGE, COSINE, PLAIN, SINE, TURNED
from gp_control.plant import PlantSpec, physics_values

SLACK = 0.3  # radians by which noise may take a wrapped angle out of its range


class Lags(NamedTuple):
    """The state is (oₜ, oₜ₋₁, …, oₜ₋ₙ, aₜ₋₁, …, aₜ₋ₘ), with n `observations` and m `actions`. x is (state, aₜ)."""

    observation_dim: int
    action_dim: int
    observations: int = 0
    actions: int = 0

    @property
    def length(self) -> int:
        return max(self.observations, self.actions)

    @property
    def observed(self) -> int:
        """How many of the state's coordinates are observations."""
        return self.observation_dim * (self.observations + 1)

    @property
    def state_dim(self) -> int:
        return self.observed + self.action_dim * self.actions

    @property
    def present(self) -> Array:
        """The columns of x that hold oₜ and aₜ."""
        return np.r_[: self.observation_dim, self.state_dim : self.state_dim + self.action_dim]

    @property
    def sources(self) -> Array:
        """The column of x that each coordinate of the next state is copied from, if nothing is observed to change."""
        actions = np.r_[self.state_dim : self.state_dim + self.action_dim, self.observed : self.state_dim]
        older = np.r_[: self.observed - self.observation_dim, actions[: self.action_dim * self.actions]]
        return np.r_[: self.observation_dim, older].astype(np.int64)

    def at_rest(self, observation: Array, action: Array) -> Array:
        """The state after both have held for long."""
        return np.concatenate([observation] * (self.observations + 1) + [action] * self.actions, -1)

    def state(self, observations: Array, actions: Array) -> Array:
        """From those so far, the newest first. Before the oldest, the plant is taken to have been at rest."""
        parts = ((observations, self.observations + 1), (actions, self.actions))
        return np.concatenate([rows.take(np.arange(count), 0, mode="clip").ravel() for rows, count in parts])

    def windows(self, log: Log) -> tuple[Array, Array]:
        """The rows that enough others lead up to, and their x."""
        rows = np.flatnonzero(log.positions >= self.length)
        return rows, self.at(log, rows)

    def at(self, log: Log, rows: Array) -> Array:
        """x at rows [...] that have a whole history."""
        observations, actions = np.split(log.inputs, [self.observation_dim], axis=1)
        parts = [observations[rows - n] for n in range(self.observations + 1)]
        return np.concatenate([*parts, *(actions[rows - n] for n in [*range(1, self.actions + 1), 0])], -1)

    def next_states(self, x: Array, observations: Array) -> Array:
        return np.concatenate([observations, x[:, self.sources[self.observation_dim :]]], 1)


@dataclass(frozen=True, eq=False)
class Regressors:
    """The inputs are the observation, without set-points and with angles as sine and cosine; its earlier changes; and
    the actions. The outputs are how far each modelled coordinate ends from what `physics` expects, or else from where
    it is now. With `is_reward`, the one output is the reward.
    """

    lags: Lags
    angles: tuple[int, ...] = ()
    setpoints: tuple[int, ...] = ()
    physics: BatchFunction | None = None
    disturbances: tuple[int, ...] = ()
    is_reward: bool = False
    box: Box | None = None
    """Bounds that cut transitions short."""
    wrap_points: tuple[tuple[int, float], ...] = ()
    """The angles that the sensor wraps, each with the start of its range."""

    @classmethod
    def of(cls, plant: PlantSpec) -> "Regressors":
        """As far as they are known before any data."""
        order = 0 if plant.history == "auto" else plant.history
        return cls(
            Lags(plant.observation_dim, plant.action_dim, order, order),
            angles=tuple(sorted(plant.angles)),
            setpoints=tuple(sorted(plant.setpoints)),
            physics=plant.physics,
            disturbances=tuple(sorted(plant.disturbances)),
            is_reward=plant.observation_dim == 0,  # all that there is to learn without states
        )

    @property
    def is_plain(self) -> bool:
        return not (self.angles or self.setpoints or self.disturbances or self.physics or self.lags.length)

    @property
    def input_dim(self) -> int:
        return self.lags.state_dim + self.lags.action_dim

    @property
    def output_dim(self) -> int:
        return 1 if self.is_reward else self.lags.state_dim

    @functools.cached_property
    def modelled(self) -> Array:
        return np.delete(
            np.arange(1 if self.is_reward else self.lags.observation_dim), self.setpoints + self.disturbances
        )

    @functools.cached_property
    def table(self) -> Array:
        """For each input: its kind, its column of x, and the column that a change is measured from."""
        lags, size = self.lags, self.lags.observation_dim
        read = [i for i in range(size) if i not in self.setpoints + self.disturbances] + list(self.disturbances)
        rows = [(SINE if i in self.angles else PLAIN, i, 0) for i in read]
        rows += [(COSINE, i, 0) for i in read if i in self.angles]
        for start in range(0, lags.observed - size, size or 1):
            rows += [(TURNED if i in self.angles else CHANGE, start + i, start + size + i) for i in read]
        return np.array(rows + [(PLAIN, i, 0) for i in range(lags.observed, self.input_dim)])

    @functools.cached_property
    def tables(self) -> tuple[Array, ...]:
        """`table`, `Lags.sources`, `modelled`, and for each of those its low, its high and whether it wraps."""
        ranges = np.column_stack([*bounds.or_infinite(self.box, self.output_dim)])
        ranges = np.column_stack([ranges, np.zeros(len(ranges))])
        for angle, start in self.wrap_points:
            ranges[angle] = start, start + math.tau, 1
        sources = self.lags.sources[:0] if self.is_reward else self.lags.sources
        return self.table, sources, self.modelled, ranges[self.modelled]

    @property
    def mirror(self) -> Array:
        """The inputs' signs when every observation and action changes its own. Only a cosine stays."""
        return np.where(self.table[:, 0] == COSINE, 1.0, -1.0)

    @property
    def least_scales(self) -> Array:
        """One per input. A sine can take any value, however little the angle has moved so far."""
        return math.sqrt(0.5) * np.isin(self.table[:, 0], (SINE, COSINE))

    def with_history(self, history: tuple[int, int]) -> "Regressors":
        return replace(self, lags=self.lags._replace(observations=history[0], actions=history[1]))

    def inputs(self, x: Array) -> Array:
        if x.shape[1:] != (self.input_dim,):  # the compiled loop checks no bounds
            raise ValueError(f"x must have shape (n, {self.input_dim}), with the model's history; got {x.shape}")
        return compiled.inputs(np.array(x[None], dtype=float, order="C"), self.table)

    def expected(self, x: Array) -> Array:
        """[..., inputs] -> [..., observation_dim or more]: what the outputs are added to."""
        if self.is_reward:
            return np.zeros((*x.shape[:-1], 1))
        if self.physics is None:
            return x
        size = self.lags.observation_dim
        rows = x[..., self.lags.present].reshape(-1, size + self.lags.action_dim)
        return physics_values(self.physics, rows[:, :size], rows[:, size:]).reshape(*x.shape[:-1], size)

    def outputs(self, x: Array, targets: Array) -> Array:
        return self.gap(targets, self.expected(x)[:, : targets.shape[1]])[:, self.modelled]

    def gap(self, states: Array, others: Array) -> Array:
        """states − others, the short way round."""
        gap = states - others
        for angle, _ in self.wrap_points:
            gap[..., angle] = (gap[..., angle] + math.pi) % math.tau - math.pi
        return gap

    def is_free(self, targets: Array) -> Array:
        """False where a bound cut the step short. That is a kink, which no smooth model can fit."""
        if self.box is None:
            return np.ones(len(targets), dtype=bool)
        return np.asarray(~bounds.on_edge(targets, self.box)[:, self.modelled].any(1))

    def suited_to(self, inputs: Array, targets: Array, space: Box) -> "Regressors":
        """With the bounds of the space that hold, and the angles that wrap: those whose space is one turn wide, or
        that have jumped and never left one turn.
        """
        if self.is_reward:
            return self
        before, wrap_points = inputs[:, : targets.shape[1]], {}
        for i in self.angles:
            both = np.r_[before[:, i], targets[:, i]]
            if len(both) and np.ptp(both) > math.tau + SLACK:
                continue
            if abs(space[1][i] - space[0][i] - math.tau) <= SLACK:
                wrap_points[i] = float(space[0][i] + space[1][i] - math.tau) / 2
            elif (np.abs(targets - before)[:, i] > math.pi).any():
                wrap_points[i] = -math.pi if both.min() < -SLACK else 0.0
        box = bounds.without(
            bounds.saturations(bounds.kinks(space, targets), inputs, targets),
            np.isin(range(len(space[0])), self.angles + self.setpoints + self.disturbances),
        )
        return replace(self, box=box, wrap_points=tuple(wrap_points.items()))
