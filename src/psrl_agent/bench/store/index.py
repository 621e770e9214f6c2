"""The list of a folder's runs, with the settings that they must share."""

from collections.abc import Iterator, Mapping
from typing import TypeVar, cast

from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent.bench.specs.config import swept_values
from psrl_agent.bench.specs.spec import Run, may_be_equal
from psrl_agent.bench.store.schema import AgentSettings, EnvSettings, Index, Key, SizedEnv

Entry = TypeVar("Entry")
NOT_COMPARED = "label", "swept", "given"


class Conflict(ValueError):
    pass


def entries_of(run: Run) -> tuple[EnvSettings, AgentSettings]:
    """Its environment's settings, and its agent's."""
    env = EnvSettings(id=run.env.id, arguments=run.env._stored)
    if registered := run.env._registration:  # an id can be registered again with other arguments
        arguments = {name: _outline(value) for name, value in registered.kwargs.items()}
        env["registration"] = arguments | {"max_episode_steps": registered.max_episode_steps}
    if run.env.id not in CATALOG:
        env["seed_bits"] = run.env._seed_bits
    if run.env._swept:
        env["swept"] = swept_values(run.env._swept, run.env._stored)
    agent = AgentSettings(name=run.agent.name, settings=run.agent._stored)
    if run.agent._given:
        agent["given"] = sorted(run.agent._given)
    if run.agent._swept:
        agent["swept"] = swept_values(run.agent._swept, run.agent._stored)
    return env, agent


def _outline(value: object) -> object:
    """Plain data as it is, and anything else by the name of its type."""
    if isinstance(value, list | tuple):
        return [_outline(each) for each in value]
    if isinstance(value, dict):
        return {str(key): _outline(each) for key, each in value.items()}
    return repr(value) if isinstance(value, int | float | str | None) else type(value).__name__


def sized(env: EnvSettings, episodes: int) -> SizedEnv:
    """Of an entry in an index or a run, without its label or agents."""
    settings = {name: value for name, value in env.items() if name not in ("label", "agents")}
    return cast(SizedEnv, settings | {"episodes": episodes})


def settings_of(agent: AgentSettings) -> AgentSettings:
    """Of an entry in an index or a run, without its label or seeds."""
    return cast(AgentSettings, {name: value for name, value in agent.items() if name not in ("label", "mdp_seeds")})


def keys_of(index: Index) -> Iterator[Key]:
    for label, env in index.items():
        for name, agent in env["agents"].items():
            yield from ((label, name, seed) for seed in agent["mdp_seeds"])


def add(index: Index, key: Key, env: SizedEnv, agent: AgentSettings) -> None:
    """Nothing is changed if its settings contradict those that are listed."""
    require_agreement(index, key, env, agent)
    label, name, seed = key
    index[label] = {**env, **index[label]} if label in index else {**env, "agents": {}}
    agents = index[label]["agents"]
    agent = settings_of(agent)
    agents[name] = {**agent, **agents[name]} if name in agents else {**agent, "mdp_seeds": []}
    agents[name]["mdp_seeds"].append(seed)


def require_agreement(index: Index, key: Key, env: EnvSettings, agent: AgentSettings) -> None:
    label, name, _ = key
    if label in index:
        _require_equal(label, index[label], env)
        _require_equal(name, index[label]["agents"].get(name, {}), agent)


def _require_equal(label: str, listed: Mapping[str, object], wanted: Mapping[str, object]) -> None:
    for name, value in wanted.items():
        if name in listed and name not in NOT_COMPARED and not may_be_equal(listed[name], value):
            raise Conflict(f"{label} has {name} {listed[name]} there, not {value}")


def ordered_like(earlier: Index, index: Index) -> Index:
    """Environments and agents that are new come last."""
    ordered = _in_order(earlier, index)
    for label in ordered.keys() & earlier.keys():
        env = ordered[label]
        ordered[label] = {**env, "agents": _in_order(earlier[label]["agents"], env["agents"])}
    return ordered


def _in_order(first: dict[str, Entry], entries: dict[str, Entry]) -> dict[str, Entry]:
    return {label: entries[label] for label in first | entries if label in entries}


def tidied(index: Index) -> Index:
    """With seeds in order, and settings before what they hold."""
    return {
        label: {
            **sized(env, env["episodes"]),
            "agents": {
                name: {**settings_of(agent), "mdp_seeds": sorted(set(agent["mdp_seeds"]))}
                for name, agent in env["agents"].items()
            },
        }
        for label, env in index.items()
    }
