"""How often the reports' 95% intervals cover the truth, when MDPs are drawn again from the suite's reference runs."""

import dataclasses
import itertools

import numpy as np
import pandas as pd

from psrl_agent.bench.report.leaderboard import Scores
from psrl_agent.bench.specs.suites import CORE
from psrl_agent.bench.store.reference_runs import ReferenceRuns
from psrl_agent.bench.store.results import read_results
from psrl_agent.reporting.statistics import estimate, estimate_difference

RESULTS = read_results(ReferenceRuns(CORE))
TRIALS = 500
RIVAL = "psrl-online"  # that scores are compared with


def share_covered(found, truth: float) -> float:
    return np.mean((found.low <= truth) & (truth <= found.high))


def of_totals(count: int, trials: int = TRIALS) -> dict:
    rng, found = np.random.default_rng(count), {}
    for env in RESULTS:
        for agent in (agent for agent in env.agents if agent.label != "oracle"):  # which has no interval
            totals = agent.measures["regret"].sum(1)
            found[env.label, agent.label] = share_covered(estimate(rng.choice(totals, (count, trials))), totals.mean())
    return found


def of_differences(count: int, trials: int = TRIALS) -> dict:
    rng, found = np.random.default_rng(count), {}
    for env in RESULTS:
        for pair in itertools.combinations(env.agents, 2):
            both = min(len(agent.seeds) for agent in pair)
            first, second = (agent.measures["regret"][:both].sum(1) for agent in pair)
            drawn = rng.integers(both, size=(count, trials))
            interval = estimate_difference(first[drawn], second[drawn])
            found[env.label, *(agent.label for agent in pair)] = share_covered(interval, np.mean(first - second))
    return found


def of_scores(count: int, agent: str, trials: int = TRIALS) -> dict:
    """An agent's scores, and their differences from RIVAL's, as the leaderboard has them."""
    rng, whole, hits = np.random.default_rng(count), Scores(CORE, RESULTS), []
    truth = _intervals(whole, agent)
    for _ in range(trials):
        drawn = rng.integers(len(whole.seeds[agent]), size=count)
        results = [_resampled(env, drawn, (agent, RIVAL, "random")) for env in RESULTS]
        found = _intervals(Scores(CORE, results), agent)
        hits.append({name: low <= truth[name][0] <= high for name, (_, low, high) in found.items()})
    return pd.DataFrame(hits).mean().to_dict()


def _intervals(scores: Scores, agent: str) -> dict:
    own = {(task, agent): tuple(each.values()) for task, each in scores.intervals(agent).items()}
    differences = scores.differences(agent, RIVAL) if agent != RIVAL else {}
    printed = {name: interval for name, interval in own.items() if interval[1] is not None}
    return printed | {(task, f"{agent} − {RIVAL}"): each.estimate for task, each in differences.items()}


def _resampled(env, drawn, labels):
    agents = [
        dataclasses.replace(
            agent, seeds=list(range(len(drawn))), measures={k: v[drawn] for k, v in agent.measures.items()}
        )
        for agent in env.agents
        if agent.label in labels
    ]
    return dataclasses.replace(env, agents=agents)


def main() -> None:
    for count in (5, 10, 20):
        scores = {
            key: share for agent in RESULTS[0].agents for key, share in of_scores(count, agent.label, 300).items()
        }
        for name, found in (("totals", of_totals(count)), ("differences", of_differences(count)), ("scores", scores)):
            shares = pd.Series(list(found.values()), map(str, found))
            least = f"least {shares.min():.1%} at {shares.idxmin()}"
            print(f"{count} MDPs, {len(shares)} {name}: mean {shares.mean():.1%}, {least}", flush=True)


if __name__ == "__main__":
    main()
