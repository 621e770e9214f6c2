"""An environment's results as means with intervals: what summary.json holds, and the tables show."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.bench.store.results import AgentResults, EnvResults
from psrl_agent.bench.store.schema import AgentSettings, SizedEnv
from psrl_agent.reporting.statistics import (
    Estimate,
    estimate,
    estimate_difference,
    estimate_total,
    mean_alone,
    p_values,
)
from psrl_agent.reporting.tables import Interval

LAST_EPISODES = 10
LEVEL = 0.05  # of the tests


class Difference(NamedTuple):
    """Of two agents, the first less the second."""

    first: str
    second: str
    by_mdp: Array
    estimate: Estimate


class TestedDifference(Interval):
    first: str
    second: str
    pairs: int
    p: float | None
    p_holm: float | None


class AgentSummary(AgentSettings):
    runs: int
    failures: dict[str, str]
    warnings: list[str]
    cumulative: Interval | None
    first_episodes: Interval | None
    last_episodes: Interval | None
    mean_return: Interval | None
    seconds: Interval | None
    all_settings: NotRequired[dict[str, str]]
    exploit_regret: NotRequired[Interval]
    first_success: NotRequired[dict[str, int | None]]


class OracleSummary(TypedDict):
    exact: bool
    mean_value: float
    mean_error: float
    largest_error: float


class EnvSummary(SizedEnv):
    measure: str
    oracle: OracleSummary | None
    agents: dict[str, AgentSummary]
    differences: list[TestedDifference]
    reference: str | None
    against_reference: list[TestedDifference]
    versions: dict[str, list[str]]


def reference_of(env: EnvResults, label: str) -> AgentResults | None:
    """The agent with that label, or else the first."""
    return min(env.finished, key=lambda agent: agent.label != label, default=None)


def summarise(env: EnvResults, reference: str) -> EnvSummary:
    base = reference_of(env, reference)
    with_base = [(agent, base) for agent in env.finished if base and agent is not base]
    return {
        **env.spec,
        "measure": env.measure_name,
        "oracle": _summarise_oracles(env),
        "agents": {agent.label: _summarise_agent(agent, env.measure) for agent in env.agents},
        "differences": differences(itertools.combinations(env.finished, 2), env.measure),
        "reference": base.label if base else None,
        "against_reference": differences(with_base, env.measure),
        "versions": {library: sorted(versions) for library, versions in env.versions.items()},
    }


def _summarise_oracles(env: EnvResults) -> OracleSummary | None:
    if not (oracles := env.oracles.values()):
        return None
    return {
        "exact": all(each["exact"] for each in oracles),
        "mean_value": float(np.mean([each["value"] for each in oracles])),
        "mean_error": float(np.mean([each["error"] for each in oracles])),
        "largest_error": max(each["error"] for each in oracles),
    }


def _summarise_agent(agent: AgentResults, measure: str) -> AgentSummary:
    values = agent.measures[measure]

    def interval(method: Callable[[Array], Estimate], samples: Array) -> Interval | None:
        return as_json(method(samples)) if len(samples) else None

    summary: AgentSummary = {
        **agent.spec,
        "runs": len(agent.seeds),
        "failures": {str(seed): reason for seed, reason in agent.failures.items()},
        "warnings": agent.warnings,
        "cumulative": interval(lambda totals: estimate_total(totals, agent.spec["name"]), values.sum(1)),
        "first_episodes": interval(mean_alone, values[:, :LAST_EPISODES].mean(1)),
        "last_episodes": interval(mean_alone, values[:, -LAST_EPISODES:].mean(1)),
        "mean_return": interval(estimate, agent.measures["return"].mean(1)),
        "seconds": interval(estimate, agent.measures["seconds"].sum(1)),
    }
    if agent.all_settings:
        summary["all_settings"] = agent.all_settings
    if agent.evaluations.size:
        summary["exploit_regret"] = _last_evaluation(agent)
    if np.isfinite(agent.success).any():
        summary["first_success"] = _first_successes(agent)
    return summary


def _last_evaluation(agent: AgentResults) -> Interval:
    last = agent.evaluations[:, np.isfinite(agent.evaluations).any(0)][:, -1]
    return as_json(mean_alone(last[np.isfinite(last)]))


def _first_successes(agent: AgentResults) -> dict[str, int | None]:
    """The episode of each, by `mdp_seed`; None for a run that had none."""
    runs = zip(agent.seeds, agent.success == 1, strict=True)
    return {str(seed): int(row.argmax()) + 1 if row.any() else None for seed, row in runs}


def differences(pairs: Iterable[tuple[AgentResults, AgentResults]], measure: str) -> list[TestedDifference]:
    """`p_holm` is corrected for the number of these pairs."""
    found = []
    for first, second in pairs:
        both, i, j = np.intersect1d(first.seeds, second.seeds, return_indices=True)
        if len(both):
            ours, theirs = first.measures[measure].sum(1)[i], second.measures[measure].sum(1)[j]
            found.append(Difference(first.label, second.label, ours - theirs, estimate_difference(ours, theirs)))
    return tested(found)


def tested(found: list[Difference]) -> list[TestedDifference]:
    plain, corrected = p_values([each.by_mdp for each in found])
    return [
        {
            "first": each.first,
            "second": each.second,
            "pairs": len(each.by_mdp),
            **as_json(each.estimate),
            "p": _number(p),
            "p_holm": _number(holm),
        }
        for each, p, holm in zip(found, plain, corrected, strict=True)
    ]


def is_significant(difference: TestedDifference) -> bool:
    return difference["p_holm"] is not None and difference["p_holm"] < LEVEL


def as_json(found: Estimate) -> Interval:
    return Interval(mean=_number(found.mean), low=_number(found.low), high=_number(found.high))


def _number(value: Array | float) -> float | None:
    return None if np.isnan(value) else float(value)
