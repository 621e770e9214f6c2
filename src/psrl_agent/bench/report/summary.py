"""An environment's results as means with intervals: what summary.json holds, and the tables show."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.bench.store.results import AgentResults, EnvResults
from psrl_agent.reporting.statistics import estimate, p_values

LAST_EPISODES = 10


def paired_differences(first: AgentResults, second: AgentResults, measure: str) -> Array:
    """First minus second, in total over the episodes, for each seed that both finished."""
    _, i, j = np.intersect1d(first.seeds, second.seeds, return_indices=True)
    return first.measures[measure].sum(1)[i] - second.measures[measure].sum(1)[j]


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
    return (
        agent.spec
        | {
            "runs": len(agent.seeds),
            "failures": {str(seed): reason for seed, reason in agent.failures.items()},
            "warnings": agent.warnings,
            "cumulative": interval(values.sum(1)),
            "first_episodes": interval(values[:, :LAST_EPISODES].mean(1)),
            "last_episodes": interval(values[:, -LAST_EPISODES:].mean(1)),
            "mean_return": interval(agent.measures["return"].mean(1)),
            "seconds": interval(agent.measures["seconds"].sum(1)),
        }
        | ({"all_settings": agent.all_settings} if agent.all_settings else {})
        | ({"exploit_regret": _last_evaluation(agent)} if agent.evaluations.size else {})
        | ({"first_success": _first_successes(agent)} if np.isfinite(agent.success).any() else {})
    )


def _last_evaluation(agent: AgentResults) -> dict[str, Any] | None:
    last = agent.evaluations[:, np.isfinite(agent.evaluations).any(0)][:, -1]
    return interval(last[np.isfinite(last)])


def _first_successes(agent: AgentResults) -> dict[str, int | None]:
    """The episode of each, by `mdp_seed`; None for a run that had none."""
    runs = zip(agent.seeds, agent.success == 1, strict=True)
    return {str(seed): int(row.argmax()) + 1 if row.any() else None for seed, row in runs}


def differences(pairs: Iterable[tuple[AgentResults, AgentResults]], measure: str) -> list[dict[str, Any]]:
    """`p_holm` is corrected for the number of these pairs."""
    found = [(first.label, second.label, paired_differences(first, second, measure)) for first, second in pairs]
    return tested([each for each in found if len(each[2])])


def tested(found: list[tuple[str, str, Array]]) -> list[dict[str, Any]]:
    """Each is two labels and their paired differences."""
    plain, corrected = (
        [None if np.isnan(p) else p for p in each.tolist()] for each in p_values([gaps for *_, gaps in found])
    )
    return [
        {"first": first, "second": second, "pairs": len(gaps)} | (interval(gaps) or {}) | {"p": p, "p_holm": holm}
        for (first, second, gaps), p, holm in zip(found, plain, corrected, strict=True)
    ]


def interval(samples: Array) -> dict[str, Any] | None:
    if not len(samples):
        return None
    return {name: None if np.isnan(value) else float(value) for name, value in estimate(samples)._asdict().items()}
