"""The package declares what it imports."""

import ast
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pandas.compat._optional import VERSIONS

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = {canonicalize_name(each.name): each for each in map(Requirement, PROJECT["dependencies"])}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (name.partition(".")[0] for name in names)


def test_every_import_is_declared():
    modules = {name for path in ROOT.glob("src/**/*.py") for name in imported_by(path)}
    modules -= {*sys.stdlib_module_names, "gp_control", "gp_mdp_envs", "psrl_agent"}
    modules -= {"_typeshed", "distributed"}  # mypy's, and the dask extra's
    owners = metadata.packages_distributions()
    assert [name for name in modules if not REQUIRED.keys() & set(map(canonicalize_name, owners[name]))] == []


def test_our_lowest_jinja2_is_one_that_pandas_accepts():
    (lowest,) = re.findall(r">=([\d.]+)", str(REQUIRED["jinja2"].specifier))
    assert Requirement(f"jinja2>={VERSIONS['jinja2']}").specifier.contains(lowest)
