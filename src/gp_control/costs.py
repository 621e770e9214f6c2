"""A user's description by name, as the functions of rows that the rest of the package takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gp_control import checks
from gp_control.checks import Array, UnknownName, suggestion
from gp_control.fallback import independent
from gp_control.plant import Fallback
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
        calls: list[Callable[[], object]] = [lambda: self.reward(observations, actions)]
        if self.constraints:
            calls.append(lambda: self.constraint_values(observations, actions))
        if self.physics:
            calls.append(lambda: self.next_observations(observations, actions))
        for call in calls:
            try:
                with np.errstate(all="ignore"):
                    call()
            except UnknownName:
                raise
            except (ArithmeticError, IndexError, TypeError, ValueError):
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
        if self.cost:
            total += self._own_cost(self.cost, observations, actions)
        return -total

    def constraint_values(self, observations: Array, actions: Array) -> Array:
        """[n] or [n, k]. A list of k arrays [n] will do too."""
        assert self.constraints
        values = self.constraints(self.signals.by_name(observations, actions))
        is_list = isinstance(values, list | tuple) and all(np.ndim(each) == 1 for each in values)
        return np.transpose(values) if is_list else np.asarray(values)

    def next_observations(self, observations: Array, actions: Array) -> Array:
        """What `physics` expects. An output that it leaves out is expected to stay."""
        assert self.physics
        expected, outputs = self.physics(self.signals.by_name(observations, actions)), list(self.signals.outputs)
        if not isinstance(expected, Mapping):
            raise TypeError(f"physics must return a dict of the next outputs by name, got {type(expected).__name__}")
        result = observations.copy()
        for name, values in expected.items():
            if name not in outputs:
                raise UnknownName(f"physics returned {name!r}, which is no output{suggestion(name, outputs)}")
            result[:, outputs.index(name)] = np.asarray(values) / self.signals.units[outputs.index(name)]
        return result

    def fallback_action(self, step: int, observation: Array) -> Array:
        assert self.fallback
        return self.signals.action(self.fallback(step, self.signals.reading_of(observation)), "the fallback's answer")

    def fallback_copy(self) -> Fallback:
        """With a state of its own."""
        copy = independent(self.fallback)
        if copy is None:
            raise ValueError("rehearse plays copies of the fallback, and this one cannot be copied")
        return replace(self, fallback=copy).fallback_action

    def _own_cost(self, cost: Callable[[Values], ArrayLike], observations: Array, actions: Array) -> Array:
        given = checks.batch_call("cost", lambda *rows: cost(self.signals.by_name(*rows)), observations, actions)
        values = np.asarray(given)
        if values.dtype.kind not in "fiub" or values.shape != (len(observations),):
            raise ValueError(
                f"cost must return one number for each of v's {len(observations)} rows, got {values.dtype} of shape "
                f"{values.shape}"
            )
        checks.require_finite("cost", values, observations * self.signals.units, actions)
        return values
