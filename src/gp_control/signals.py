"""A plant's signals by name. This is the one place where names become positions, and positions names."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from gp_control import checks
from gp_control.checks import Array, UnknownName, nearest_name, suggestion
from gp_control.data.columns import column, numbers_in
from gp_control.data.labels import by_label
from gp_control.plant import LARGEST_STATE, Names

Range = tuple[float | None, float | None]
Value = TypeVar("Value")
LIKELY_TYPO = 0.7  # difflib's similarity of two names


@dataclass(frozen=True)
class Output:
    """A measured signal that the inputs act on.

    Args:
        track: The name of its set-point. Each step then costs `weight` times its distance from that.
        weight: In cost per unit of the signal.
        limits: The lowest and highest allowed values, with None for no limit on that side.
        valid: Likewise, what the sensor can read. A value outside is missing, as NaN is.
        period: Of an angle, such as 360 or 2π. It may wrap or not. A joint with end stops is no such angle.
    """

    track: str | None = None
    weight: float = 1.0
    limits: Range = (None, None)
    valid: Range = (None, None)
    period: float | None = None

    def __post_init__(self) -> None:
        if self.track is not None:
            _require_name("track", self.track)
        vars(self).update(
            weight=checks.positive("weight", self.weight, or_zero=True),
            limits=_checked_range("limits", self.limits),
            valid=_checked_range("valid", self.valid),
            period=None if self.period is None else checks.positive("period", self.period),
        )


@dataclass(frozen=True)
class Input:
    """A signal that the controller sets.

    Args:
        low: Its lowest value.
        high: Its highest. Equal bounds hold it fixed.
        rate: The most that it may change in a step.
        move_cost: Of a squared change. By default it is small in a transient, and large once the plant has settled.
    """

    low: float
    high: float
    rate: float | None = None
    move_cost: float | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            low=checks.number("low", self.low),
            high=checks.number("high", self.high),
            rate=None if self.rate is None else checks.positive("rate", self.rate),
            move_cost=None if self.move_cost is None else checks.positive("move_cost", self.move_cost, or_zero=True),
        )
        if self.low > self.high:
            raise ValueError(f"an input's low must not be above its high, got {self.low:g} and {self.high:g}")


class ByName(dict[str, Value]):
    """What a user's function is given. A name that it lacks gets the nearest right one."""

    def __missing__(self, name: str) -> Value:
        raise UnknownName(f"there is no signal {name!r}{suggestion(name, self)} The signals are {', '.join(self)}")


class Signals:
    """An observation is the outputs, the set-points, the parameters and the disturbances, with angles in radians."""

    def __init__(
        self,
        outputs: Mapping[str, Output],
        inputs: Mapping[str, Input],
        disturbances: Iterable[str],
        parameters: Iterable[str],
    ) -> None:
        self.outputs = _checked_signals("outputs", outputs, Output)
        self.inputs = _checked_signals("inputs", inputs, Input)
        self.disturbances = _checked_names("disturbances", disturbances)
        self.parameters = _checked_names("parameters", parameters)
        declared = [*self.outputs, *self.inputs, *self.disturbances, *self.parameters]
        for name in declared:
            if declared.count(name) > 1:
                raise ValueError(f"{name!r} is the name of two signals; give each its own")
        for name, output in self.outputs.items():
            if output.track == name or output.track in self.inputs:
                raise ValueError(f"{name!r} must track a set-point or another measured signal, not {output.track!r}")
        tracked = [each.track for each in self.outputs.values() if each.track and each.track not in declared]
        self.setpoints = tuple(dict.fromkeys(tracked))
        self.exogenous = (*self.setpoints, *self.parameters, *self.disturbances)
        self.observed = (*self.outputs, *self.exogenous)
        if max(len(self.observed), len(self.inputs)) > LARGEST_STATE:
            raise ValueError(f"a controller may read {LARGEST_STATE} signals and set {LARGEST_STATE} at most")
        self.units = np.ones(len(self.observed))
        """What one unit of each coordinate is in the signal's own."""
        self.units[: len(self.outputs)] = [(each.period or math.tau) / math.tau for each in self.outputs.values()]

    @property
    def names(self) -> Names:
        return Names(self.observed, tuple(self.inputs))

    def positions(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(map(self.observed.index, names))

    def by_name(self, observations: Array, actions: Array) -> ByName[Array]:
        """[n, size], [n, inputs] -> [n] for each signal, in its own units."""
        return ByName(zip((*self.observed, *self.inputs), [*(observations * self.units).T, *actions.T], strict=True))

    def reading_of(self, observation: Array) -> ByName[float]:
        return ByName(zip(self.observed, (observation * self.units).tolist(), strict=True))

    def inputs_of(self, action: Array) -> ByName[float]:
        return ByName(zip(self.inputs, action.tolist(), strict=True))

    def values(self, reading: Any) -> Array:
        """Of a user's reading, in the signals' own units, and NaN where one is missing."""
        values = _numbers("the reading", reading, self.observed)
        return np.where(self._is_valid(values), values, np.nan)

    def first_observation(self, reading: Any) -> Array:
        values = self.values(reading)
        for name in np.array(self.observed)[np.isnan(values)]:
            raise ValueError(f"a run's first reading must be whole, and {str(name)!r} is missing or not valid in it")
        return values / self.units

    def action(self, inputs: Any, role: str) -> Array:
        values = _numbers(role, inputs, tuple(self.inputs))
        for name in np.array(list(self.inputs))[~np.isfinite(values)]:
            raise ValueError(f"{role} must have a finite number for {str(name)!r}, got {inputs!r}")
        return values

    def preview(self, given: Any, present: Array) -> Array:
        """[steps, exogenous]. A signal that it leaves out holds its value in the observation `present`."""
        if not self.exogenous:
            raise ValueError("preview is of set-points, parameters and disturbances, and this controller has none")
        columns = _named("preview", given)
        lacking = [name for name in self.exogenous if name not in columns]
        others = [name for name in columns if name not in (*self.observed, *self.inputs)]
        for name in others:
            if meant := nearest_name(name, lacking, cutoff=LIKELY_TYPO):
                raise UnknownName(f"preview has {name!r}, which is no signal; did you mean {meant!r}?")
        if len(lacking) == len(self.exogenous):
            raise UnknownName(f"preview has {list(columns)}, but none of {list(self.exogenous)}")
        parts = [
            _future(name, columns.get(name, now))
            for name, now in zip(self.exogenous, present[len(self.outputs) :], strict=True)
        ]
        steps = np.arange(max(map(len, parts)))
        return np.column_stack([part.take(steps, mode="clip") for part in parts])

    def table(self, frame: pd.DataFrame, role: str, names: Sequence[str]) -> Array:
        """[rows, names] of a user's frame, with angles in radians and NaN for what is missing."""
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"{role} must be a pandas DataFrame, such as pd.read_csv gives; got {type(frame).__name__}")
        columns = []
        for name in names:
            values = numbers_in(column(frame, name, "the controller"))
            if name in self.outputs:
                unit = self.units[self.observed.index(name)]
                values = np.where(_is_within(values, self.outputs[name].valid), values, np.nan) / unit
            columns.append(values)
        return np.reshape(columns, (len(names), len(frame))).T

    def _is_valid(self, values: Array) -> Array:
        is_valid = np.isfinite(values)
        for i, output in enumerate(self.outputs.values()):
            is_valid[i] &= _is_within(values[i], output.valid)
        return is_valid


