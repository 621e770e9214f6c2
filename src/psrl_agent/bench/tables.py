"""An environment's summary as rows of text."""

from typing import Any

from psrl_agent.bench.results import LAST_EPISODES

Table = list[list[str]]
"""The first row is the header."""


def agent_table(summary: dict[str, Any]) -> Table:
    edge = min(LAST_EPISODES, summary["episodes"])
    rows = [["agent", "runs", f"cumulative {summary['measure']}", f"first {edge}", f"last {edge}", "seconds"]]
    for label, agent in summary["agents"].items():
        runs = (
            f"{agent['runs']} of {agent['runs'] + len(agent['failures'])}" if agent["failures"] else str(agent["runs"])
        )
        means = [_number((agent[name] or {}).get("mean")) for name in ("first_episodes", "last_episodes", "seconds")]
        rows.append([label, runs, _with_interval(agent["cumulative"]), *means])
    return rows


def notices(label: str, summary: dict[str, Any]) -> list[str]:
    """What a reader must know before trusting the means."""
    lines = []
    for name, agent in summary["agents"].items():
        lines += [f"{label}, {name}: {warning}" for warning in agent["warnings"]]
        seeds_by_reason: dict[str, list[str]] = {}
        for seed, reason in agent["failures"].items():
            seeds_by_reason.setdefault(reason, []).append(seed)
        for reason, seeds in seeds_by_reason.items():
            lines.append(f"{label}, {name}: the means leave out mdp_seed {', '.join(seeds)}: {reason}")
    mixed = {library: versions for library, versions in summary["versions"].items() if len(versions) > 1}
    return lines + [f"{label}: runs used {library} {' and '.join(versions)}" for library, versions in mixed.items()]


def _with_interval(interval: dict[str, Any] | None) -> str:
    if interval is None or interval["high"] is None:
        return _number(interval["mean"] if interval else None)
    return f"{_number(interval['mean'])} ± {_number(interval['high'] - interval['mean'])}"


def _number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return (
        f"{value:.0f}"
        if abs(value) >= 100
        else f"{value:.1f}"
        if abs(value) >= 10
        else f"{value:.3g}"
        if abs(value) >= 1
        else f"{value:.3f}"
    )
