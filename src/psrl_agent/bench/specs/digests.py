"""Digests of a user's functions and objects, which change when what a worker would run changes.

Code counts by its source, without comments, docstrings and layout, so a digest is the same on every version of Python.
What a worker imports by name counts with the modules that this runs. What is sent to it, as a lambda or a function of
the running script is, counts with the values that it refers to. An object counts as it is pickled.
"""

import ast
import dataclasses
import enum
import hashlib
import importlib.util
import inspect
import json
import linecache
import symtable
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Set
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType

import gymnasium as gym
import numpy as np
import torch

from psrl_agent.importing import is_ours, is_users_own

LENGTH = 12
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Scheme(enum.StrEnum):
    """What a digest of code could see. It is stored as scheme:digest, and earlier releases stored no scheme."""

    NAMED = "named"
    """All its code is imported by name. Earlier releases gave that the same digest."""
    INLINE = "inline"
    """Some is sent to workers. Earlier releases digested the bytecode of that."""
    PARTIAL = "partial"
    """Some has no source to read, so an edit may leave the digest as it is."""


def digest(value: object, length: int) -> str:
    """Of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def digest_of_object(value: object) -> str:
    """Of a setting or an argument."""
    walk = _Walk()
    return walk.marked(walk.of(value))


def digest_of_function(function: str | Callable[..., object]) -> str:
    """Of an agent's factory or a column, which may be named as module:function."""
    walk = _Walk()
    return walk.marked(walk.of_entry_point(function))


def digest_of_registration(registered: gym.envs.registration.EnvSpec) -> str:
    walk = _Walk()
    maker = registered.entry_point
    if isinstance(maker, str) and (maker.startswith("__main__:") or _is_own_module(maker.partition(":")[0])):
        maker = walk.of_entry_point(maker)
    return walk.marked(walk.of([maker, registered.kwargs, registered.additional_wrappers]))


def is_same_code(first: str, second: str) -> bool | None:
    """None if these digests cannot tell."""
    schemes = {first.rpartition(":")[0], second.rpartition(":")[0]}
    if without_scheme(first) == without_scheme(second):
        return None if Scheme.PARTIAL in schemes else True
    if "" in schemes and not schemes <= {"", Scheme.NAMED}:
        return None
    return False


def without_scheme(code: str) -> str:
    return code.rpartition(":")[2]


