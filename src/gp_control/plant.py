"""What is known of a plant before any data, by position. `Controller` and the agents each make one at their edge."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gp_control import checks
from gp_control.checks import Array, BatchFunction, Box

MOST_CONSTRAINTS = 64
LONGEST_HORIZON = 2000  # steps of a plan
LARGEST_STATE = 64  # numbers, with the history
Fallback = Callable[[int, Array], ArrayLike]
"""The plant's present controller, from a step and an observation to an action."""


class Bound(NamedTuple):
    """One side of a limit: sign · observation[coordinate] may not exceed sign · value."""

    coordinate: int
    sign: int
    value: float


class Names(NamedTuple):
    """For tables, figures and messages."""

    observations: tuple[str, ...]
    actions: tuple[str, ...]
    are_given: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class PlantSpec:
    """An observation is one row of all that is read, and an action one row of the inputs."""

    observation_dim: int
    action_low: Array
    action_high: Array
    discrete: bool = False
    """Whether the one action is a choice among whole numbers, which need have no order."""
    integers: tuple[int, ...] = ()
    """The actions that are whole numbers with an order."""
    hold: Array | None = None
    """The fewest steps between two changes of each action."""
    observation_bounds: Box | None = None
    is_physical: bool = True
    """False for a simulation whose observations are its exact state, and whose episodes do not continue a log."""
    is_described: bool = True
    """False for an environment of which a user has said nothing, and which may be no plant at all."""
    is_batch: bool = False
    """Whether its runs have a known length, and a cost at their end."""
    angles: tuple[int, ...] = ()
    setpoints: tuple[int, ...] = ()
    """Exogenous coordinates that only costs and constraints read."""
    disturbances: tuple[int, ...] = ()
    """Exogenous coordinates that act on the plant."""
    history: int | Literal["auto"] = "auto"
    physics: BatchFunction | None = None
    limits: Mapping[int, tuple[float | None, float | None]] = field(default_factory=dict)
    constraints: BatchFunction | None = None
    risk: float = 0.01
    rate_limit: Array | None = None
    move_cost: Array | None = None
    """NaN, like None, leaves an action's to the MPC."""
    fallback: Fallback | None = None

    @property
    def action_dim(self) -> int:
        return len(self.action_low)

    @property
    def input_dim(self) -> int:
        return self.observation_dim + self.action_dim

    @property
    def exogenous(self) -> list[int]:
        """The coordinates that no action changes, in the order of a preview's columns."""
        return [*self.setpoints, *self.disturbances]

    @property
    def resting_action(self) -> Array:
        """The one nearest to zero."""
        return np.clip(0, self.action_low, self.action_high)

    def allowed(self, action: Array) -> Array:
        return np.where(self.is_integer, action.round(), action).clip(self.action_low, self.action_high)

    def reachable(self, action: Array, previous: Array, held: Array) -> Array:
        """The nearest within the rates and holds, after `previous` has stayed for `held` steps."""
        return np.where(held < self.holds, previous, action.clip(previous - self.rates, previous + self.rates))

    @functools.cached_property
    def is_integer(self) -> Array:
        return np.isin(range(self.action_dim), self.integers) | self.discrete

    @functools.cached_property
    def rates(self) -> Array:
        rates = np.full(self.action_dim, np.inf if self.rate_limit is None else self.rate_limit)
        return np.where(np.isin(range(self.action_dim), self.integers), np.floor(rates), rates)

    @functools.cached_property
    def holds(self) -> Array:
        return np.full(self.action_dim, 1 if self.hold is None else self.hold)

    @functools.cached_property
    def bounds(self) -> tuple[Bound, ...]:
        found = []
        for coordinate, (low, high) in sorted(self.limits.items()):
            if low is not None:
                found.append(Bound(coordinate, -1, low))
            if high is not None:
                found.append(Bound(coordinate, 1, high))
        return tuple(found)

    @property
    def has_limits(self) -> bool:
        return bool(self.bounds or self.constraints)

    def violations(self, observations: Array, actions: Array) -> Array:
        """[..., size], [..., actions] -> [..., limits]: how far each bound is passed, and then each constraint."""
        parts = [sign * (self._limited(observations, i)[..., None] - value) for i, sign, value in self.bounds]
        if self.constraints:
            rows = observations.reshape(-1, observations.shape[-1]), actions.reshape(-1, actions.shape[-1])
            parts.append(_constraint_values(self.constraints, *rows).reshape(*observations.shape[:-1], -1))
        return np.concatenate(parts or [observations[..., :0]], -1)

    def is_past_a_limit(self, observation: Array) -> bool:
        return any(sign * (self._limited(observation, i) - value) > 0 for i, sign, value in self.bounds)

    def _limited(self, observations: Array, coordinate: int) -> Array:
        """An angle whose limits lie within one turn is taken in that turn, wherever its sensor wraps."""
        values, (low, high) = observations[..., coordinate], self.limits[coordinate]
        if coordinate not in self.angles or low is None or high is None or high - low >= math.tau:
            return values
        start = (low + high - math.tau) / 2
        return np.asarray(start + (values - start) % math.tau)

    def try_functions(self, observations: Array, actions: Array) -> None:
        """Call the user's functions as a plan would, so that a mistake in them costs no trial."""
        if self.physics:
            physics_values(self.physics, observations, actions)
        self.violations(observations, actions)


def physics_values(physics: BatchFunction, observations: Array, actions: Array) -> Array:
    if not len(observations):
        return observations
    result = checks.batch_call("physics", physics, observations, actions)
    try:
        values = np.array(np.asarray(result), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"physics must return numbers, got {result!r}") from error
    if values.shape != observations.shape:
        raise ValueError(
            f"physics must be batched and return the next states: shape {observations.shape}, got shape {values.shape}"
        )
    checks.require_finite("physics", values, observations, actions)
    return values


def _constraint_values(constraints: BatchFunction, observations: Array, actions: Array) -> Array:
    values = np.asarray(checks.batch_call("constraints", constraints, observations, actions))
    count = len(observations)
    has_shape = values.shape[:1] == (count,) and values.ndim <= 2 and 0 < values.size <= MOST_CONSTRAINTS * count
    if values.dtype.kind not in "fiu" or not has_shape:
        raise ValueError(
            f"constraints must return numbers that are to stay at or below 0, of shape [n] or [n, k] with k up to "
            f"{MOST_CONSTRAINTS}; for n = {count} it returned {values.dtype} of shape {values.shape}"
        )
    checks.require_finite("constraints", values, observations, actions)
    return values
