"""Changes to limits, weights and move costs while a run goes on."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

from gp_control.checks import UnknownName, suggestion
from gp_control.signals import Input, Output, Signals, require_limits_kept

FIXED = "track", "period", "integer"  # the model or the plan rests on them
FIELDS = {"limits": ("outputs", "limits"), "weights": ("outputs", "weight"), "move_costs": ("inputs", "move_cost")}
KEYWORDS = *FIELDS, "outputs", "inputs", "risk"


class Change(NamedTuple):
    """Of one field of a signal; or with no signal, of the risk."""

    signal: str | None
    field: str
    before: Any
    after: Any


def tuned(signals: Signals, changes: Mapping[str, Any]) -> Signals:
    """`changes` are the keywords of `Run.tune`."""
    for keyword in changes:
        if keyword not in KEYWORDS:
            raise TypeError(f"tune takes {', '.join(KEYWORDS)}, and not {keyword!r}{suggestion(keyword, KEYWORDS)}")
    outputs = signals.outputs | _of_known("outputs", changes.get("outputs", {}), signals.outputs)
    inputs = signals.inputs | _of_known("inputs", changes.get("inputs", {}), signals.inputs)
    restated = signals.restated(outputs, inputs)
    for change in _changes_of_signals(signals, restated):
        if change.field in FIXED:
            raise ValueError(f"tune must keep {change.field}={change.before!r} of {change.signal!r}")
    require_limits_kept(signals, restated, "tune")

    groups: dict[str, dict[str, Any]] = {"outputs": outputs, "inputs": inputs}
    for keyword, (group, field) in FIELDS.items():
        for name, value in _of_known(keyword, changes.get(keyword, {}), groups[group]).items():
            groups[group][name] = replace(groups[group][name], **{field: value})
    return signals.restated(outputs, inputs)


def changes_between(first: tuple[Signals, float], last: tuple[Signals, float]) -> list[Change]:
    """Each has a risk beside its signals."""
    of_risk = [Change(None, "risk", first[1], last[1])] if first[1] != last[1] else []
    return _changes_of_signals(first[0], last[0]) + of_risk


def with_changes(signals: Signals, risk: float, changes: Iterable[Change]) -> tuple[Signals, float]:
    """A setting that has been given another value since keeps that, as the later word."""
    both: dict[str, Any] = {**signals.outputs, **signals.inputs}
    changed: dict[str, dict[str, Any]] = {name: {} for name in both}
    for signal, field, before, after in changes:
        if signal is None:
            risk = after if risk == before else risk
        elif getattr(both[signal], field) == (tuple(before) if isinstance(before, list) else before):
            changed[signal][field] = after
    outputs, inputs = (
        {name: replace(both[name], **changed[name]) for name in group} for group in (signals.outputs, signals.inputs)
    )
    return signals.restated(outputs, inputs), risk


def _changes_of_signals(first: Signals, last: Signals) -> list[Change]:
    old: dict[str, Output | Input] = {**first.outputs, **first.inputs}
    new: dict[str, Output | Input] = {**last.outputs, **last.inputs}
    every = (
        Change(name, each.name, getattr(old[name], each.name), getattr(new[name], each.name))
        for name in old
        for each in fields(old[name])
    )
    return [change for change in every if change.before != change.after]


def _of_known(keyword: str, given: Any, known: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError(f"{keyword} must be a dict by the signals' names, which are {', '.join(known)}; got {given!r}")
    for name in given:
        if name not in known:
            raise UnknownName(f"{keyword} has {name!r}, which is none of {', '.join(known)}{suggestion(name, known)}")
    return dict(given)
