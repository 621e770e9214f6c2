"""Readings whose numbers have names: pandas' series and frames, named tuples and structured arrays."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


def by_label(value: Any) -> dict[str, Any] | None:
    """The entries of one reading or the columns of a batch, if they have names."""
    if isinstance(value, np.ndarray | np.void):
        return {name: value[name] for name in value.dtype.names} if value.dtype.names else None
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if not hasattr(value, "iloc") or not all(isinstance(name, str) for name in value.axes[-1]):
        return None
    if not value.axes[-1].is_unique:
        raise ValueError(f"the labels {list(value.axes[-1])} must all differ")
    return {name: each.to_numpy() if hasattr(each, "iloc") else each for name, each in value.items()} or None


class Names(NamedTuple):
    """For tables, figures and messages."""

    observations: tuple[str, ...]
    actions: tuple[str, ...]
    are_given: bool


@dataclass
class Labels:
    """A Box names nothing. So the first labelled observation, or action, gives the order for all later ones."""

    known: dict[str, tuple[str, ...]] = field(default_factory=dict)
    timing: dict[str, str | float | None] = field(default_factory=dict)
    """The `time` and `step` that the last frame was read with, and the `period` of its transitions."""

    def remember(self, **by_role: Any) -> None:
        for role, value in by_role.items():
            if role not in self.known and (columns := by_label(value) or by_label(_first(value))):
                self.known[role] = tuple(columns)

    def in_order(self, role: str, value: Any, name: str) -> Any:
        """Labels that share nothing with the known ones, as `T1_next` beside `T1`, go by position."""
        if (columns := by_label(value)) is None:
            return [self.in_order(role, row, name) for row in value] if by_label(_first(value)) else value
        known = self.known.get(role, ())
        order = known if known and set(known) <= set(columns) else tuple(columns)
        if any(label in known and known.index(label) != i for i, label in enumerate(order)):
            raise ValueError(f"{name} has the labels {list(columns)}, but the agent knows {list(known)}")
        parts = [columns[label] for label in order]
        are_floats = all(getattr(part, "dtype", "") == "float64" for part in parts)  # a long log is not boxed
        return np.moveaxis(np.array(parts, dtype=float if are_floats else object), 0, -1)


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and value else None
