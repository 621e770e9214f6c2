"""A user's description by name, as the functions of rows that the rest of the package takes."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gp_control import checks
from gp_control.checks import Array, NamedError, UnknownName, suggestion
from gp_control.fallback import independent
from gp_control.mpc.problem import Aims, Tracking
from gp_control.plant import LARGEST_STATE, MOST_CONSTRAINTS, Fallback, PlantSpec
from gp_control.signals import Signals

Values = Mapping[str, Array]
NamedFallback = Callable[[int, Mapping[str, float]], Mapping[str, float]]
FORMS = {
    "cost": "cost(v)",
    "final_cost": "final_cost(v)",
    "constraints": "constraints(v)",
    "physics": "physics(v)",
    "fallback": "fallback(step, reading)",
}


@dataclass(frozen=True, eq=False)
class _ByPosition:
    fallback: NamedFallback
    signals: Signals

    def __call__(self, step: int, observation: Array) -> Array:
        return self.signals.action(self.fallback(step, self.signals.reading_of(observation)), "the fallback's answer")

    def track(self, observation: Array, applied: Array) -> None:
        if method := getattr(self.fallback, "track", None):
            method(self.signals.reading_of(observation), self.signals.inputs_of(applied))


@dataclass(frozen=True, eq=False)
class NamedFunctions:
    signals: Signals
    cost: Callable[[Values], ArrayLike] | None
    final_cost: Callable[[Values], ArrayLike] | None
    constraints: Callable[[Values], ArrayLike] | None
    physics: Callable[[Values], Mapping[str, ArrayLike]] | None
    fallback: NamedFallback | None

    def __post_init__(self) -> None:
        for name, function in self.given.items():
            checks.function(function, FORMS[name])
        if not (self.cost or self.final_cost or self.tracking):
            raise ValueError("the controller has no aim; give an output a set-point with track=, or give cost=")

    @property
    def given(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in FORMS if vars(self)[name] is not None}

    def require_known_names(self) -> None:
        """On made-up values, at which a function may well fail for other reasons."""
        observations = np.ones((2, len(self.signals.observed)))
        actions = np.tile([(each.low + each.high) / 2 for each in self.signals.inputs.values()], (2, 1))
        functions = {
            "cost": self.other_reward,
            "final_cost": self.final_reward,
            "constraints": self.constraint_values,
            "physics": self.next_observations,
        }
        for name, function in functions.items():
            if name not in self.given:
                continue
            try:
                with np.errstate(all="ignore"):
                    function(observations, actions)
            except UnknownName:
                raise
            except Exception:  # real values will show whether it is a fault
                continue

    @property
    def aims(self) -> Aims:
        other, final = self.other_reward if self.cost else None, self.final_reward if self.final_cost else None
        return Aims(self.reward, self.tracking, other, final)

    @functools.cached_property
    def tracking(self) -> Tracking | None:
        signals = self.signals
        tracked = {name: each for name, each in signals.outputs.items() if each.track and each.weight}
        if not tracked:
            return None
        in_own_units = dict(zip(signals.observed, np.diag(signals.units), strict=True))
        return Tracking(
            matrix=np.array([in_own_units[name] - in_own_units[str(each.track)] for name, each in tracked.items()]),
            weights=np.array([each.weight for each in tracked.values()]),
            periods=np.array([each.period or 0.0 for each in tracked.values()]),
        )

    def reward(self, observations: Array, actions: Array) -> Array:
        """Minus the cost of each step."""
        total = self.other_reward(observations, actions) if self.cost else np.zeros(len(observations))
        return total - np.abs(self.tracking.errors(observations)) @ self.tracking.weights if self.tracking else total

    def other_reward(self, observations: Array, actions: Array) -> Array:
        assert self.cost
        given = self._call("cost", self.cost, observations, actions)
        return -1.0 * self._for_each_row("cost", given, observations, actions)

    def final_reward(self, observations: Array, actions: Array) -> Array:
        assert self.final_cost
        given = self._call("final_cost", self.final_cost, observations, actions)
        return -1.0 * self._for_each_row("final_cost", given, observations, actions)

    def constraint_values(self, observations: Array, actions: Array) -> Array:
        """[n, k]. The user's function may give [n], [n, k] or a list of k arrays [n]."""
        assert self.constraints
        given = self._call("constraints", self.constraints, observations, actions)
        if isinstance(given, list | tuple):
            parts = list(given)
        else:
            parts = list(np.transpose(given)) if np.ndim(given) == 2 and len(given) == len(observations) else [given]
        if not 0 < len(parts) <= MOST_CONSTRAINTS:
            raise NamedError(f"constraints must return from 1 to {MOST_CONSTRAINTS} arrays, got {len(parts)}")
        if any(np.asarray(part).dtype == bool for part in parts):
            raise NamedError("constraints must return numbers to keep at or below 0, as in a - b for a <= b; got bool")
        return np.column_stack([self._for_each_row("constraints", part, observations, actions) for part in parts])

    def next_observations(self, observations: Array, actions: Array) -> Array:
        """What `physics` expects. An output that it leaves out is expected to stay."""
        assert self.physics
        expected, outputs = self._call("physics", self.physics, observations, actions), list(self.signals.outputs)
        if not isinstance(expected, Mapping):
            raise NamedError(f"physics must return a dict of the next outputs by name, got {type(expected).__name__}")
        result = observations.copy()
        for name, given in expected.items():
            if name not in outputs:
                raise UnknownName(f"physics returned {name!r}, which is no output{suggestion(name, outputs)}")
            given = np.full(len(observations), given) if np.isscalar(given) else given
            values, i = self._for_each_row(f"physics of {name!r}", given, observations, actions), outputs.index(name)
            result[:, i] = values / self.signals.units[i]
        return result

    @property
    def positional_fallback(self) -> Fallback | None:
        return _ByPosition(self.fallback, self.signals) if self.fallback else None

    def fallback_copy(self) -> Fallback:
        """With a state of its own."""
        copy = independent(self.fallback)
        if copy is None:
            raise ValueError("rehearse plays copies of the fallback, and this one cannot be copied")
        return _ByPosition(copy, self.signals)

    def _call(self, name: str, function: Callable[[Values], object], observations: Array, actions: Array) -> Any:
        """A function that was written for single numbers mostly fails in one of these ways."""
        try:
            return function(self.signals.by_name(observations, actions))
        except UnknownName:
            raise
        except (IndexError, TypeError, ValueError) as error:
            raise NamedError(
                f"{name} failed on v, which has an array of {len(observations)} values for each signal: {error!r}. "
                "For arrays, use NumPy's functions, such as np.maximum and np.where"
            ) from error

    def _for_each_row(self, role: str, given: object, observations: Array, actions: Array) -> Array:
        values = np.asarray(given)
        if values.dtype.kind not in "fiub" or values.shape != (len(observations),):
            found = type(given).__name__ if values.dtype == object else f"{values.dtype} of shape {values.shape}"
            raise NamedError(f"{role} must give one number for each of v's {len(observations)} rows, got {found}")
        if not np.isfinite(values).all():
            row = np.isfinite(values).argmin()
            at = self.signals.reading_of(observations[row]) | self.signals.inputs_of(actions[row])
            place = ", ".join(f"{name} = {value:g}" for name, value in at.items())
            raise NamedError(f"{role} gave {values[row]} at {place}; it must be finite wherever a plan may go")
        return values


