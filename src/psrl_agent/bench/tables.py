"""An environment's results as rows of text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from psrl_agent.bench.results import EnvResults
from psrl_agent.bench.summary import LAST_EPISODES

Table = list[list[str]]
"""The first row is the header."""

MOST_SEEDS_NAMED = 50


class Captioned(NamedTuple):
    caption: str
    rows: Table
    notes: Sequence[str]


def agent_table(env: EnvResults, summary: dict[str, Any]) -> Captioned:
    edge = min(LAST_EPISODES, summary["episodes"])
    total = f"cumulative {summary['measure']}"
    rows = [["agent", "runs", total, f"per episode, first {edge}", f"last {edge}", "seconds"]]
    for label, agent in summary["agents"].items():
        runs = f"{agent['runs']}" + (f" of {agent['runs'] + len(agent['failures'])}" if agent["failures"] else "")
        means = [number((agent[name] or {}).get("mean")) for name in ("first_episodes", "last_episodes", "seconds")]
        rows.append([label, runs, with_interval(agent["cumulative"]), *means])
    return Captioned(f"{env.label}, {summary['episodes']} episodes, means with 95% intervals", rows, notices(env))


def difference_table(summary: dict[str, Any]) -> Table:
    rows = [["agents", "pairs", f"difference in cumulative {summary['measure']}", "excludes zero"]]
    for pair in summary["differences"]:
        clear = "n/a" if pair["low"] is None else "yes" if pair["low"] > 0 or pair["high"] < 0 else "no"
        rows.append([f"{pair['first']} − {pair['second']}", str(pair["pairs"]), with_interval(pair), clear])
    return rows


def notices(env: EnvResults) -> list[str]:
    """What a reader must know before trusting the means."""
    lines = []
    for agent in env.agents:
        lines += [f"{env.label}, {agent.label}: {warning}" for warning in agent.warnings]
        seeds_by_reason: dict[str, list[int]] = {}
        for seed, reason in agent.failures.items():
            seeds_by_reason.setdefault(reason, []).append(seed)
        for reason, seeds in seeds_by_reason.items():
            named = ", ".join(map(str, seeds[:MOST_SEEDS_NAMED]))
            more = f" and {len(seeds) - MOST_SEEDS_NAMED} more" * (len(seeds) > MOST_SEEDS_NAMED)
            lines.append(f"{env.label}, {agent.label}: the means leave out mdp_seed {named}{more}: {reason}")
    if len({(*sorted([*agent.seeds, *agent.failures]),) for agent in env.agents}) > 1:
        lines.append(f"{env.label}: the agents were given different seeds, so compare them by the paired differences")
    mixed = {library: sorted(versions) for library, versions in env.versions.items() if len(versions) > 1}
    return lines + [f"{env.label}: runs used {library} {' and '.join(each)}" for library, each in mixed.items()]


def with_interval(interval: dict[str, Any] | None) -> str:
    if interval is None or interval["high"] is None:
        return number(interval["mean"] if interval else None)
    half = interval["high"] - interval["mean"]
    size = max(abs(interval["mean"]), half)
    return f"{number(interval['mean'], like=size)} ± {number(half, like=size)}"


def number(value: float | None, *, like: float | None = None) -> str:
    """To the decimals that give `like`, by default the value itself, three digits; and no more than three."""
    if value is None:
        return "n/a"
    decimals = sum(abs(value if like is None else like) < bound for bound in (1, 10, 100))
    return f"{value:z.{decimals}f}".replace("-", "−")
