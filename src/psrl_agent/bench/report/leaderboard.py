"""A suite's scores: on each task 1 − an agent's regret / random play's on the same MDPs, and their mean."""

import math
from collections.abc import Collection, Sequence
from typing import TypedDict

import numpy as np
import pandas as pd

from gp_mdp_envs.checks import Array
from psrl_agent.bench.report.summary import Difference, TestedDifference, as_json, is_significant, tested
from psrl_agent.bench.specs.suites import Suite
from psrl_agent.bench.store.reference_runs import tasks_of
from psrl_agent.bench.store.results import EnvResults
from psrl_agent.reporting.statistics import estimate, mean_alone
from psrl_agent.reporting.tables import Captioned, Interval, intervals_in_words, with_interval

OVERALL = "overall"
# Random play scores 0 by definition, and the oracle's regret is from too few MDPs for an interval.
WITHOUT_INTERVALS = "random", "oracle"
LARGEST_LOSS = 1.0  # in a step: the suites' rewards lie between 0 and 1


class Leaderboard(TypedDict):
    """What summary.json holds of a suite. Its tables are by agent, the best first, and then by task."""

    name: str
    version: int
    scores: dict[str, dict[str, float]]
    intervals: dict[str, dict[str, Interval]]
    mdps: dict[str, int]
    lacking_runs: dict[str, int]
    unscored: list[str]
    reference: str | None
    against_reference: dict[str, list[TestedDifference]]
    """By task."""


class Scores:
    """An agent is scored on every MDP that it was given on any task. A run that is lacking loses all at every step."""

    def __init__(self, suite: Suite, results: Sequence[EnvResults]) -> None:
        self.tasks = tasks_of(suite, results)
        self.is_whole = len(self.tasks) == len(suite.tasks)
        """A mean over some tasks is no overall score."""
        self.names: dict[str, str] = {}
        self.seeds: dict[str, set[int]] = {}
        """The numbers of its MDPs, which are the same in every task."""
        self._regrets: dict[tuple[str, str], pd.Series] = {}
        self._at_random: dict[str, pd.Series] = {}
        self._worst: dict[str, float] = {}
        for env in self.tasks:
            self._at_random[env.label], offset = pd.Series(dtype=float), suite.tasks[env.label].offset
            for agent in env.agents:
                self.names[agent.label] = agent.spec["name"]
                finished, failed = ([seed - offset for seed in each] for each in (agent.seeds, agent.failures))
                self.seeds.setdefault(agent.label, set()).update(finished, failed)
                totals = self._regrets[env.label, agent.label] = pd.Series(agent.measures["regret"].sum(1), finished)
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
            own = played.reindex(sorted(seeds)).fillna(self._worst[task]).to_numpy()
            base = at_random[sorted(seeds)].to_numpy()
            ratio = own.mean() / base.mean()
            found[task] = 1 - ratio - (own - ratio * base) / base.mean()
        return {OVERALL: np.mean(list(found.values()), axis=0)} | found if self.is_whole else found

    def intervals(self, agent: str) -> dict[str, Interval]:
        samples = self.samples(agent, self.seeds[agent])
        if self.names[agent] in WITHOUT_INTERVALS:
            return {name: as_json(mean_alone(each)) for name, each in samples.items()}
        scales = _scales(samples)
        return {name: as_json(estimate(each, scale=scales[name])) for name, each in samples.items()}

    def differences(self, first: str, second: str) -> dict[str, Difference]:
        """On the MDPs that both have."""
        ours, theirs = (self.samples(agent, self.seeds[first] & self.seeds[second]) for agent in (first, second))
        our_scales, their_scales = _scales(ours), _scales(theirs)
        found = {}
        for name in ours:
            gaps = ours[name] - theirs[name]
            scale = max(our_scales[name], their_scales[name])
            found[name] = Difference(first, second, gaps, estimate(gaps, scale=scale))
        return found


def _scales(samples: dict[str, Array]) -> dict[str, float]:
    """How far an unseen MDP may be from each score: by the agent's regret, on each task independently."""
    regrets = {task: abs(1 - float(each.mean())) for task, each in samples.items() if task != OVERALL}
    return regrets | {OVERALL: math.hypot(*regrets.values()) / len(regrets)}


def leaderboard(
    suite: Suite, results: Sequence[EnvResults], shown: Sequence[str], reference: str | None
) -> Leaderboard:
    """Differences are from `reference`."""
    scores = Scores(suite, results)
    samples = {
        each: scores.samples(each, scores.seeds[each])
        for each in shown
        if each in scores.seeds and scores.can_score(each)
    }
    agents = sorted(samples, key=lambda agent: -np.mean(list(samples[agent].values())))
    base = reference if reference in samples else next((each for each in shown if each in samples), None)
    pairs = [
        scores.differences(agent, base)
        for agent in agents
        if base and agent != base and scores.seeds[agent] & scores.seeds[base]
    ]
    tasks = [env.label for env in scores.tasks]
    columns = [OVERALL, *tasks] if scores.is_whole else tasks
    return {
        "name": suite.name,
        "version": suite.version,
        "scores": {agent: {name: float(each.mean()) for name, each in samples[agent].items()} for agent in agents},
        "intervals": {agent: scores.intervals(agent) for agent in agents},
        "mdps": {agent: len(scores.seeds[agent]) for agent in agents},
        "lacking_runs": {agent: scores.lacking(agent) for agent in agents},
        "unscored": [agent for agent in shown if agent in scores.seeds and agent not in samples],
        "reference": base,
        "against_reference": {name: tested([pair[name] for pair in pairs]) for name in columns},
    }


def tables_of(board: Leaderboard) -> list[Captioned]:
    """The scores, and their paired differences if there are any."""
    names = list(board["against_reference"])
    title = f"Suite {board['name']}, version {board['version']}"
    rows = [
        [agent, str(board["mdps"][agent]), *(with_interval(intervals[name], decimals=2) for name in names)]
        for agent, intervals in board["intervals"].items()
    ]
    notes = [
        f"{agent}: {count} runs are missing or have failed, and each is scored as losing all reward at every step"
        for agent, count in board["lacking_runs"].items()
        if count
    ] + [f"{agent} has no score, as random play has not finished the same MDPs" for agent in board["unscored"]]
    part = "" if OVERALL in names else ", some of its tasks"
    intervals = intervals_in_words(max(board["mdps"].values(), default=0))
    caption = f"{title}{part}: 1 − regret / random play's, {intervals}. Optimal play scores 1"
    gaps = [
        [pairs[0]["first"], str(pairs[0]["pairs"]), *map(_starred, pairs)]
        for pairs in zip(*board["against_reference"].values(), strict=True)
    ]
    paired = (
        f"Scores minus those of {board['reference']}, paired by MDP. * p < 0.05, with Holm's correction in each column"
    )
    tables = [Captioned(caption, [["agent", "MDPs", *names], *rows], notes)]
    if gaps:
        tables.append(Captioned(paired, [["agent", "pairs", *names], *gaps], []))
    return tables


def _starred(difference: TestedDifference) -> str:
    text = with_interval(difference, decimals=2)
    return f"{text} *" if is_significant(difference) else text
