"""What a model is shown of a plant, and what it is asked for."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import Function
from psrl_agent.models.learned import bounds, compiled
from psrl_agent.models.learned.compiled import CHANGE, COSINE, PLAIN, SINE, TURNED
from psrl_agent.models.learned.lags import Lags

SLACK = 0.3  # radians by which noise may take a wrapped angle out of its range


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Inputs: the observation without set-points and with angles as sine and cosine, its earlier changes, and the
    actions. Outputs: how far the next observation, less set-points and disturbances, is
    from what `physics` expects, or else from the present one;
    or with `is_reward`, the reward.
    """

    lags: Lags
    angles: tuple[int, ...] = ()
    setpoints: tuple[int, ...] = ()
    physics: Function | None = None
    disturbances: tuple[int, ...] = ()
    is_reward: bool = False
    box: Box | None = None
    """Bounds that cut transitions short."""
    seams: tuple[tuple[int, float], ...] = ()
    """The angles that the sensor wraps, each with the start of its range."""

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
    def recipes(self) -> Array:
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
        """`recipes`, `Lags.sources`, `modelled`, and for each of those its low, its high and whether it wraps."""
        ranges = np.column_stack([*bounds.or_infinite(self.box, self.output_dim)])
        ranges = np.column_stack([ranges, np.zeros(len(ranges))])
        for angle, start in self.seams:
            ranges[angle] = start, start + math.tau, 1
        return (
            self.recipes,
            self.lags.sources[: self.output_dim * (not self.is_reward)],
            self.modelled,
            ranges[self.modelled],
        )

    @property
    def mirror(self) -> Array:
        """The inputs' signs when every observation and action changes its own. Only a cosine stays."""
        return np.where(self.recipes[:, 0] == COSINE, 1.0, -1.0)

    @property
    def least_scales(self) -> Array:
        """One per input. A sine can take any value, however little the angle has moved so far."""
        return math.sqrt(0.5) * np.isin(self.recipes[:, 0], (SINE, COSINE))

    def with_history(self, history: tuple[int, int]) -> "Coordinates":
        return replace(self, lags=self.lags._replace(observations=history[0], actions=history[1]))

    def inputs(self, x: Array) -> Array:
        if x.shape[1:] != (self.input_dim,):  # the compiled loop checks no bounds
            raise ValueError(f"x must have shape (n, {self.input_dim}), with the model's history; got {x.shape}")
        return compiled.inputs(np.array(x[None], dtype=float, order="C"), self.recipes)

    def expected(self, x: Array) -> Array:
        """[..., inputs] -> [..., observation_dim or more]: what the outputs are added to."""
        if self.is_reward:
            return np.zeros((*x.shape[:-1], 1))
        return x if self.physics is None else self.physics(x[..., self.lags.present])

    def outputs(self, x: Array, targets: Array) -> Array:
        return self.gap(targets, self.expected(x)[:, : targets.shape[1]])[:, self.modelled]

    def gap(self, states: Array, others: Array) -> Array:
        """states − others, the short way round."""
        gap = states - others
        for angle, _ in self.seams:
            gap[..., angle] = (gap[..., angle] + math.pi) % math.tau - math.pi
        return gap

    def is_free(self, targets: Array) -> Array:
        """False where a bound cut the step short. That is a kink, which no smooth model can fit."""
        if self.box is None:
            return np.ones(len(targets), dtype=bool)
        return np.asarray(~bounds.on_edge(targets, self.box)[:, self.modelled].any(1))

    def suited_to(self, inputs: Array, targets: Array, space: Box) -> "Coordinates":
        """With the bounds of the space that hold, and the angles that wrap: those whose space is one turn wide, or
        that have jumped and never left one turn.
        """
        if self.is_reward:
            return self
        before, seams = inputs[:, : targets.shape[1]], {}
        for i in self.angles:
            both = np.r_[before[:, i], targets[:, i]]
            if len(both) and np.ptp(both) > math.tau + SLACK:
                continue
            if abs(space[1][i] - space[0][i] - math.tau) <= SLACK:
                seams[i] = float(space[0][i] + space[1][i] - math.tau) / 2
            elif (np.abs(targets - before)[:, i] > math.pi).any():
                seams[i] = -math.pi if both.min() < -SLACK else 0.0
        box = bounds.without(
            bounds.saturations(bounds.kinks(space, targets), inputs, targets),
            np.isin(range(len(space[0])), self.angles + self.setpoints + self.disturbances),
        )
        return replace(self, box=box, seams=tuple(seams.items()))
