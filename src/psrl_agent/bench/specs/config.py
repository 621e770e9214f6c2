"""Benchmarks and their sweeps, described in TOML. docs/benchmarks.md has the keys."""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from psrl_agent.bench.specs.spec import LONGEST_LABEL, AgentSpec, Comparison, EnvSpec, Extras
from psrl_agent.bench.specs.spelling import known_keys, known_name, lower_choices

EXTRAS = ("trajectories", "columns", "evaluate_every")
SHARED_KEYS = ("agents", "episodes", "seeds", "first_seed", *EXTRAS)
LARGEST_FILE = 2**20
LARGEST_SWEEP = 200

# Strings and comments match first, so that only bare words reach the group.
_BOOLEANS = re.compile(r'''(?is)"""(?:\\.|.)*?"""|'{3}.*?'{3}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|\b(true|false)\b''')


def read_config(path: Path) -> list[Comparison]:
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    try:
        if len(data) > LARGEST_FILE:
            raise ValueError(f"it is larger than the limit of {LARGEST_FILE:,} bytes")
        return parse_config(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: save it as UTF-8; {error}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def parse_config(text: str) -> list[Comparison]:
    text = _BOOLEANS.sub(lambda match: match[0].lower() if match[1] else match[0], text)
    shared = known_keys("key", tomllib.loads(text), ("envs", *SHARED_KEYS))
    if "envs" not in shared:
        raise ValueError('it names no environment; add envs = ["GPMDP-v0"], or an [[envs]] table with an id')
    comparisons = []
    for table in _tables("envs", shared.pop("envs"), ("id", "arguments", "label", "sweep", *SHARED_KEYS)):
        table = shared | table
        agents = _agents(table.pop("agents")) if "agents" in table else None
        extras = Extras(**{key: table.pop(key) for key in EXTRAS if key in table})
        comparisons += [Comparison(EnvSpec(**fields), agents, extras) for fields in combinations(table, "arguments")]
    return comparisons


def _agents(value: object) -> list[AgentSpec]:
    tables = _tables("agents", value, ("name", "settings", "label", "sweep"))
    return [AgentSpec(**fields) for table in tables for fields in combinations(table, "settings")]


def _tables(section: str, value: object, keys: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """A list of tables. One alone will do for the list, and the value of its first key for a table."""
    if value == []:
        raise ValueError(f"{section} is empty")
    entries = value if isinstance(value, list) else [value]
    for entry in entries:
        if not isinstance(entry, str | dict):
            raise ValueError(f"each of {section} must be a name or a table, got {entries!r}")
        table = {keys[0]: entry} if isinstance(entry, str) else known_keys(f"key in {section}", entry, keys)
        if keys[0] not in table:
            raise ValueError(f"each table in {section} needs the key {keys[0]!r}, got {entry!r}")
        yield table


def combinations(table: dict[str, Any], target: str) -> Iterator[dict[str, Any]]:
    """One table for each combination of the values in `sweep`, which join those in `target` and the label."""
    sweep = dict(_dotted(table.pop("sweep", {}), ""))
    fixed = table.get(target, {})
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


def swept_values(keys: Sequence[str], settings: Mapping[str, object]) -> dict[str, object]:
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


def _dotted(sweep: object, prefix: str) -> Iterator[tuple[str, list[object]]]:
    """Without quotes, TOML reads a dotted key as tables within tables."""
    if prefix and isinstance(sweep, list) and sweep:
        yield prefix[:-1], sweep
    elif isinstance(sweep, dict) and (sweep or not prefix):
        for key, values in sweep.items():
            yield from _dotted(values, f"{prefix}{key}.")
    else:
        raise ValueError(f"sweep must give a list of values for each name, as in noise_std = [0.1, 0.2], got {sweep!r}")


def _with(table: dict[str, Any], path: list[str], value: object, clash: str) -> dict[str, Any]:
    key = known_name("key", path[0], table, strict=False)
    inner = table.get(key, {})
    if key.lower() == "planner" and isinstance(inner, str):
        inner = {"name": inner}
    if not isinstance(inner, dict) or (len(path) == 1 and key in table):
        raise ValueError(clash)
    return table | {key: _with(inner, path[1:], value, clash) if path[1:] else value}
