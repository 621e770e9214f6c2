"""Keeping apart gaps to different reference planners."""

from typing import Any


def is_outdated(record: dict[str, Any]) -> bool:
    """Whether a run holds gaps to the sampling planner. Those name no reference. A bandit's are to a search."""
    oracle = record.get("oracle")
    return bool(oracle and not oracle["exact"] and "reference" not in oracle and max(record["episodes"]["steps"]) > 1)
