"""Results as tables: each environment's agents, what a reader must know of them, and the standings for a paper."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from psrl_agent.bench.report.summary import LAST_EPISODES, LEVEL, EnvSummary, differences, is_significant
from psrl_agent.bench.store.results import AgentResults, EnvResults
from psrl_agent.reporting import markup
from psrl_agent.reporting.frames import shown_label, unswept
from psrl_agent.reporting.tables import Captioned, Interval, Table, intervals_in_words, number, with_interval

MOST_SEEDS_NAMED = 50
ABOVE_FLOOR = 5
MOST_COLUMNS = 4  # of agents, in a table that fits a page


def agent_table(env: EnvResults, summary: EnvSummary) -> Captioned:
    edge = min(LAST_EPISODES, summary["episodes"])
    total = f"cumulative {summary['measure']}"
    rows = [["agent", "runs", total, f"per episode, first {edge}", f"last {edge}", "seconds"]]
    for label, agent in summary["agents"].items():
        runs = str(agent["runs"])
        if agent["failures"]:
            runs += f" of {agent['runs'] + len(agent['failures'])}"
        shown = agent["first_episodes"], agent["last_episodes"], agent["seconds"]
        means = [number(each["mean"] if each else None) for each in shown]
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


def difference_table(summary: EnvSummary, which: Literal["differences", "against_reference"]) -> Table:
    rows = [["agents", "pairs", f"difference in cumulative {summary['measure']}", "p", "p, corrected"]]
    for pair in summary[which]:
        chances = ["n/a" if p is None else f"{p:.2g}" for p in (pair["p"], pair["p_holm"])]
        rows.append([f"{pair['first']} − {pair['second']}", str(pair["pairs"]), with_interval(pair), *chances])
    return rows


def notices(env: EnvResults) -> list[str]:
    """What a reader must know before trusting the means."""
    lines = []
    played = [agent for agent in env.agents if not agent.is_reference]
    for agent in played:
        lines += [f"{env.label}, {agent.label}: {warning}" for warning in agent.warnings]
        seeds_by_reason: dict[str, list[int]] = {}
        for seed, reason in agent.failures.items():
            seeds_by_reason.setdefault(reason, []).append(seed)
        for reason, seeds in seeds_by_reason.items():
            named = ", ".join(map(str, seeds[:MOST_SEEDS_NAMED]))
            if len(seeds) > MOST_SEEDS_NAMED:
                named += f" and {len(seeds) - MOST_SEEDS_NAMED} more"
            lines.append(f"{env.label}, {agent.label}: the means leave out mdp_seed {named}: {reason}")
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


def standings(
    envs: Sequence[EnvResults], totals: Mapping[tuple[str, str], Interval | None], labels: Mapping[str, str]
) -> str:
    """LaTeX. `totals` are the intervals, by environment and stored label.

    Further agents go on in further tables, but a user's own are all in the first.
    """
    rows = [(env, *row) for env in envs for row in _settings(env)]
    names = list(dict.fromkeys(name for *_, agents in rows for name in agents))
    marks = [_marks(env, list(agents.values())) for env, _, agents in rows]
    measures = " or ".join(dict.fromkeys(env.measure_name for env in envs))
    lengths = {env.spec["episodes"] for env in envs}
    span = f" in {min(lengths)} episodes" if len(lengths) == 1 else ""
    intervals = intervals_in_words(max(len(agent.seeds) for env in envs for agent in env.agents))
    caption = (
        f"Cumulative {measures}{span}, means {intervals}. Bold: the best learner in its row. "
        f"Underlined: not distinguishable from it (paired t-tests with Holm's correction, at {LEVEL:.0%})"
    )
    tables = []
    own = {name for *_, agents in rows for name, agent in agents.items() if ":" in agent.spec["name"]}
    first = own | set([name for name in names if name not in own][: max(0, MOST_COLUMNS - len(own))])
    rest = [name for name in names if name not in first]
    groups = [[name for name in names if name in first]] + [
        rest[i : i + MOST_COLUMNS] for i in range(0, len(rest), MOST_COLUMNS)
    ]
    for start, shown in enumerate(groups):
        cells = []
        commands: dict[tuple[int, int], str] = {}
        for row, ((env, setting, agents), marked) in enumerate(zip(rows, marks, strict=True), 1):
            title = (setting.strip() if len(envs) == 1 else "") or env.label + setting
            if len(lengths) > 1:
                title += f" ({env.spec['episodes']} episodes)"
            cells.append([title])
            for column, agent in enumerate(map(agents.get, shown), 1):
                cells[-1].append(with_interval(totals[env.label, agent.label]) if agent else "")
                if agent and agent.label in marked:
                    commands[row, column] = marked[agent.label]
        header = [
            envs[0].label if len(envs) == 1 and rows[0][1] else "setting",
            *(shown_label(name, labels) for name in shown),
        ]
        notes = [] if start else [line for env in envs for line in notices(env)]
        tables.append(
            markup.latex(Captioned("Continued" if start else caption, [header, *cells], notes), commands=commands)
        )
    return "\n".join(tables)


def _settings(env: EnvResults) -> Iterator[tuple[str, dict[str, AgentResults]]]:
    """Each setting of the agents' sweeps, with those that have it and those that are not swept."""
    by_setting: dict[str, dict[str, AgentResults]] = {}
    for agent in env.agents:
        name = unswept(agent.label, agent.spec.get("swept", ()))
        by_setting.setdefault(agent.label[len(name) :], {})[name] = agent
    fixed = by_setting.pop("", {})
    for setting, agents in by_setting.items():
        yield setting, agents | {name: agent for name, agent in fixed.items() if name not in agents}
    if not by_setting or any(name in agents for name in fixed for agents in by_setting.values()):
        yield "", fixed


def _marks(env: EnvResults, agents: list[AgentResults]) -> dict[str, str]:
    """The oracle agent knows f, so it is no rival."""
    learners = [agent for agent in agents if agent.seeds and agent.spec["name"] != "oracle"]
    if not learners:
        return {}
    sign = 1 if env.measure == "regret" else -1
    best = min(learners, key=lambda agent: sign * agent.measures[env.measure].sum(1).mean())
    tests = differences([(agent, best) for agent in learners if agent is not best], env.measure)
    worse = {test["first"] for test in tests if is_significant(test) and sign * (test["mean"] or 0) > 0}
    return {agent.label: "textbf" if agent is best else "underline" for agent in learners if agent.label not in worse}
