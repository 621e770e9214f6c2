"""What a model is shown of a plant, and what it is asked for."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.of_arrays import OfArrays
from psrl_agent.models.plant.lags import Lags

TURN = 2 * math.pi
SLACK = 0.3  # radians by which noise may take a wrapped angle out of its range


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Inputs: the observation without set-points and with angles as sine and cosine, its earlier changes, and the
    actions. Outputs: how far the next observation is from what `physics` expects, or else from the present one.
    """

    lags: Lags
    angles: tuple[int, ...] = ()
    setpoints: tuple[int, ...] = ()
    physics: Callable[[Array, Array], Any] | None = None
    seams: tuple[tuple[int, float], ...] = ()
    """The angles that the sensor is known to wrap, each with the start of its range."""

    @functools.cached_property
    def modelled(self) -> list[int]:
        return [i for i in range(self.lags.observation_dim) if i not in self.setpoints]

    @functools.cached_property
    def _columns(self) -> tuple[Array, Array]:
        """Those of the modelled coordinates that are angles; the same in the earlier changes."""
        is_angle = np.isin(self.modelled, self.angles)
        return np.flatnonzero(is_angle), np.flatnonzero(np.tile(is_angle, self.lags.length))

    @property
    def least_scales(self) -> Array:
        """One per input. A sine can take any value, however little the angle has moved so far."""
        lags, count = self.lags, len(self.modelled)
        scales = np.zeros(count * (lags.length + 1) + len(self._columns[0]) + lags.action_dim * (lags.length + 1))
        scales[self._columns[0]] = scales[count : count + len(self._columns[0])] = math.sqrt(0.5)
        return scales

    @property
    def mirror(self) -> Array:
        """The inputs' signs when every observation and action changes its own. Only a cosine stays."""
        signs, count = -np.ones(len(self.least_scales)), len(self.modelled)
        signs[count : count + len(self._columns[0])] = 1
        return signs

    def inputs(self, x: Tensor) -> Tensor:
        lags, (angles, earlier_angles) = self.lags, self._columns
        seen = x[:, : lags.observed].unflatten(1, (lags.length + 1, lags.observation_dim))
        seen = seen[..., self.modelled] if self.setpoints else seen
        parts = [seen[:, 0]]
        if len(angles):
            chosen = torch.as_tensor(angles, device=x.device)
            radians = seen[:, 0].index_select(1, chosen)
            parts = [seen[:, 0].index_copy(1, chosen, radians.sin()), radians.cos()]
        if lags.length:
            parts.append(wrapped((seen[:, :-1] - seen[:, 1:]).flatten(1), earlier_angles, -math.pi))
        return torch.cat([*parts, x[:, lags.observed :]], 1)

    def outputs(self, x: Tensor, observations: Tensor, *, may_wrap: Array) -> Tensor:
        """Only angles that `may_wrap` are taken to have gone the short way round."""
        return wrapped(observations - self._expected(x), may_wrap, -math.pi)[:, self.modelled]

    def next_states(self, x: Tensor, outputs: Tensor) -> Tensor:
        if self.setpoints:
            observations = x[:, : self.lags.observation_dim].clone()
            observations[:, self.modelled] = self._expected(x)[:, self.modelled] + outputs
        else:
            observations = self._expected(x) + outputs
        for angle, start in self.seams:
            observations = wrapped(observations, np.array([angle]), start)
        return self.lags.shifted(x, observations)

    def within_a_turn(self, observations: Array) -> Array:
        """The angles that may be wrapped, for all that these observations show."""
        return np.array([i for i in self.angles if np.ptp(observations[:, i]) <= TURN + SLACK], dtype=int)

    def with_seams(self, before: Array, after: Array, bounds: Box) -> "Coordinates":
        """An angle wraps if its space is one turn wide, or if it has jumped and never left one turn."""
        seams, both = {}, np.concatenate([before, after])
        for i in self.within_a_turn(both).tolist() if len(both) else self.angles:
            if abs(bounds[1][i] - bounds[0][i] - TURN) <= SLACK:
                seams[i] = float(bounds[0][i] + bounds[1][i] - TURN) / 2
            elif (np.abs(after - before)[:, i] > math.pi).any():
                seams[i] = -math.pi if both[:, i].min() < -SLACK else 0.0
        return replace(self, seams=tuple(seams.items()))

    def _expected(self, x: Tensor) -> Tensor:
        size = self.lags.observation_dim
        if self.physics is None:
            return x[:, :size]
        return self.by_physics.evaluate(torch.cat([x[:, :size], x[:, self.lags.state_dim :]], 1))

    @functools.cached_property
    def by_physics(self) -> OfArrays:
        """From observation and action to the next observation."""
        assert self.physics is not None
        size = self.lags.observation_dim
        return OfArrays("physics", self.physics, input_dim=size + self.lags.action_dim, output_dim=size)


def wrapped(values: Tensor, columns: Array, start: float) -> Tensor:
    """With those columns moved by whole turns to between `start` and a turn above."""
    if not len(columns):
        return values
    chosen = torch.as_tensor(columns, device=values.device)
    return values.index_copy(1, chosen, (values.index_select(1, chosen) - start) % TURN + start)
