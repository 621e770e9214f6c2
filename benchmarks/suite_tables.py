"""Write the manual's tables and figures of the suites, from the reference runs in the package.

A table stands between `<!-- NAME -->` and `<!-- end -->`, where NAME is a key of `TABLES`.
"""

import functools
import itertools
import re
from pathlib import Path

import numpy as np
from scipy import stats

from psrl_agent.bench.report.leaderboard import OVERALL, WITHOUT_INTERVALS, Scores
from psrl_agent.bench.report.summary import is_significant, tested
from psrl_agent.bench.specs.suites import BLIND, CORE, SUITES, Suite
from psrl_agent.bench.store.index import keys_of
from psrl_agent.bench.store.reference_runs import ReferenceRuns
from psrl_agent.bench.store.results import frame_of, read_results
from psrl_agent.plots import plot_cumulative

ROOT = Path(__file__).parents[1]
OURS, NEURAL, SHORTCUTS = "psrl-online", ("pets-online", "pets-mean-online", "sac", "sac-bonus"), ("shaped", "nearest")
NO_LEARNERS = "oracle", "random", "constant"
HIDDEN, FRESH = ("hidden-6", "hidden-12"), range(10, 15)
SOLVED = 0.5  # a score
FIGURES = {
    "hidden.png": (BLIND, "hidden-12", ("psrl-online", "bonus-online", "psrl", "greedy-online", "pets-mean-online")),
    "regret.png": (CORE, "distractor", ("psrl-online", "psrl", "shaped", "greedy", "sac")),
}


@functools.cache
def results_of(suite_id: str, numbers: range) -> list:
    suite = SUITES[suite_id]
    shipped = ReferenceRuns(suite)
    keys = {key for key in keys_of(shipped.index()) if key[2] - suite.tasks[key[0]].offset in numbers}
    return read_results(shipped, only=keys)


def scores_of(suite: Suite, numbers: range | None = None) -> Scores:
    return Scores(suite, results_of(suite.id, numbers or range(suite.seeds)))


def means_of(scores: Scores) -> dict[str, dict[str, float]]:
    """By agent, the best first, and then by task."""
    found = {
        agent: {task: float(each.mean()) for task, each in scores.samples(agent, numbers).items()}
        for agent, numbers in scores.seeds.items()
        if numbers
    }
    return dict(sorted(found.items(), key=lambda pair: -pair[1][OVERALL]))


def markdown(header: list[str], rows: list[list[str]], *, text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "|".join(rule) + "|", *lines[1:]])


def number(value: float) -> str:
    return f"{round(value, 2) + 0.0:.2f}".replace("-", "−")


def overall(scores: Scores, agent: str) -> str:
    interval = scores.intervals(agent)[OVERALL]
    half = "" if agent in WITHOUT_INTERVALS else f" ± {interval['high'] - interval['mean']:.2f}"
    return number(interval["mean"]) + half


def leaderboard(suite: Suite) -> str:
    scores = scores_of(suite)
    means, columns = means_of(scores), [OVERALL, *suite.tasks]
    rivals = [agent for agent in means if agent != OURS]
    gaps = [scores.differences(agent, OURS) for agent in rivals]
    starred = {
        (each["first"], column)
        for column in columns
        for each in tested([gap[column] for gap in gaps])
        if is_significant(each)
    }

    def cell(agent: str, column: str) -> str:
        text = overall(scores, agent) if column == OVERALL else number(means[agent][column])
        return text + "\\*" * ((agent, column) in starred)

    rows = [[f"`{agent}`", str(len(scores.seeds[agent])), *(cell(agent, each) for each in columns)] for agent in means]
    return markdown(["agent", "MDPs", *columns], rows)


def headline() -> str:
    blind, core = scores_of(BLIND), scores_of(CORE)
    kinds = {
        "psrl-online": "posterior sampling that updates within the episode",
        "bonus-online": "the GP's mean, with a bonus for its standard deviation",
        "psrl": "GP-PSRL as analysed",
        "greedy-online": "the GP's mean",
        "shaped": "the GP's mean, steered to the best known reward",
        "pets-online": "PETS with Thompson sampling, updating within the episode",
        "pets-mean-online": "PETS on its ensemble's mean, updating within the episode",
        "pets": "PETS",
        "sac-bonus": "SAC with a bonus for an ensemble's disagreement",
        "sac": "SAC",
        "nearest": "no model, steered to the best known reward",
    }
    agents = [agent for agent in means_of(blind) | means_of(core) if agent in kinds]
    rows = [
        [f"`{agent}`", kinds[agent], *(overall(each, agent) if agent in each.seeds else "" for each in (blind, core))]
        for agent in agents
    ]
    return markdown(["agent", "what it is", "`blind-v1`", "`core-v1`"], rows, text_columns=2)


def tasks(suite: Suite) -> str:
    def made(task) -> str:
        return ", ".join([f"`{task.id}`", *(f"`{k}={v}`" for k, v in task.arguments.items() if k != "tell")])

    rows = [
        [
            f"`{label}`",
            task.question,
            made(task),
            "yes" if "reward" in task.arguments["tell"] else "no",
            str(task.episodes),
            f"{task.offset:,}",
        ]
        for label, task in suite.tasks.items()
    ]
    header = ["task", "its question", "environment", "reward told", "episodes", "first `mdp_seed`"]
    return markdown(header, rows, text_columns=4)


