"""An environment's results as means with intervals: what summary.json holds, and the tables show."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.bench.store.results import AgentResults, EnvResults
from psrl_agent.reporting.statistics import (
    Estimate,
    estimate,
    estimate_difference,
    estimate_total,
    mean_alone,
    p_values,
)

LAST_EPISODES = 10


class Difference(NamedTuple):
    """Of two agents, the first less the second."""

    first: str
    second: str
    by_mdp: Array
    estimate: Estimate


def reference_of(env: EnvResults, label: str) -> AgentResults | None:
    """The agent with that label, or else the first."""
    return min(env.finished, key=lambda agent: agent.label != label, default=None)


def summarise(env: EnvResults, reference: str) -> dict[str, Any]:
    oracles, base = list(env.oracles.values()), reference_of(env, reference)
    oracle = oracles and {
        "exact": all(each["exact"] for each in oracles),
        "mean_value": float(np.mean([each["value"] for each in oracles])),
        "mean_error": float(np.mean([each["error"] for each in oracles])),
        "largest_error": max(each["error"] for each in oracles),
    }
    return env.spec | {
        "measure": env.measure_name,
        "oracle": oracle or None,
        "agents": {agent.label: _summarise_agent(agent, env.measure) for agent in env.agents},
        "differences": differences(itertools.combinations(env.finished, 2), env.measure),
        "reference": base and base.label,
        "against_reference": differences(
            [(each, base) for each in env.finished if base and each is not base], env.measure
        ),
        "versions": {library: sorted(versions) for library, versions in env.versions.items()},
    }


def _summarise_agent(agent: AgentResults, measure: str) -> dict[str, Any]:
    values = agent.measures[measure]

    def summary(method: Callable[[Array], Estimate], samples: Array) -> dict[str, Any] | None:
        return as_json(method(samples)) if len(samples) else None

    return (
        agent.spec
        | {
            "runs": len(agent.seeds),
            "failures": {str(seed): reason for seed, reason in agent.failures.items()},
            "warnings": agent.warnings,
            "cumulative": summary(lambda totals: estimate_total(totals, agent.spec["name"]), values.sum(1)),
            "first_episodes": summary(mean_alone, values[:, :LAST_EPISODES].mean(1)),
            "last_episodes": summary(mean_alone, values[:, -LAST_EPISODES:].mean(1)),
            "mean_return": summary(estimate, agent.measures["return"].mean(1)),
            "seconds": summary(estimate, agent.measures["seconds"].sum(1)),
        }
        | ({"all_settings": agent.all_settings} if agent.all_settings else {})
        | ({"exploit_regret": _last_evaluation(agent)} if agent.evaluations.size else {})
        | ({"first_success": _first_successes(agent)} if np.isfinite(agent.success).any() else {})
    )


def _last_evaluation(agent: AgentResults) -> dict[str, Any] | None:
    last = agent.evaluations[:, np.isfinite(agent.evaluations).any(0)][:, -1]
    return as_json(mean_alone(last[np.isfinite(last)]))


def _first_successes(agent: AgentResults) -> dict[str, int | None]:
    """The episode of each, by `mdp_seed`; None for a run that had none."""
    runs = zip(agent.seeds, agent.success == 1, strict=True)
    return {str(seed): int(row.argmax()) + 1 if row.any() else None for seed, row in runs}


def differences(pairs: Iterable[tuple[AgentResults, AgentResults]], measure: str) -> list[dict[str, Any]]:
    """`p_holm` is corrected for the number of these pairs."""
    found = []
    for first, second in pairs:
        both, i, j = np.intersect1d(first.seeds, second.seeds, return_indices=True)
        if len(both):
            ours, theirs = first.measures[measure].sum(1)[i], second.measures[measure].sum(1)[j]
            found.append(Difference(first.label, second.label, ours - theirs, estimate_difference(ours, theirs)))
    return tested(found)


def tested(found: list[Difference]) -> list[dict[str, Any]]:
    plain, corrected = p_values([each.by_mdp for each in found])
    return [
        {"first": each.first, "second": each.second, "pairs": len(each.by_mdp)}
        | as_json(each.estimate)
        | {"p": _number(p), "p_holm": _number(holm)}
        for each, p, holm in zip(found, plain, corrected, strict=True)
    ]


def as_json(found: Estimate) -> dict[str, Any]:
    return {name: _number(value) for name, value in found._asdict().items()}


def _number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)