def _is_within(values: Array, limits: Range) -> Array:
    low, high = limits
    return np.asarray((values >= (-np.inf if low is None else low)) & (values <= (np.inf if high is None else high)))


def _named(role: str, given: Any) -> Mapping[str, Any]:
    columns = given if isinstance(given, Mapping) else by_label(given)
    if columns is None:
        raise TypeError(f"{role} must be a dict, or pandas' row or frame, with the signals' names; got {given!r}")
    return {str(name).strip(): value for name, value in columns.items()}  # headers often have spaces around them


def _numbers(role: str, given: Any, names: tuple[str, ...]) -> Array:
    entries, values = _named(role, given), np.zeros(len(names))
    for i, name in enumerate(names):
        if name not in entries:
            others = [each for each in entries if each not in names]
            nearest = nearest_name(name, others)
            raise UnknownName(
                f"{role} lacks {name!r}" + (f"; the nearest name in it is {nearest!r}" if nearest else "")
            )
        try:
            values[i] = np.nan if entries[name] is pd.NA else np.asarray(entries[name], dtype=float).item()
        except (TypeError, ValueError):
            raise ValueError(f"{role} must have one number for {name!r}, got {entries[name]!r}") from None
    return values


def _future(name: str, given: Any) -> Array:
    try:
        values = np.array(given, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim > 1 or not len(values) or not np.isfinite(values).all():
        raise ValueError(f"preview must have a finite number for {name!r} at each step, and one step at least")
    return values


def _require_name(role: str, name: object) -> None:
    if not isinstance(name, str) or not name or name != name.strip():
        raise ValueError(f"{role} must be a signal's name, as text with no spaces around it; got {name!r}")


def _checked_names(role: str, given: Iterable[str]) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) or not np.iterable(given) else tuple(given)
    for name in names:
        _require_name(f"each of {role}", name)
    return names


def _checked_signals(role: str, given: Mapping[str, Value], kind: type[Value]) -> dict[str, Value]:
    if not isinstance(given, Mapping) or not given or not all(isinstance(each, kind) for each in given.values()):
        raise ValueError(f"{role} must be a dict from names to {kind.__name__}(...), with one at least; got {given!r}")
    _checked_names(role, given)
    return dict(given)


def _checked_range(name: str, given: Any) -> Range:
    try:
        low, high = given
        low = None if low in (None, -math.inf) else checks.number(name, low)
        high = None if high in (None, math.inf) else checks.number(name, high)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be (lowest, highest), each a number or None; got {given!r}") from None
    if low is not None and high is not None and low >= high:
        raise ValueError(f"{name} must have its lowest value below its highest, got {given!r}")
    return low, high
