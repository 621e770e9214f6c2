"""From the header of each older version to that of the next."""

from typing import Any


def from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """Its data have not been screened for outliers."""
    if (world := header["world"]) and world["task"]:
        world = world | {"task": world["task"] | {"horizon": world["horizon"]}}
    return header | {"version": 2, "subclasses": [], "outliers": None, "world": world}


def from_version_2(header: dict[str, Any]) -> dict[str, Any]:
    """Its fits were of another model, so its data are fitted again."""
    return header | {"version": 3, "fits": {}}


MIGRATIONS = {1: from_version_1, 2: from_version_2}
