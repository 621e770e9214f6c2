"""Matching names as users type them to the names that exist."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from gp_control.checks import suggestion

# Arguments of ours, and of the baselines, whose values are words from a fixed list.
CHOICES = ("kernel", "mean", "prior", "planner", "posterior", "sampler", "region", "device", "ent_coef")


def known_name(what: str, name: str, known: Collection[str], *, strict: bool = True) -> str:
    """The known name that is `name` but for letter case. Any other is refused if `strict`, and otherwise kept."""
    by_case = {each.casefold(): each for each in known}
    if name in known or not (strict or name.casefold() in by_case):
        return name
    if name.casefold() in by_case:
        return by_case[name.casefold()]
    if not known:
        raise ValueError(f"unknown {what} {name!r}; there are none")
    listed = f" Known: {', '.join(known)}" if len(known) <= 40 else ""
    raise ValueError(f"unknown {what} {name!r}{suggestion(name, known)}{listed}")


def known_keys(what: str, table: Mapping[str, Any], known: Collection[str], *, strict: bool = True) -> dict[str, Any]:
    spelled: dict[str, Any] = {}
    for typed, value in table.items():
        if (key := known_name(what, typed, known, strict=strict)) in spelled:
            raise ValueError(f"the {what} {key!r} is given twice, in different letter case")
        spelled[key] = value
    return spelled


def lower_choices(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value.lower() if key in CHOICES and isinstance(value, str) else value for key, value in table.items()}


def keywords_of(function: Callable[..., Any]) -> tuple[list[str], bool]:
    """The public keywords that it takes, and whether it takes any others too."""
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and p.name[0] != "_"]
    return names, any(p.kind is p.VAR_KEYWORD for p in parameters)