class _Walk:
    """Digests a value, by those of its parts."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, str]] = {}  # each value is kept, so that its id stays its own
        self._schemes = {Scheme.NAMED}

    def marked(self, found: str) -> str:
        weakest = next(scheme for scheme in reversed(Scheme) if scheme in self._schemes)
        return f"{weakest}:{found}"

    def of(self, value: object) -> str:
        if isinstance(value, int | float | complex | str | bytes | None):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"
            parts = [self.of(part) for part in self._parts(value)]
            self._seen[id(value)] = value, digest([type(value).__name__, *parts], LENGTH)
        return self._seen[id(value)][1]

    def of_entry_point(self, function: str | Callable[..., object]) -> str:
        """Its own module counts even if that is installed."""
        if isinstance(function, str):
            module, _, name = function.partition(":")
        elif named := _importable_as(function):
            module, name = named
        else:
            return self.of(function)
        if module == "__main__":
            return self.of(getattr(sys.modules[module], name, name))
        sources = None if is_ours(module) else _sources_of(module, name.partition(".")[0])
        return digest([name, sources], LENGTH)

    def _parts(self, value: object) -> list[object]:
        if isinstance(value, torch.Tensor):
            value = value.detach().cpu().numpy()
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()]
        if type(value) is list or type(value) is tuple:
            return list(value)
        if isinstance(value, Set):
            return [*sorted(map(self._of_member, value))]
        if type(value) is dict:  # torch numbers its hooks as they are made
            return [item for item in value.items() if not str(item[0]).endswith("_hooks")]
        if isinstance(value, ModuleType):
            return [value.__name__, _is_own_module(value.__name__) and _sources_of(value.__name__)]
        if named := _importable_as(value):
            module, name = named
            return [module, name, _is_own_module(module) and _sources_of(module, name.partition(".")[0])]
        if isinstance(value, FunctionType):
            return self._parts_of_function(value)
        if isinstance(value, type):
            return self._parts_of_class(value)
        if isinstance(value, MethodType | staticmethod | classmethod | property):
            return [getattr(value, name, None) for name in ("__func__", "__self__", "fget", "fset")]
        return _as_pickled(value)

    def _of_member(self, value: object) -> str:
        """A set's order differs between processes, so each member gets a walk of its own."""
        walk = _Walk()
        found = walk.of(value)
        self._schemes |= walk._schemes
        return found

    def _parts_of_function(self, function: FunctionType) -> list[object]:
        self._schemes.add(Scheme.INLINE)
        closure = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
        bound = [function.__defaults__, function.__kwdefaults__, vars(function), closure]
        code = function.__code__
        scope = function.__globals__
        if _is_from_a_library(function) and code.co_name != "<lambda>":  # such as a decorator's wrapper
            return [scope["__name__"], code.co_qualname, *bound]
        if nodes := _nodes_of(function):
            read = {name for node in nodes for name in _globals_read(node, code.co_freevars)}
            imports = {name for node in nodes for name in _imports(node, scope.get("__package__") or "")}
            sources = [_text_of(node) for node in nodes]
        else:
            self._schemes.add(Scheme.PARTIAL)
            read = set(_names_in(code))
            imports = set()
            sources = []
        values = {name: scope[name] for name in sorted(read) if name in scope}
        modules = [_sources_of(name) for name in sorted(imports) if _is_own_module(name)]
        return [sources, *bound, values, modules]

    def _parts_of_class(self, kind: type) -> list[object]:
        self._schemes.add(Scheme.INLINE)
        members = {name: member for name, member in vars(kind).items() if _is_written_by_user(name, member)}
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        return [kind.__bases__, members, {field.name: [field.default, field.default_factory] for field in fields}]


def _is_from_a_library(function: FunctionType) -> bool:
    module = str(function.__globals__.get("__name__"))
    file = function.__globals__.get("__file__")
    return module != "__main__" and file is not None and not is_users_own(module, file)


def _is_written_by_user(name: str, member: object) -> bool:
    """What Python adds to a class, such as the methods of a dataclass, differs between its versions."""
    if not name.startswith(("__", "_abc")):
        return True
    if not callable(member) or name.startswith("__annotate"):
        return False
    function = inspect.unwrap(member)
    if not isinstance(function, FunctionType):
        return True
    module = str(function.__module__)
    is_generated = "__create_fn__" in function.__code__.co_qualname or module.startswith("namedtuple_")
    return not is_generated and not _is_from_a_library(function)


def _as_pickled(value: object) -> list[object]:
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # such as an open file, which no worker gets either
        return list(value.items()) if isinstance(value, Mapping) else []
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _importable_as(value: object) -> tuple[str, str] | None:
    """Its module and its name there, if those lead back to it."""
    module = getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)) or module == "__main__":
        return None
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return (module, name) if found is value else None


# The source of one function


def _nodes_of(function: FunctionType) -> list[FunctionNode]:
    """Its definition, from a file or a notebook's cell; or several, if Python keeps no columns to tell them apart."""
    code = function.__code__
    if code.co_filename in ("<string>", "<stdin>"):  # many pieces of code share these names
        return []
    linecache.checkcache(code.co_filename)
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    except SyntaxError:
        return []
    nodes = [node for node in ast.walk(tree) if isinstance(node, FunctionNode) and _starts_like(node, code)]
    around = [node for node in nodes if isinstance(node, ast.Lambda) and _holds(node.body, code)]
    return [around[-1]] if around else nodes  # the walk meets outer lambdas first


