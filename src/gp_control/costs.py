"""A user's description by name, as the functions of rows that the rest of the package takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gp_control import checks
from gp_control.checks import Array, NamedError, UnknownName, suggestion
from gp_control.fallback import independent
from gp_control.plant import MOST_CONSTRAINTS, Fallback
from gp_control.signals import Signals

Values = Mapping[str, Array]
NamedFallback = Callable[[int, Mapping[str, float]], Mapping[str, float]]
FORMS = {
    "cost": "cost(v)",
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
    constraints: Callable[[Values], ArrayLike] | None
    physics: Callable[[Values], Mapping[str, ArrayLike]] | None
    fallback: NamedFallback | None

    def __post_init__(self) -> None:
        for name, function in self.given.items():
            checks.function(function, FORMS[name])
        if not self.cost and not any(each.track and each.weight for each in self.signals.outputs.values()):
            raise ValueError("the controller has no aim; give an output a set-point with track=, or give cost=")

    @property
    def given(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in FORMS if vars(self)[name] is not None}

    def require_known_names(self) -> None:
        """On made-up values, at which a function may well fail for other reasons."""
        observations = np.ones((2, len(self.signals.observed)))
        actions = np.tile([(each.low + each.high) / 2 for each in self.signals.inputs.values()], (2, 1))
        functions = {"cost": self.reward, "constraints": self.constraint_values, "physics": self.next_observations}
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

    def reward(self, observations: Array, actions: Array) -> Array:
        """Minus the cost of each step."""
        v = self.signals.by_name(observations, actions)
        total = np.zeros(len(observations))
        for name, output in self.signals.outputs.items():
            if output.track:
                error = v[name] - v[output.track]
                if output.period:
                    error = (error + output.period / 2) % output.period - output.period / 2
                total += output.weight * np.abs(error)
        if self.cost is not None:
            given = self._call("cost", self.cost, observations, actions)
            total += self._for_each_row("cost", given, observations, actions)
        return -total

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
