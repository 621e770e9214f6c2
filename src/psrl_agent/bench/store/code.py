"""Keeping apart runs that were made by different code. A run stores a digest of each piece of the user's."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym

from psrl_agent.bench.specs.digests import fingerprint, fingerprint_of_function, is_own_module
from psrl_agent.bench.specs.spec import EnvSpec, Run
from psrl_agent.bench.store.migrations import module_digest

Code = dict[str, str]
"""Digests, by what they are of: "agent LABEL", "environment LABEL" or "column NAME"."""


class CodeAtHand:
    """The code of a command's runs."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = {run.key[:2]: run for run in runs}
        self._digests: dict[int, str] = {}
        self._by_pair = {pair: self._code_of(run) for pair, run in self._runs.items()}
        self._by_name: dict[str, dict[str, str]] = {}
        for (env, _), code in self._by_pair.items():
            for name, digest in code.items():
                self._by_name.setdefault(name, {})[env] = digest
        agents = [run.agent for run in self._runs.values()]
        self._of_modules = {f"code of {each.label}": module_digest(each) for each in agents if _is_users(each)}

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def of(self, run: Run) -> Code:
        return self._by_pair[run.key[:2]]

    def changed_since(self, record: dict[str, Any]) -> str | None:
        """What has other code now than when this run was made. A name means one thing throughout a folder."""
        for name, digest in record.get("code", {}).items():
            now = self._by_name.get(name, {})
            if now and digest not in ([now[env]] if (env := record["env"]["label"]) in now else now.values()):
                return name
        for name in record["versions"].keys() & self._of_modules.keys():
            if record["versions"][name] != self._of_modules[name]:
                return f"agent {name.removeprefix('code of ')}"
        return None

    def _code_of(self, run: Run) -> Code:
        functions = {f"column {name}": function for name, function in run.extras.columns.items()}
        if _is_users(run.agent):
            functions[f"agent {run.agent.label}"] = run.agent.factory or run.agent.name
        for function in functions.values():
            if id(function) not in self._digests:
                self._digests[id(function)] = fingerprint_of_function(function)
        code = {name: self._digests[id(function)] for name, function in functions.items()}
        return code | ({f"environment {run.env.label}": _of_environment(run.env)} if _registered(run.env) else {})


def differing(seen: dict[tuple[str, str], str], record: dict[str, Any]) -> str | None:
    """What has other code in this run than in those `seen` on its environment. If nothing has, it joins them."""
    code = {(record["env"]["label"], name): digest for name, digest in record.get("code", {}).items()}
    if name := next((key[1] for key, digest in code.items() if seen.get(key, digest) != digest), None):
        return name
    seen.update(code)
    return None


def _is_users(agent: Any) -> bool:
    return agent.factory is not None or (":" in agent.name and not agent.name.startswith("psrl_agent."))


def _registered(spec: EnvSpec) -> Any:
    """Gymnasium's spec of an id that is not ours. One that is named with its module has been imported by now."""
    return spec._registration or (gym.registry.get(spec.id.partition(":")[2]) if ":" in spec.id else None)


def _of_environment(spec: EnvSpec) -> str:
    registered = _registered(spec)
    entry_point = registered.entry_point
    if isinstance(entry_point, str) and (
        entry_point.startswith("__main__:") or is_own_module(entry_point.split(":")[0])
    ):
        entry_point = fingerprint_of_function(entry_point)
    return fingerprint([entry_point, registered.kwargs, registered.additional_wrappers])
