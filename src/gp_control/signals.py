"""A plant's signals by name. This is the one place where names become positions, and positions names."""

import functools
import math
import reprlib
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from gp_control import checks
from gp_control.checks import Array, UnknownName, nearest_name, suggestion
from gp_control.data.columns import by_label, column, misread_header, numbers_in, spelling
from gp_control.data.segments import JITTER, usual_interval
from gp_control.data.times import duration
from gp_control.plant import LARGEST_STATE, LONGEST_HORIZON, Names

Range = tuple[float | None, float | None]
Reading: TypeAlias = Mapping[str, float] | pd.Series
Value = TypeVar("Value")
ALIKE, LIKELY_TYPO = 0.4, 0.7  # difflib's similarity of two names
SLACK = 0.05  # of an input's range, by which a measurement of it may pass a bound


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
        integer: Whether it takes only whole numbers, as a relay or a number of pumps does.
        hold: The fewest steps between two changes.
    """

    low: float
    high: float
    rate: float | None = None
    move_cost: float | None = None
    integer: bool = False
    hold: int = 1

    def __post_init__(self) -> None:
        vars(self).update(
            low=checks.number("low", self.low),
            high=checks.number("high", self.high),
            rate=None if self.rate is None else checks.positive("rate", self.rate),
            move_cost=None if self.move_cost is None else checks.positive("move_cost", self.move_cost, or_zero=True),
            integer=checks.flag("integer", self.integer),
            hold=checks.integer("hold", self.hold, most=LONGEST_HORIZON),
        )
        if self.low > self.high:
            raise ValueError(f"an input's low must not be above its high, got {self.low:g} and {self.high:g}")
        if self.integer and (self.low % 1 or self.high % 1):
            raise ValueError(f"an integer input's low and high must be whole, got {self.low:g} and {self.high:g}")
        if self.integer and (self.rate or 1) < 1:
            raise ValueError(f"an integer input's rate must be 1 at least, got {self.rate:g}; use hold= to slow it")


class SampleTime(NamedTuple):
    """The controller's step."""

    value: float
    is_duration: bool
    """If so, it is in seconds."""

    @classmethod
    def of(cls, step: object) -> "SampleTime":
        try:
            return cls(duration(step), not isinstance(step, Real))
        except ValueError:
            raise ValueError(f'step must be a duration such as "15s", or a number above 0; got {step!r}') from None

    def __str__(self) -> str:
        return f"{self.value:g} s" if self.is_duration else f"{self.value:g}"

    def times(self, steps: Array) -> pd.Index:
        return pd.Index(steps * (pd.Timedelta(seconds=self.value) if self.is_duration else self.value), name="time")

    def fits(self, times: Array) -> bool:
        """Whether these are one step apart, but for jitter."""
        is_even = not (np.abs(np.diff(times) / self.value - 1) > JITTER).any()
        return is_even and (len(times) < 10 or math.isclose(usual_interval(np.diff(times)), self.value, rel_tol=0.1))

    def require_fit(self, role: str, times: Array) -> None:
        if not self.fits(times):
            intervals = np.diff(times)
            worst = intervals[np.nanargmax(np.abs(intervals - self.value))]
            raise ValueError(
                f"{role} must have a row for each step of {self}, and has rows {self._replace(value=worst)} apart; "
                "resample it"
            )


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
        step: SampleTime,
    ) -> None:
        self.step = step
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
        self.all = (*self.observed, *self.inputs)
        self.units = np.ones(len(self.observed))
        """What one unit of each coordinate is in the signal's own."""
        self.units[: len(self.outputs)] = [(each.period or math.tau) / math.tau for each in self.outputs.values()]

    def restated(self, outputs: Mapping[str, Output], inputs: Mapping[str, Input]) -> "Signals":
        return Signals(outputs, inputs, self.disturbances, self.parameters, self.step)

    @property
    def names(self) -> Names:
        return Names(self.observed, tuple(self.inputs))

    def positions(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(map(self.observed.index, names))

    def by_name(self, observations: Array, actions: Array) -> ByName[Array]:
        """[n, size], [n, inputs] -> [n] for each signal, in its own units."""
        return ByName(zip(self.all, [*(observations * self.units).T, *actions.copy().T], strict=True))

    def reading_of(self, observation: Array) -> ByName[float]:
        return ByName(zip(self.observed, (observation * self.units).tolist(), strict=True))

    def inputs_of(self, action: Array) -> ByName[float]:
        return ByName(zip(self.inputs, action.tolist(), strict=True))

    def values(self, reading: Any) -> Array:
        """Of a user's reading, in the signals' own units, and NaN where one is missing."""
        values = self._numbers("the reading", self._entries("the reading", reading), self.observed)
        lowest, highest = self._valid_ranges
        return np.where(np.isfinite(values) & (values >= lowest) & (values <= highest), values, np.nan)

    @functools.cached_property
    def _valid_ranges(self) -> Array:
        ranges = np.array([each.valid for each in self.outputs.values()] + [(None, None)] * len(self.exogenous), float)
        return np.where(np.isnan(ranges), [-np.inf, np.inf], ranges).T

    def require_whole(self, values: Array, role: str) -> None:
        for i in np.flatnonzero(np.isnan(values)):
            raise ValueError(f"{role} must be whole, and {self.observed[i]!r} is missing or not valid in it")

    def action(self, inputs: Any, role: str, otherwise: Array | None = None) -> Array:
        """An input that is left out has its value in `otherwise`. Without that, all must be there."""
        entries, names = self._entries(role, inputs), tuple(self.inputs)
        if otherwise is not None:
            self._require_some(role, entries, names, has_extras=not isinstance(inputs, Mapping))
            entries = self.inputs_of(otherwise) | entries
        values = self._numbers(role, entries, names)
        for i in np.flatnonzero(~np.isfinite(values)):
            raise ValueError(f"{role} must have a finite number for {names[i]!r}, got {entries[names[i]]!r}")
        return values

    def held_by_hand(self, manual: Iterable[str], standing: Array | None) -> Array | None:
        """Where those inputs stand, and NaN for the others; or None if there are none."""
        names = _checked_names("manual", manual)
        for name in names:
            if name not in self.inputs:
                raise UnknownName(f"manual has {name!r}, which is no input{suggestion(name, self.inputs)}")
        if not names:
            return None
        if standing is None:
            raise ValueError("manual at a run's first step needs applied=, with where all the actuators stand")
        return np.where(np.isin(list(self.inputs), names), standing, np.nan)

    def warn_of_units(self, role: str, actions: Array, *, stacklevel: int) -> None:
        """If any of these rows is well outside the inputs' ranges."""
        for (name, each), values in zip(self.inputs.items(), actions.T, strict=True):
            slack = SLACK * (each.high - each.low or abs(each.high))
            if ((values < each.low - slack) | (values > each.high + slack)).any():
                warnings.warn(
                    f"{role} has {name!r} outside its range of {each.low:g} to {each.high:g}; are the units the same?",
                    stacklevel=stacklevel + 1,
                )

    def preview(self, given: Any, present: Array) -> Array:
        """[steps, exogenous]. A signal that it has no value for holds the one in the observation `present`."""
        if not self.exogenous:
            raise ValueError("preview is of set-points, parameters and disturbances, and this controller has none")
        entries, is_frame = self._entries("preview", given), isinstance(given, pd.DataFrame)
        self._require_some("preview", entries, self.exogenous, has_extras=not isinstance(given, Mapping))
        if is_frame and given.index.dtype.kind in "mM" and len(given):
            self.step.require_fit("preview", (given.index - given.index[0]).total_seconds().to_numpy())
        parts = [
            _future(name, entries.get(name, ()), now)
            for name, now in zip(self.exogenous, present[len(self.outputs) :], strict=True)
        ]
        steps = np.arange(max(map(len, parts)))
        return np.column_stack([part.take(steps, mode="clip") for part in parts])

    def preview_at(self, given: Any, now: float | pd.Timestamp | pd.Timedelta, present: Array) -> Any:
        """A frame with times, as one with a row for each step after `now`. Each value holds until the next."""
        if not (isinstance(given, pd.DataFrame) and given.index.dtype.kind in "mM" and len(given)):
            return given
        try:
            ahead = pd.TimedeltaIndex(given.index - now).total_seconds().to_numpy() / self.step.value
        except TypeError:
            raise ValueError(
                f"preview must have times of the same kind as time, {now!r}; got {given.index[0]!r}"
            ) from None
        if np.isnan(ahead).any():
            raise ValueError("preview must have a time in each row")
        steps = np.arange(1, np.clip(np.ceil(ahead.max()), 1, LONGEST_HORIZON) + 1)
        order = np.argsort(ahead, kind="stable")
        rows = np.searchsorted(ahead[order], steps + JITTER, "right") - 1
        values = self.preview(given.reset_index(drop=True), present)[order]
        values = np.where(rows[:, None] < 0, present[len(self.outputs) :], values[rows])
        return pd.DataFrame(values, columns=list(self.exogenous))

    def table(self, frame: pd.DataFrame, role: str, names: Sequence[str], time: str | None = None) -> Array:
        """[rows, names] of a user's frame, with angles in radians and NaN for what is missing."""
        found, others, columns = names_in(frame, role), [*self.all, time], []
        if not len(frame):
            raise ValueError(f"{role} has no rows")
        for name in names:
            if spelling(name, found, others) is None:
                cause = misread_header(frame, name)
                raise UnknownName(f"{role} lacks {name!r}{cause}") if cause else self._lacking(role, name, found)
            values = numbers_in(column(frame, name, "the controller", others))
            columns.append(self._valid_values(name, values, role) if name in self.outputs else values)
        return np.reshape(columns, (len(names), len(frame))).T

    def held_in(self, frame: pd.DataFrame, role: str) -> list[str]:
        """The exogenous signals that a user's frame leaves out."""
        found = names_in(frame, role)
        spellings = {name: spelling(name, found, self.all) for name in self.all}
        lacking = [name for name in self.exogenous if spellings[name] is None]
        self._refuse_typos(
            role, [each for each in found if each not in spellings.values()], lacking, cutoff=LIKELY_TYPO
        )
        return lacking

    def _valid_values(self, name: str, values: Array, role: str) -> Array:
        valid = self.outputs[name].valid
        is_valid = _is_within(values, valid)
        if not is_valid.any() and not np.isnan(values).all():
            raise ValueError(f"{role} has no value of {name!r} within its valid={valid}; are the units the same?")
        return np.asarray(np.where(is_valid, values, np.nan) / self.units[self.observed.index(name)])

    def _entries(self, role: str, given: Any) -> dict[str, Any]:
        """Spaces around a name do not count, as headers often have them."""
        labelled = given if isinstance(given, Mapping | pd.Series | pd.DataFrame) else by_label(given)
        if labelled is None:
            raise TypeError(f"{role} must be a dict, or pandas' row or frame, with the signals' names; got {given!r}")
        entries = {}
        for label, value in labelled.items():
            name = str(label).strip()
            if name in entries and name in self.all:
                raise ValueError(f"{role} has {name!r} twice")
            entries[name] = value
        return entries

    def _numbers(self, role: str, entries: Mapping[str, Any], names: Sequence[str]) -> Array:
        for name in names:
            if name not in entries:
                raise self._lacking(role, name, entries)
        return np.array([_number(role, name, entries[name]) for name in names])

    def _lacking(self, role: str, name: str, found: Collection[str]) -> UnknownName:
        nearest = nearest_name(name, [each for each in found if each not in self.all], cutoff=ALIKE)
        hint = f"; the nearest name in it is {nearest!r}" if nearest else f"; it has {reprlib.repr(list(found))}"
        return UnknownName(f"{role} lacks {name!r}{hint}")

    def _require_some(self, role: str, entries: Mapping[str, Any], names: Sequence[str], *, has_extras: bool) -> None:
        """A name that is no signal may have been meant for one that is left out. A log's rows have extras anyway."""
        lacking = [name for name in names if name not in entries]
        self._refuse_typos(role, entries, lacking, cutoff=LIKELY_TYPO if has_extras else 0.0)
        if entries and len(lacking) == len(names):
            raise UnknownName(f"{role} has none of {list(names)}")

    def _refuse_typos(self, role: str, found: Iterable[str], lacking: Sequence[str], *, cutoff: float) -> None:
        for name in found:
            if name not in self.all and (meant := nearest_name(name, lacking, cutoff=cutoff)):
                raise UnknownName(f"{role} has {name!r}, which is no signal; did you mean {meant!r}?")


def names_in(frame: pd.DataFrame, role: str) -> list[str]:
    """Of its columns and its index's levels, without the spaces around them."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"{role} must be a pandas DataFrame, such as pd.read_csv gives; got {type(frame).__name__}")
    return [str(name).strip() for name in (*frame.columns, *frame.index.names) if name is not None]


def _is_within(values: Array, limits: Range) -> Array:
    low, high = limits
    return np.asarray((values >= (-np.inf if low is None else low)) & (values <= (np.inf if high is None else high)))


def _number(role: str, name: str, given: Any) -> float:
    """NaN for all that is blank in a log."""
    if isinstance(given, float):
        return given
    if given is pd.NA or given is np.ma.masked or (isinstance(given, str) and not given.strip()):
        return math.nan
    try:
        return float(np.asarray(given, dtype=float).item())
    except (OverflowError, TypeError, ValueError):
        raise ValueError(f"{role} must have one number for {name!r}, or NaN if it is missing; got {given!r}") from None


def require_limits_kept(stored: Signals, given: Signals, method: str) -> None:
    """Whoever restates a signal to change one field easily forgets another."""
    lost = [
        f"the limits {old.limits} of {name!r}"
        for name, old in stored.outputs.items()
        if any(a is not None and b is None for a, b in zip(old.limits, given.outputs[name].limits, strict=True))
    ]
    lost += [
        f"the rate {old.rate} of {name!r}"
        for name, old in stored.inputs.items()
        if old.rate and not given.inputs[name].rate
    ]
    lost += [
        f"the hold {old.hold} of {name!r}"
        for name, old in stored.inputs.items()
        if old.hold > 1 == given.inputs[name].hold
    ]
    if lost:
        raise ValueError(f"{method} would lose {' and '.join(lost)}. State that again; to lift it, give a loose one")


def _future(name: str, given: Any, present: float) -> Array:
    try:
        values = np.array(given, dtype=float, ndmin=1)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"preview must have numbers for {name!r}: {error}") from None
    if values.ndim > 1:
        raise ValueError(f"preview must have one number for {name!r} at each step, got the shape {values.shape}")
    for row in np.flatnonzero(~np.isfinite(values)):
        raise ValueError(f"preview must have a finite number for {name!r} at each step, got {values[row]} in row {row}")
    return values if len(values) else np.array([present])


def _require_name(role: str, name: object) -> None:
    if not isinstance(name, str) or not name or name != name.strip():
        raise ValueError(f"{role} must be a signal's name, as text with no spaces around it; got {name!r}")


def _checked_names(role: str, given: Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, Mapping) or not np.iterable(given):
        raise ValueError(f"{role} must be a list of names, got {given!r}")
    names = (given,) if isinstance(given, str) else tuple(given)
    for name in names:
        _require_name(f"each of {role}", name)
    return tuple(sorted(names)) if isinstance(given, set | frozenset) else names  # a set's order varies by process


def _checked_signals(role: str, given: Mapping[str, Value], kind: type[Value]) -> dict[str, Value]:
    if not isinstance(given, Mapping) or not given or not all(isinstance(each, kind) for each in given.values()):
        raise ValueError(f"{role} must be a dict from names to {kind.__name__}(...), with one at least; got {given!r}")
    _checked_names(role, list(given))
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
