"""Digests of a user's code."""

import ast
import dis
import hashlib
import importlib.util
import json
import sys
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from psrl_agent.importing import OUR_PACKAGES, is_users_own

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


Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def sources_of(module: str, name: str | None = None) -> dict[str, str]:
    """Of `module` and of the user's own modules that it imports, without comments and layout.

    Given a `name` in `module`, the functions and classes there that it cannot reach are left out.
    """
    found: dict[str, str] = {}
    waiting = [module]
    while waiting:
        if (each := waiting.pop()) in found or (file := _file_of(each)) is None:
            continue
        if file.suffix != ".py":
            found[each] = file.read_bytes().hex()
            continue
        tree = ast.parse(file.read_bytes())
        tree.body = _reached(tree.body, name) if each == module and name else tree.body
        found[each] = ast.unparse(_WithoutProse().visit(tree))
        waiting += filter(is_own_module, _imports(tree, each if file.stem == "__init__" else each.rpartition(".")[0]))
    return found


def is_own_module(module: str) -> bool:
    """Finding a submodule imports its package, so that is judged first."""
    package = module.partition(".")[0]
    if (file := _file_of(package)) and not is_users_own(package, str(file)):
        return False
    return (file := _file_of(module)) is not None and is_users_own(module, str(file))


def _file_of(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin and Path(spec.origin).is_file() else None


def _reached(statements: list[ast.stmt], name: str) -> list[ast.stmt]:
    """A decorator or a base class may register what nothing names."""
    statements = [each for each in statements if not _is_main_block(each)]
    names, kept = {name}, list[ast.stmt]()

    def is_reached(statement: ast.stmt) -> bool:
        if not isinstance(statement, Definition) or statement.decorator_list or "globals" in names:
            return True
        bases = {ast.unparse(base) for base in getattr(statement, "bases", ())}
        return statement.name in names or any(isinstance(each, ast.ClassDef) and each.name in bases for each in kept)

    while len(reached := list(filter(is_reached, statements))) > len(kept):
        kept = reached
        names |= {node.id for each in kept for node in ast.walk(each) if isinstance(node, ast.Name)}
    return kept


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every module that might be meant, with the packages that it lies in."""
    named = [package]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            named += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            named += [".".join(filter(None, (base, node.module, alias.name))) for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            named += [str(each.value) for each in node.args[:1] if isinstance(each, ast.Constant)]
    for parts in (name.split(".") for name in named if name[:1].isidentifier()):
        yield from (".".join(parts[: i + 1]) for i in range(len(parts)))


def _is_main_block(statement: ast.stmt) -> bool:
    is_if = isinstance(statement, ast.If) and not statement.orelse
    return is_if and ast.unparse(getattr(statement, "test", statement)) == "__name__ == '__main__'"


class _WithoutProse(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_If(self, node: ast.If) -> ast.AST | None:
        return None if _is_main_block(node) else self.generic_visit(node)
