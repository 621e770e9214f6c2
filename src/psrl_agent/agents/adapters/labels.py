"""The names that an agent has been given for its observations and actions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gp_control.data.frames import Timing
from gp_control.data.labels import by_label


@dataclass
class Labels:
    """A Box names nothing. So the first labelled observation, or action, gives the order for all later ones."""

    known: dict[str, tuple[str, ...]] = field(default_factory=dict)
    timing: Timing = field(default_factory=Timing)
    """Of the last frame."""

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
