"""Digests of a user's functions and objects, which change when what a worker would run changes.

What a worker imports by name is judged by its source. What is sent to it, as a lambda or a function of the running
script is, is judged by its bytecode and by the values that it refers to.
"""

import dis
import hashlib
import json
import sys
from collections.abc import Iterator, Mapping, Set
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from psrl_agent.bench.specs.sources import is_own_module, sources_of
from psrl_agent.importing import OUR_PACKAGES

LENGTH = 12


def digest(value: Any, length: int) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def fingerprint(value: Any) -> str:
    return _Walk().of(value)


def fingerprint_of_function(function: Any) -> str:
    """It may be named as module:function. Its own module counts even if that is installed."""
    module, name = function.split(":", 1) if isinstance(function, str) else _importable_as(function) or ("", "")
    if not module or module == "__main__":
        return fingerprint(getattr(sys.modules["__main__"], name, name) if module else function)
    is_ours = module.partition(".")[0] in OUR_PACKAGES
    return digest([name, None if is_ours else sources_of(module, name.partition(".")[0])], LENGTH)


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, str]] = {}  # each value is kept, so that its id stays its own

    def of(self, value: Any) -> str:
        if isinstance(value, int | float | complex | str | bytes | None):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"
            self._seen[id(value)] = value, digest([type(value).__name__, *map(self.of, _parts(value))], LENGTH)
        return self._seen[id(value)][1]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()]
    if type(value) in (list, tuple):
        return list(value)
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if type(value) is dict:  # torch numbers its hooks as they are made
        return [item for item in value.items() if not str(item[0]).endswith("_hooks")]
    if isinstance(value, ModuleType):
        return [value.__name__, is_own_module(value.__name__) and sources_of(value.__name__)]
    if named := _importable_as(value):
        return [*named, is_own_module(named[0]) and sources_of(named[0], named[1].partition(".")[0])]
    if isinstance(value, FunctionType):
        return _of_function(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if not k.startswith(("__", "_abc")) or callable(v)}
        return [value.__bases__, members]
    if isinstance(value, MethodType | staticmethod | classmethod | property):
        return [getattr(value, name, None) for name in ("__func__", "__self__", "fget", "fset")]
    return _as_pickled(value)


def _of_function(function: FunctionType) -> list[Any]:
    instructions = list(_instructions(function.__code__))
    read = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    imported = [each.argval for each in instructions if each.opname == "IMPORT_NAME"]
    members = [each.argval for each in instructions if each.opname == "IMPORT_FROM"]
    modules = [*imported, *(f"{module}.{member}" for module in imported for member in members)]
    return [
        *(function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)),
        [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()],
        {name: function.__globals__[name] for name in sorted(read) if name in function.__globals__},
        [sources_of(module) for module in modules if module[:1].isidentifier() and is_own_module(module)],
    ]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        yield from _instructions(inner) if isinstance(inner, CodeType) else ()


def _as_pickled(value: Any) -> list[Any]:
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # such as an open file, which no worker gets either
        return list(value.items()) if isinstance(value, Mapping) else []
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _importable_as(value: Any) -> tuple[str, str] | None:
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)) or module == "__main__":
        return None
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return (module, name) if found is value else None
