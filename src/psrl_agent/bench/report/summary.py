"""An environment's results as means with intervals: what summary.json holds, and the tables show."""

import itertools
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.bench.store.results import AgentResults, EnvResults
from psrl_agent.reporting.statistics import estimate

LAST_EPISODES = 10


def paired_differences(first: AgentResults, second: AgentResults, measure: str) -> Array:
    """First minus second, in total over the episodes, for each seed that both finished."""
    _, i, j = np.intersect1d(first.seeds, second.seeds, return_indices=True)
    return first.measures[measure].sum(1)[i] - second.measures[measure].sum(1)[j]


def summarise(env: EnvResults) -> dict[str, Any]:
    oracles = list(env.oracles.values())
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
        "differences": [
            difference
            for first, second in itertools.combinations(env.finished, 2)
            if (difference := _difference(first, second, env.measure))
        ],
        "versions": {library: sorted(versions) for library, versions in env.versions.items()},
    }


def _summarise_agent(agent: AgentResults, measure: str) -> dict[str, Any]:
    values = agent.measures[measure]
    return agent.spec | {
        "runs": len(agent.seeds),
        "failures": {str(seed): reason for seed, reason in agent.failures.items()},
        "warnings": agent.warnings,
        "cumulative": _interval(values.sum(1)),
        "first_episodes": _interval(values[:, :LAST_EPISODES].mean(1)),
        "last_episodes": _interval(values[:, -LAST_EPISODES:].mean(1)),
        "mean_return": _interval(agent.measures["return"].mean(1)),
        "seconds": _interval(agent.measures["seconds"].sum(1)),
    }


def _difference(first: AgentResults, second: AgentResults, measure: str) -> dict[str, Any] | None:
    gaps = paired_differences(first, second, measure)
    interval = _interval(gaps)
    return interval and {"first": first.label, "second": second.label, "pairs": len(gaps)} | interval


def _interval(samples: Array) -> dict[str, Any] | None:
    if not len(samples):
        return None
    return {name: None if np.isnan(value) else float(value) for name, value in estimate(samples)._asdict().items()}
