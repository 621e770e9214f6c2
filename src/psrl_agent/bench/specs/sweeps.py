"""A sweep's combinations, and the values that its dotted keys lead to."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from psrl_agent.bench.specs.spec import LONGEST_LABEL
from psrl_agent.bench.specs.spelling import known_name, lower_choices

LARGEST_SWEEP = 200


def combinations(table: dict[str, Any], target: str) -> Iterator[dict[str, Any]]:
    """One table for each combination of the values in `sweep`, which join those in `target` and the label."""
    sweep, fixed = dict(_dotted(table.pop("sweep", {}), "")), table.get(target, {})
    if not sweep or not isinstance(fixed, dict):
        yield table
        return
    if (size := math.prod(map(len, sweep.values()))) > LARGEST_SWEEP:
        raise ValueError(f"a sweep has {size:,} combinations; the limit is {LARGEST_SWEEP}")
    for values in itertools.product(*sweep.values()):
        merged, suffix = fixed, ""
        for key, value in zip(sweep, values, strict=True):
            merged = _with(merged, key.split("."), value, f"{key} is in both sweep and {target}")
            (shown,) = lower_choices({key.lower().rpartition(".")[2]: value}).values()
            suffix += f" {key.lower()}={shown}"
        yield table | {
            target: merged,
            "label": f"{table.get('label', '')}{suffix[:LONGEST_LABEL]}",
            "_swept": (*sweep,),
        }


def swept_values(keys: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """By the keys as the settings spell them."""
    found = {}
    for key in keys:
        value: Any = settings
        path = []
        for part in key.split("."):
            path.append(known_name("swept key", part, value))
            value = value[path[-1]]
        found[".".join(path)] = value
    return found


def _dotted(sweep: Any, prefix: str) -> Iterator[tuple[str, list[Any]]]:
    """Without quotes, TOML reads a dotted key as tables within tables."""
    if prefix and isinstance(sweep, list) and sweep:
        yield prefix[:-1], sweep
    elif isinstance(sweep, dict) and (sweep or not prefix):
        for key, values in sweep.items():
            yield from _dotted(values, f"{prefix}{key}.")
    else:
        raise ValueError(f"sweep must give a list of values for each name, as in noise_std = [0.1, 0.2], got {sweep!r}")


def _with(table: dict[str, Any], path: list[str], value: Any, clash: str) -> dict[str, Any]:
    key = known_name("key", path[0], table, strict=False)
    inner = table.get(key, {})
    if key.lower() == "planner" and isinstance(inner, str):
        inner = {"name": inner}
    if not isinstance(inner, dict) or (len(path) == 1 and key in table):
        raise ValueError(clash)
    return table | {key: _with(inner, path[1:], value, clash) if path[1:] else value}
