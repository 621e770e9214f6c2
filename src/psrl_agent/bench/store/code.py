"""Keeping apart runs that were made by different code. A run stores a digest of each piece of the user's."""

import warnings
from collections.abc import Collection, Iterable

import gymnasium as gym

from psrl_agent.bench.specs.digests import digest_of_function, digest_of_registration, is_same_code
from psrl_agent.bench.specs.spec import EnvSpec, Run, digests_in
from psrl_agent.bench.store.index import entries_of
from psrl_agent.bench.store.schema import AgentSettings, EnvSettings, FinishedRun

Code = dict[str, str]
"""Digests, by what they are of: "agent LABEL", "environment LABEL" or "column NAME"."""
OLD_PREFIX = "code of "  # of the entry in `versions` that stood for an agent's code before runs had `code`


class CodeAtHand:
    """The code of a command's runs."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self.uncompared: set[str] = set()
        """What `changed_since` could not tell of."""
        self._of_functions: dict[int, str] = {}
        self._by_pair: dict[tuple[str, str], Code] = {}
        self._by_name: dict[str, dict[str, str]] = {}  # and then by environment
        for (env, agent), run in {run.key[:2]: run for run in runs}.items():
            code = self._by_pair[env, agent] = self._code_of(run)
            for name, digest in (code | _code_in_settings(env, agent, *entries_of(run))).items():
                self._by_name.setdefault(name, {})[env] = digest

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def of(self, run: Run) -> Code:
        return self._by_pair[run.key[:2]]

    def changed_since(self, record: FinishedRun) -> str | None:
        """What has other code now than when this run was made. A name means one thing throughout a folder."""
        env = record["env"]["label"]
        for name, stored in _code_in(record).items():
            if now := self._by_name.get(name):
                candidates = [now[env]] if env in now else now.values()
                answers = {is_same_code(stored, digest) for digest in candidates}
                if answers == {False}:
                    return name
                if True not in answers:
                    self.uncompared.add(name)
        self.uncompared |= _agents_without_code(record) & self._by_name.keys()
        return None

    def _code_of(self, run: Run) -> Code:
        functions = {f"column {name}": function for name, function in run.extras.columns.items()}
        if run.agent.factory is not None or run.agent._is_users:
            functions[f"agent {run.agent.label}"] = run.agent.factory or run.agent.name
        code = {}
        for name, function in functions.items():
            if id(function) not in self._of_functions:
                self._of_functions[id(function)] = digest_of_function(function)
            code[name] = self._of_functions[id(function)]
        if registered := _registered(run.env):
            code[f"environment {run.env.label}"] = digest_of_registration(registered)
        return code


class CodeSeen:
    """The code of stored runs that are put side by side."""

    def __init__(self) -> None:
        self.uncompared: set[str] = set()
        """What `differing` could not tell of."""
        self._digests: dict[tuple[str, str], set[str]] = {}  # by environment and name

    def differing(self, env: str, record: FinishedRun) -> str | None:
        """What has other code in this run than in those seen on its environment. If nothing has, it joins them."""
        code = _code_in(record)
        for name, digest in code.items():
            answers = {is_same_code(digest, seen) for seen in self._digests.get((env, name), ())}
            if False in answers:
                return name
            if None in answers:
                self.uncompared.add(name)
        for name, digest in code.items():
            self._digests.setdefault((env, name), set()).add(digest)
        return None


def warn_of_uncompared(names: Collection[str]) -> None:
    if names:
        warnings.warn(
            f"the code of the {', the '.join(sorted(names))} cannot be compared with that of the stored runs, and is "
            "taken to be the same. An earlier release stored them, or a function has no source file",
            stacklevel=1,
        )


def _code_in(record: FinishedRun) -> Code:
    if "env" not in record:  # a reference run
        return {}
    env, agent = record["env"], record["agent"]
    return record.get("code", {}) | _code_in_settings(env["label"], agent["label"], env, agent)


def _code_in_settings(env_label: str, agent_label: str, env: EnvSettings, agent: AgentSettings) -> Code:
    code = {f"argument {path} of {env_label}": digest for path, digest in digests_in(env["arguments"])}
    for path, digest in digests_in(agent["settings"]):
        code[f"setting {path} of {agent_label} on {env_label}"] = digest
    return code


def _agents_without_code(record: FinishedRun) -> set[str]:
    return {f"agent {name.removeprefix(OLD_PREFIX)}" for name in record["versions"] if name.startswith(OLD_PREFIX)}


def _registered(spec: EnvSpec) -> gym.envs.registration.EnvSpec | None:
    """Gymnasium's spec of an id that is not ours. One that is named with its module has been imported by now."""
    return spec._registration or gym.registry.get(spec.id.partition(":")[2])
