"""The table for a paper: a row for each setting, a column for each agent, and the best marked."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from psrl_agent.bench.report.summary import differences
from psrl_agent.bench.report.tables import notices
from psrl_agent.bench.store.results import AgentResults, EnvResults
from psrl_agent.reporting import markup
from psrl_agent.reporting.frames import shown_label, unswept
from psrl_agent.reporting.tables import Captioned, intervals_in_words, with_interval

LEVEL = 0.05
MOST_COLUMNS = 4  # of agents, in a table that fits a page


def standings(envs: Sequence[EnvResults], totals: Mapping[tuple[str, str], Any], labels: Mapping[str, str]) -> str:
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
        cells, commands = [], dict[tuple[int, int], str]()
        for row, ((env, setting, agents), marked) in enumerate(zip(rows, marks, strict=True), 1):
            title = (setting.strip() if len(envs) == 1 else "") or env.label + setting
            cells.append([title + f" ({env.spec['episodes']} episodes)" * (len(lengths) > 1)])
            for column, agent in enumerate(map(agents.get, shown), 1):
                cells[-1].append(with_interval(totals[env.label, agent.label]) if agent else "")
                commands |= {(row, column): marked[agent.label]} if agent and agent.label in marked else {}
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
    worse = {
        test["first"]
        for test in tests
        if test["p_holm"] is not None and test["p_holm"] < LEVEL and sign * test["mean"] > 0
    }
    return {agent.label: "textbf" if agent is best else "underline" for agent in learners if agent.label not in worse}