def plant_of(functions: NamedFunctions, risk: float, history: int | Literal["auto"]) -> PlantSpec:
    signals, inputs = functions.signals, functions.signals.inputs.values()
    if not 0 < checks.number("risk", risk) <= 0.5:
        raise ValueError(f"risk must be a chance above 0 and up to 0.5, such as 0.01; got {risk!r}")
    if history != "auto":
        size = len(signals.observed)
        most = (LARGEST_STATE - size) // (size + len(inputs))
        history = checks.integer('history, unless it is "auto",', history, least=0, most=most)
    limits = {}
    for i, output in enumerate(signals.outputs.values()):
        low, high = (None if end is None else end / signals.units[i] for end in output.limits)
        if output.limits != (None, None):
            limits[i] = low, high
    return PlantSpec(
        observation_dim=len(signals.observed),
        action_low=np.array([each.low for each in inputs]),
        action_high=np.array([each.high for each in inputs]),
        is_batch=functions.final_cost is not None,
        angles=signals.positions(name for name, output in signals.outputs.items() if output.period),
        setpoints=signals.positions([*signals.setpoints, *signals.parameters]),
        disturbances=signals.positions(signals.disturbances),
        history=history,
        physics=functions.next_observations if functions.physics else None,
        limits=limits,
        constraints=functions.constraint_values if functions.constraints else None,
        risk=float(risk),
        integers=tuple(i for i, each in enumerate(inputs) if each.integer),
        hold=np.array([each.hold for each in inputs]),
        rate_limit=np.array([each.rate or np.inf for each in inputs]),
        move_cost=np.array([each.move_cost for each in inputs], dtype=float),
        fallback=functions.positional_fallback,
    )
