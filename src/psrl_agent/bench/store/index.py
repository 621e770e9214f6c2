"""A folder's runs: {environment: {id, arguments, episodes, agents: {agent: {name, settings, mdp_seeds}}}}."""

from collections.abc import Iterator
from typing import Any

from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent.bench.specs.config import swept_values
from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.store.migrations import outline

Key = tuple[str, str, int]
Index = dict[str, Any]


class Conflict(ValueError):
    pass


def entries_of(run: Run) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its environment's settings, and its agent's."""
    env: dict[str, Any] = {"id": run.env.id, "arguments": run.env._stored}
    if registered := run.env._registration:  # an id can be registered again with other arguments
        env["registration"] = outline(registered.kwargs) | {"max_episode_steps": registered.max_episode_steps}
    if run.env.id not in CATALOG:
        env["seed_bits"] = run.env._seed_bits
    agent: dict[str, Any] = {"name": run.agent.name, "settings": run.agent._stored}
    if run.agent._given:
        agent["given"] = sorted(run.agent._given)
    for entry, spec, values in ((env, run.env, run.env._stored), (agent, run.agent, run.agent._stored)):
        entry.update({"swept": swept_values(spec._swept, values)} if spec._swept else {})
    return env, agent


def entries_in(record: dict[str, Any]) -> tuple[Key, dict[str, Any], dict[str, Any]]:
    env, agent = dict(record["env"]), dict(record["agent"])
    return (env.pop("label"), agent.pop("label"), record["mdp_seed"]), env, agent


def keys_of(index: Index) -> Iterator[Key]:
    for label, env in index.items():
        yield from ((label, name, seed) for name, agent in env["agents"].items() for seed in agent["mdp_seeds"])


def add(index: Index, key: Key, env: dict[str, Any], agent: dict[str, Any]) -> None:
    """Nothing is changed if its settings contradict those that are listed."""
    require_agreement(index, key, env, agent)
    listed = index[key[0]] = {"agents": {}} | env | index.get(key[0], {})
    listed["agents"][key[1]] = {"mdp_seeds": []} | agent | listed["agents"].get(key[1], {})
    listed["agents"][key[1]]["mdp_seeds"].append(key[2])


def require_agreement(index: Index, key: Key, env: dict[str, Any], agent: dict[str, Any]) -> None:
    listed = index.get(key[0], {})
    for label, entry, wanted in ((key[0], listed, env), (key[1], listed.get("agents", {}).get(key[1], {}), agent)):
        for name, value in wanted.items():
            if entry.get(name, value) != value and name not in ("swept", "given"):
                raise Conflict(f"{label} has {name} {entry[name]} there, not {value}")


def ordered_like(earlier: Index, index: Index) -> Index:
    """Environments and agents that are new come last."""

    def in_order(first: dict[str, Any], entries: dict[str, Any]) -> dict[str, Any]:
        return {label: entries[label] for label in first | entries if label in entries}

    return {
        label: env | {"agents": in_order(earlier.get(label, {}).get("agents", {}), env["agents"])}
        for label, env in in_order(earlier, index).items()
    }


def tidied(index: Index) -> Index:
    """With seeds in order, and settings before what they hold."""
    for env in index.values():
        env["agents"] = env.pop("agents")
        for agent in env["agents"].values():
            agent["mdp_seeds"] = sorted(set(agent.pop("mdp_seeds")))
    return index