def learners(means: dict) -> dict:
    return {agent: each for agent, each in means.items() if agent not in NO_LEARNERS}


def review() -> list[tuple[str, str, bool]]:
    """Each check, what was found, and whether it passes."""
    means = means_of(scores_of(BLIND))
    learned, found = learners(means), []
    for task in HIDDEN:
        best = max(each[task] for each in learned.values())
        shortcuts = [means[agent][task] for agent in SHORTCUTS]
        what = f"{' and '.join(map(number, shortcuts))}; the best has {number(best)}"
        found.append(
            (f"`shaped` and `nearest` get under half the best score on `{task}`", what, max(shortcuts) < best / 2)
        )
    constant = means["constant"][OVERALL]
    found.append(("a constant action gets under 0.1 overall", number(constant), constant < 0.1))
    solvers = {task: sum(each[task] >= SOLVED for each in learned.values()) for task in BLIND.tasks}
    most, unsolved = max(solvers.values()), [f"`{task}`" for task, count in solvers.items() if not count]
    found.append(("no task is solved by all", f"at most {most} of {len(learned)} solve one", most < len(learned)))
    found.append(("at most one task is solved by none", ", ".join(unsolved) or "each is solved", len(unsolved) <= 1))
    neural = max(NEURAL, key=lambda agent: means[agent][OVERALL])
    lead, first = means[OURS][OVERALL] - means[neural][OVERALL], next(iter(learned))
    found.append((f"our aim: `{OURS}` is first", f"`{first}` is", first == OURS))
    found.append(("our aim: it leads the best neural row by 0.15", f"{number(lead)} over `{neural}`", lead >= 0.15))
    return found


def checks() -> str:
    rows = [[check, found, "yes" if passes else "**no**"] for check, found, passes in review()]
    return markdown(["check", "found", "passes"], rows, text_columns=3)


def order() -> str:
    """An order holds if both sets of MDPs show it, and a paired t-test on the fresh ones alone confirms it."""
    own, fresh = scores_of(BLIND), scores_of(BLIND, FRESH)
    top, rows = [agent for agent in learners(means_of(own)) if fresh.seeds.get(agent)], []
    for first, second in itertools.combinations(top, 2):
        before, after = (each.differences(first, second)[OVERALL].by_mdp for each in (own, fresh))
        p = stats.ttest_1samp(after, 0).pvalue
        verdict = "holds" if after.mean() > 0 and p < 0.05 else "**undecided**"
        shown = "< 0.001" if p < 0.001 else f"{p:.3f}"
        rows.append([f"`{first}` over `{second}`", verdict, number(before.mean()), number(after.mean()), shown])
    return markdown(["order", "verdict", "lead on the suite", "on fresh MDPs", "p there"], rows, text_columns=2)


def successes() -> str:
    frame = frame_of(results_of(BLIND.id, range(BLIND.seeds)), {})
    firsts = frame[frame["success"].eq(True)].groupby(["env", "agent", "mdp_seed"])["episode"].min()

    def cell(task: str, agent: str) -> str:
        found = firsts.get((task, agent), [])
        return f"{len(found)} ({np.median(found):g})" if len(found) else "0"

    agents = [agent for agent in means_of(scores_of(BLIND)) if agent not in ("oracle", "constant")]
    return markdown(
        ["task", *(f"`{each}`" for each in agents)], [[f"`{t}`", *(cell(t, a) for a in agents)] for t in HIDDEN]
    )


def times(suite: Suite) -> str:
    minutes = frame_of(results_of(suite.id, range(suite.seeds)), {}).groupby("agent")["seconds"].sum() / 60
    minutes = minutes[minutes >= 1].sort_values(ascending=False)
    return markdown(
        ["", *(f"`{agent}`" for agent in minutes.index)], [["core-minutes", *map("{:.0f}".format, minutes)]]
    )


TABLES = {
    "headline": headline,
    "blind-v1 tasks": functools.partial(tasks, BLIND),
    "blind-v1 scores": functools.partial(leaderboard, BLIND),
    "blind-v1 checks": checks,
    "blind-v1 order": order,
    "blind-v1 successes": successes,
    "blind-v1 times": functools.partial(times, BLIND),
    "core-v1 scores": functools.partial(leaderboard, CORE),
}
MARKED = re.compile(r"(?s)<!-- ([\w -]+) -->\n.*?<!-- end -->")


def with_tables(text: str) -> str:
    return MARKED.sub(lambda match: f"<!-- {match[1]} -->\n\n{TABLES[match[1]]()}\n\n<!-- end -->", text)


def main() -> None:
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        path.write_text(with_tables(path.read_text("utf-8")), "utf-8")
    for name, (suite, task, shown) in FIGURES.items():
        frame = frame_of(results_of(suite.id, range(suite.seeds)), {})
        axes = plot_cumulative(frame[(frame["env"] == task) & frame["agent"].isin(shown)])
        axes.figure.savefig(ROOT / "docs" / "images" / name, dpi=200)


if __name__ == "__main__":
    main()
