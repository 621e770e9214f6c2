"""Play the suite's reference runs, pack them into the package and draw the README's figure. It can be resumed."""

import argparse
from pathlib import Path

from psrl_agent.bench import AgentSpec, load_results
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.runner import completed
from psrl_agent.bench.specs.spec import Extras, Run
from psrl_agent.bench.specs.suites import CORE
from psrl_agent.bench.store.reference_runs import file_of, packed
from psrl_agent.cli import report
from psrl_agent.plots import plot_cumulative

QUICK = "psrl-online", "psrl", "bonus", "greedy-online", "greedy", "noisy-greedy", "oracle", "random"
SLOW, FEWER_SEEDS = ("bonus-online", "best-draw", "ucrl", "pets", "sac", "ppo"), 10
FIGURE = Path(__file__).parents[1] / "docs" / "images" / "regret.png"
SHOWN = "psrl-online", "psrl", "bonus-online", "greedy", "sac"


def runs() -> list[Run]:
    every = plan_runs([each.overridden(None, Extras()) for each in CORE.comparisons([*map(AgentSpec, QUICK + SLOW)])])
    return [run for run in every if run.agent.name in QUICK or run.mdp_seed < FEWER_SEEDS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results", "reference"))
    options = parser.parse_args()
    with completed(runs(), options.out, workers=options.workers, scheduler=None, progress_bar=True) as work:
        file_of(CORE).write_bytes(packed(work.store))
        report.show(work.store)
    frame = load_results(options.out)
    plot_cumulative(frame[(frame["env"] == "distractor") & frame["agent"].isin(SHOWN)]).figure.savefig(FIGURE, dpi=200)


if __name__ == "__main__":
    main()
