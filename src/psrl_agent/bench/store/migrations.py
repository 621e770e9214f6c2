"""Reading what earlier releases stored."""

import contextlib
import functools
import importlib
import inspect
from typing import Any

from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent.bench.specs.digests import digest
from psrl_agent.bench.specs.spec import WIDE_SEEDS, AgentSpec

RENAMED = "psrl_agent.theory.watched:", "psrl_agent.theory.variants:"


def brought_up_to_date(contents: dict[str, Any]) -> dict[str, Any]:
    """A list of runs or a run, changed in place."""
    for env in contents["envs"].values() if "envs" in contents else [contents["env"]] if "env" in contents else ():
        if env["id"] not in CATALOG:
            env.setdefault("seed_bits", WIDE_SEEDS)
        for agent in env["agents"].values() if "envs" in contents else [contents["agent"]]:
            agent["name"] = agent["name"].replace(*RENAMED)
    return contents


def module_digest(spec: AgentSpec) -> str:
    """All that a run without `code` knows of its agent: its module if it is named, or else the function itself."""
    return digest(_code(spec.factory or importlib.import_module(spec.name.partition(":")[0])), 8)


def _code(code: Any) -> Any:
    if isinstance(code, functools.partial):
        return [_code(code.func), outline(code.args), outline(code.keywords)]
    source = getattr(getattr(code, "__code__", None), "co_code", b"").hex()
    with contextlib.suppress(OSError, TypeError):
        source = inspect.getsource(code)
    bound = []
    if inspect.isfunction(code):
        bound = [outline(part) for part in (code.__defaults__, inspect.getclosurevars(code).nonlocals)]
    return [source, *bound] if bound else source


def outline(value: Any) -> Any:
    """Plain data as it is, and anything else by the name of its type."""
    if isinstance(value, list | tuple):
        return [outline(each) for each in value]
    if isinstance(value, dict):
        return {str(key): outline(each) for key, each in value.items()}
    return repr(value) if isinstance(value, int | float | str | None) else type(value).__name__
