"""Telling when a user's code is no longer what stored runs were made with."""

import contextlib
import functools
import importlib
import inspect
from typing import Any

from psrl_agent.bench.specs.spec import AgentSpec, EnvSpec, digest


def code_version(spec: AgentSpec) -> dict[str, str]:
    """A digest of a user's agent: of its module if it is named, or else of the function and what is bound to it."""
    if not spec._has_factory or (spec.factory is None and spec.name.startswith("psrl_agent.")):
        return {}
    code = spec.factory or importlib.import_module(spec.name.partition(":")[0])
    return {f"code of {spec.label}": digest(_code(code), 8)}


def registration_of(spec: EnvSpec) -> dict[str, Any]:
    """What an id that is not ours stood for, as it can be registered again with other arguments."""
    if (registered := spec._registration) is None:
        return {}
    arguments = {key: _value(value) for key, value in registered.kwargs.items()}
    return {"registration": arguments | {"max_episode_steps": registered.max_episode_steps}}


def _code(code: Any) -> Any:
    if isinstance(code, functools.partial):
        return [_code(code.func), _value(code.args), _value(code.keywords)]
    # Its bytecode is all there is of a function that was typed at a prompt.
    source = getattr(getattr(code, "__code__", None), "co_code", b"").hex()
    with contextlib.suppress(OSError, TypeError):
        source = inspect.getsource(code)
    bound = []
    if inspect.isfunction(code):
        bound = [_value(part) for part in (code.__defaults__, inspect.getclosurevars(code).nonlocals)]
    return [source, *bound] if bound else source


def _value(value: Any) -> Any:
    """Plain data as it is, and anything else by the name of its type."""
    if isinstance(value, list | tuple):
        return [_value(each) for each in value]
    if isinstance(value, dict):
        return {str(key): _value(each) for key, each in value.items()}
    return repr(value) if isinstance(value, int | float | str | None) else type(value).__name__