def _starts_like(node: FunctionNode, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return ("<lambda>", node.lineno) == (code.co_name, code.co_firstlineno)
    first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
    return (node.name, first_line) == (code.co_name, code.co_firstlineno)


def _holds(body: ast.expr, code: CodeType) -> bool:
    """Whether any of the code comes from that part of the source."""
    start = body.lineno, body.col_offset
    end = body.end_lineno, body.end_col_offset
    return any(
        start <= (line, column) < (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if column is not None and end_column
    )


def _globals_read(node: FunctionNode, enclosing: tuple[str, ...]) -> set[str]:
    """The global names in its body. `enclosing` are the variables that it takes from the functions around it."""
    source = f"def around({', '.join(enclosing)}):\n{textwrap.indent(ast.unparse(node), ' ')}"
    scopes = symtable.symtable(source, "<function>", "exec").get_children()
    waiting = [inner for scope in scopes for inner in scope.get_children()]
    names = set()
    while waiting:
        scope = waiting.pop()
        if scope.get_name() != "__annotate__":
            names |= {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
            waiting += scope.get_children()
    return names


def _names_in(code: CodeType) -> Iterator[str]:
    """Without a source, globals cannot be told from attributes."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


# The source of modules


def _sources_of(module: str, name: str | None = None) -> dict[str, str]:
    """Of `module` and of the user's own modules that it imports, from the disk, as a worker will read them.

    Given a `name` in `module`, the functions and classes there that it cannot reach are left out.
    """
    found: dict[str, str] = {}
    waiting = [module]
    while waiting:
        each = waiting.pop()
        if each in found or (file := _file_of(each)) is None:
            continue
        if file.suffix != ".py":
            found[each] = file.read_bytes().hex()
            continue
        tree = ast.parse(file.read_bytes())
        if each == module and name:
            tree.body = _reached(tree.body, name)
        tree = _WithoutProse().visit(tree)
        package = each if file.stem == "__init__" else each.rpartition(".")[0]
        waiting += filter(_is_own_module, _imports(tree, package))
        found[each] = _text_of(tree)
    return found


def _is_own_module(module: str) -> bool:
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
    names = {name}
    kept: list[ast.stmt] = []

    def is_reached(statement: ast.stmt) -> bool:
        if not isinstance(statement, Definition) or statement.decorator_list or "globals" in names:
            return True
        bases = set(map(ast.unparse, statement.bases)) if isinstance(statement, ast.ClassDef) else set()
        return statement.name in names or any(isinstance(each, ast.ClassDef) and each.name in bases for each in kept)

    while len(reached := list(filter(is_reached, statements))) > len(kept):
        kept = reached
        names |= {node.id for each in kept for node in ast.walk(each) if isinstance(node, ast.Name)}
    return kept


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Every module that might be meant, with the packages that it lies in."""
    named = [package] if isinstance(tree, ast.Module) else []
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


# Source as text


def _text_of(node: ast.AST) -> str:
    """The node is changed in place."""
    return ast.unparse(_FixedQuotes().visit(_WithoutProse().visit(node)))


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"


class _WithoutProse(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_If(self, node: ast.If) -> ast.AST | None:
        return None if _is_main_block(node) else self.generic_visit(node)


class _FixedQuotes(ast.NodeTransformer):
    """`ast.unparse` quotes f-strings differently from Python 3.12 on, so they are written here, as 3.11 does."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.Name:
        text = self._inside(node)
        free = (quote for quote in ("'", '"', '"""', "'''") if quote not in text and not text.endswith(quote[0]))
        quote = next(free, "'''")
        return ast.Name(f"f{quote}{text}{quote}")

    def _inside(self, node: ast.expr) -> str:
        if isinstance(node, ast.JoinedStr):
            return "".join(map(self._inside, node.values))
        if isinstance(node, ast.Constant):
            escaped = "".join(repr(character)[1:-1] for character in str(node.value))
            return escaped.replace("{", "{{").replace("}", "}}")
        assert isinstance(node, ast.FormattedValue)
        value = ast.unparse(self.visit(node.value))
        if isinstance(node.value, ast.IfExp | ast.Lambda):
            value = f"({value})"
        elif value.startswith("{"):
            value = f" {value}"
        conversion = "" if node.conversion == -1 else f"!{chr(node.conversion)}"
        layout = "" if node.format_spec is None else f":{self._inside(node.format_spec)}"
        return f"{{{value}{conversion}{layout}}}"
