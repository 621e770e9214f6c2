"""The source that a user's module runs. It is read from the disk, as a worker will read it."""

import ast
import importlib.util
from collections.abc import Iterator
from pathlib import Path

from psrl_agent.importing import is_users_own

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
