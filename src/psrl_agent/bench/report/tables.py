"""An environment's results as rows of text."""

import math
import statistics
from typing import Any

from psrl_agent.bench.report.summary import LAST_EPISODES
from psrl_agent.bench.store.results import EnvResults
from psrl_agent.reporting.tables import Captioned, Table, intervals_in_words, number, with_interval

MOST_SEEDS_NAMED = 50
ABOVE_FLOOR = 5


def agent_table(env: EnvResults, summary: dict[str, Any]) -> Captioned:
    edge = min(LAST_EPISODES, summary["episodes"])
    total = f"cumulative {summary['measure']}"
    rows = [["agent", "runs", total, f"per episode, first {edge}", f"last {edge}", "seconds"]]
    for label, agent in summary["agents"].items():
        runs = f"{agent['runs']}" + (f" of {agent['runs'] + len(agent['failures'])}" if agent["failures"] else "")
        means = [number((agent[name] or {}).get("mean")) for name in ("first_episodes", "last_episodes", "seconds")]
        rows.append([label, runs, with_interval(agent["cumulative"]), *means])
    if any(exploiting := [agent.get("exploit_regret") for agent in summary["agents"].values()]):
        more = ["without exploring, last", *(with_interval(each) if each else "" for each in exploiting)]
        rows = [[*row, cell] for row, cell in zip(rows, more, strict=True)]
    firsts = [agent.get("first_success") for agent in summary["agents"].values()]
    if any(firsts):
        cells = [["succeeded", "first success, median"], *map(_success_cells, firsts)]
        rows = [[*row, *more] for row, more in zip(rows, cells, strict=True)]
    intervals = intervals_in_words(max(len(agent.seeds) for agent in env.agents))
    return Captioned(f"{env.label}, {summary['episodes']} episodes, means {intervals}", rows, notices(env))


def _success_cells(firsts: dict[str, int | None] | None) -> list[str]:
    if not firsts:
        return ["", ""]
    episodes = [episode or math.inf for episode in firsts.values()]
    middle = statistics.median(episodes)
    return [f"{sum(map(math.isfinite, episodes))} of {len(episodes)}", "never" if middle == math.inf else f"{middle:g}"]


def difference_table(summary: dict[str, Any], which: str) -> Table:
    rows = [["agents", "pairs", f"difference in cumulative {summary['measure']}", "p", "p, corrected"]]
    for pair in summary[which]:
        chances = ["n/a" if pair[name] is None else f"{pair[name]:.2g}" for name in ("p", "p_holm")]
        rows.append([f"{pair['first']} − {pair['second']}", str(pair["pairs"]), with_interval(pair), *chances])
    return rows


def notices(env: EnvResults) -> list[str]:
    """What a reader must know before trusting the means."""
    lines = []
    for agent in (played := [agent for agent in env.agents if not agent.is_reference]):
        lines += [f"{env.label}, {agent.label}: {warning}" for warning in agent.warnings]
        seeds_by_reason: dict[str, list[int]] = {}
        for seed, reason in agent.failures.items():
            seeds_by_reason.setdefault(reason, []).append(seed)
        for reason, seeds in seeds_by_reason.items():
            named = ", ".join(map(str, seeds[:MOST_SEEDS_NAMED]))
            more = f" and {len(seeds) - MOST_SEEDS_NAMED} more" * (len(seeds) > MOST_SEEDS_NAMED)
            lines.append(f"{env.label}, {agent.label}: the means leave out mdp_seed {named}{more}: {reason}")
    if len({(*sorted([*agent.seeds, *agent.failures]),) for agent in played}) > 1:
        lines.append(f"{env.label}: the agents were given different seeds, so compare them by the paired differences")
    lines += _floors_met(env)
    if env.disputed_seeds:
        named = ", ".join(map(str, sorted(env.disputed_seeds)[:MOST_SEEDS_NAMED]))
        lines.append(f"{env.label}: runs of mdp_seed {named} disagree on the optimal value; play them in a new folder")
    if env.outdated_runs:
        lines.append(f"{env.label}: {env.outdated_runs} runs hold gaps to a weaker reference planner than today's")
    mixed = {library: sorted(versions) for library, versions in env.versions.items() if len(versions) > 1}
    return lines + [f"{env.label}: runs used {library} {' and '.join(each)}" for library, each in mixed.items()]


def _floors_met(env: EnvResults) -> list[str]:
    """The oracle agent has the others' planner, so its regret is one that no learning takes away."""
    oracle = next((agent for agent in env.finished if agent.spec["name"] == "oracle"), None)
    if oracle is None or env.measure_name != "regret":
        return []
    floor = float(oracle.measures["regret"].mean())
    ours = [agent for agent in env.finished if agent.spec["name"] == "psrl" and not agent.is_reference]
    last = {agent.label: agent.measures["regret"][:, -LAST_EPISODES:].mean() for agent in ours}
    return [
        f"{env.label}, {label}: the curve has met its floor. It ends at {number(float(regret))} per episode, and the "
        f"planner loses {number(floor)} even on the true f"
        for label, regret in last.items()
        if regret < ABOVE_FLOOR * floor
    ]
