"""A suite's scores: on each task 1 − an agent's regret / random play's on the same MDPs, and their mean."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gp_mdp_envs.checks import Array
from psrl_agent.bench.report.summary import interval, tested
from psrl_agent.bench.specs.suites import Suite
from psrl_agent.bench.store.results import EnvResults
from psrl_agent.reporting.tables import Captioned, with_interval

OVERALL = "overall"
LARGEST_LOSS = 1.0  # in a step: the suites' rewards lie between 0 and 1


class Scores:
    """An agent is scored on every MDP that it was given on any task. A run that is lacking loses all at every step."""

    def __init__(self, suite: Suite, results: Sequence[EnvResults]) -> None:
        self.tasks = [env for label in suite.tasks for env in results if env.label == label]
        self.seeds: dict[str, set[int]] = {}
        self._regrets: dict[tuple[str, str], pd.Series] = {}
        self._at_random: dict[str, pd.Series] = {}
        self._worst: dict[str, float] = {}
        for env in self.tasks:
            self._at_random[env.label] = pd.Series(dtype=float)
            for agent in env.agents:
                self.seeds.setdefault(agent.label, set()).update(agent.seeds, agent.failures)
                totals = self._regrets[env.label, agent.label] = pd.Series(agent.measures["regret"].sum(1), agent.seeds)
                if agent.spec["name"] == "random" and agent.seeds:
                    self._at_random[env.label] = totals.combine_first(self._at_random[env.label])
                    self._worst[env.label] = LARGEST_LOSS * agent.measures["steps"][0].sum()

    def can_score(self, agent: str) -> bool:
        return all(self.seeds[agent] <= set(each.index) for each in self._at_random.values())

    def lacking(self, agent: str) -> int:
        return sum(len(self.seeds[agent]) - len(self._regrets.get((env.label, agent), ())) for env in self.tasks)

    def samples(self, agent: str, seeds: Collection[int]) -> dict[str, Array]:
        """A number for each MDP, whose mean is the score and whose spread is that of a ratio (the delta method)."""
        found = {}
        for task, at_random in self._at_random.items():
            played = self._regrets.get((task, agent), pd.Series(dtype=float))
            own, base = (
                played.reindex(sorted(seeds)).fillna(self._worst[task]).to_numpy(),
                at_random[sorted(seeds)].to_numpy(),
            )
            ratio = own.mean() / base.mean()
            found[task] = 1 - ratio - (own - ratio * base) / base.mean()
        return {OVERALL: np.mean(list(found.values()), axis=0)} | found


def leaderboard(
    suite: Suite, results: Sequence[EnvResults], shown: Sequence[str], reference: str | None
) -> dict[str, Any]:
    """What summary.json holds of a suite, with the best agent first. Differences are from `reference`."""
    scores = Scores(suite, results)
    samples = {
        each: scores.samples(each, scores.seeds[each])
        for each in shown
        if each in scores.seeds and scores.can_score(each)
    }
    agents = sorted(samples, key=lambda agent: -samples[agent][OVERALL].mean())
    base = reference if reference in samples else next((each for each in shown if each in samples), None)
    pairs = [
        (agent, scores.samples(agent, both), scores.samples(base, both))
        for agent in agents
        if base and agent != base and (both := scores.seeds[agent] & scores.seeds[base])
    ]
    return {
        "name": suite.name,
        "version": suite.version,
        "scores": {agent: {name: float(each.mean()) for name, each in samples[agent].items()} for agent in agents},
        "intervals": {agent: {name: interval(each) for name, each in samples[agent].items()} for agent in agents},
        "mdps": {agent: len(scores.seeds[agent]) for agent in agents},
        "lacking_runs": {agent: scores.lacking(agent) for agent in agents},
        "unscored": [agent for agent in shown if agent in scores.seeds and agent not in samples],
        "reference": base,
        "against_reference": {
            name: tested([(agent, str(base), own[name] - other[name]) for agent, own, other in pairs])
            for name in (OVERALL, *suite.tasks)
        },
    }


def tables_of(board: dict[str, Any]) -> list[Captioned]:
    """The scores, and their paired differences if there are any."""
    names, title = list(board["against_reference"]), f"Suite {board['name']}, version {board['version']}"
    rows = [
        [agent, str(board["mdps"][agent]), *(with_interval(intervals[name], decimals=2) for name in names)]
        for agent, intervals in board["intervals"].items()
    ]
    notes = [
        f"{agent}: {count} runs are missing or have failed, and each is scored as losing all reward at every step"
        for agent, count in board["lacking_runs"].items()
        if count
    ] + [f"{agent} has no score, as random play has not finished the same MDPs" for agent in board["unscored"]]
    caption = f"{title}: 1 − regret / random play's, with 95% intervals. Optimal play scores 1"
    gaps = [
        [pairs[0]["first"], str(pairs[0]["pairs"])]
        + [
            with_interval(pair, decimals=2) + " *" * (pair["p_holm"] is not None and pair["p_holm"] < 0.05)
            for pair in pairs
        ]
        for pairs in zip(*board["against_reference"].values(), strict=True)
    ]
    paired = (
        f"Scores minus those of {board['reference']}, paired by MDP. * p < 0.05, with Holm's correction in each column"
    )
    return [
        Captioned(caption, [["agent", "MDPs", *names], *rows], notes),
        *itertools.repeat(Captioned(paired, [["agent", "pairs", *names], *gaps], []), bool(gaps)),
    ]
