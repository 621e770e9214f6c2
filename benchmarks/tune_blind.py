"""Tune the agents of the suite blind-v1 with the same effort: four candidates, on MDPs 1000 and 1001 of each task.

The best mean score wins, and is that agent's one setting for all tasks. The same command resumes.
"""

import argparse
import dataclasses
from pathlib import Path

from psrl_agent.bench import AgentSpec
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.runner import completed
from psrl_agent.bench.specs.suites import BLIND
from psrl_agent.bench.store.results import frame_of

MDPS = range(1000, 1002)
TOO_SLOW = "mixed"
EARLY = {"learning_starts": 20}
MORE_STEPS = EARLY | {"gradient_steps": 8, "net_arch": [64, 64], "batch_size": 128}
COLDER = {"ent_coef": 0.008, "gamma": 0.8}
# Each is a change to the agent's defaults, which were tuned with a told prior or for longer runs.
CANDIDATES = {
    "sac": [EARLY, MORE_STEPS, EARLY | COLDER, MORE_STEPS | COLDER],
    "sac-bonus": [{"weight": each} for each in (0.1, 0.3, 1.0, 3.0)],
    "pets-online": [{}, {"online_updates": 24}, {"bootstrap": True}, {"width": 64, "weight_decay": 0.01}],
    # On top of that winner, the ways in which psrl-online explores less.
    "pets-mean-online": [{}, {"exploration": 0.5, "time_sensitive": True}],
    "psrl-online": [
        {"exploration": width, "time_sensitive": weighs}
        for width, weighs in ((0.5, True), (1.0, True), (0.3, False), (0.5, False))
    ],
    "bonus-online": [{"weight": w, "decay": d} for w, d in ((3, 1), (1, 1), (1, 0.5), (0.3, 0.5))],
    "shaped": [{"weight": each} for each in (0.01, 0.03, 0.1, 0.3)],
    "nearest": [{"radius": r, "epsilon": e} for r in (0.2, 0.4) for e in (0.5, 2)],
    "constant": [{"level": each} for each in (-1, 0, 0.5, 1)],
}
BUILDS_ON = {"sac-bonus": "sac", "pets-mean-online": "pets-online"}  # whose winner each starts from


def winner(name: str, start: dict, options: argparse.Namespace) -> dict:
    suite = dataclasses.replace(BLIND.part([each for each in BLIND.tasks if each != TOO_SLOW]), tuned={})
    settings = {f"{name} {each}": start | each for each in CANDIDATES[name]}
    agents = [AgentSpec(name, each, label=label) for label, each in settings.items()]
    runs = plan_runs(suite.comparisons([*agents, AgentSpec("random")], MDPS))
    with completed(runs, options.out, workers=options.workers, scheduler=None, progress_bar=None) as work:
        results = work.results()
    if any(each.has_failures for each in results):
        raise SystemExit(f"some runs failed; `psrl report {options.out}` names them")
    regrets = frame_of(results, {}).pivot_table("regret", "agent", "env", aggfunc="sum", sort=False)
    scores = (1 - regrets / regrets.loc["random"]).drop("random").assign(mean=lambda table: table.mean(axis=1))
    print(scores.round(3).to_string(), flush=True)
    return settings[scores["mean"].idxmax()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results", "tuning", "blind"))
    options = parser.parse_args()
    winners: dict[str, dict] = {}
    for name in CANDIDATES:
        winners[name] = winner(name, winners[BUILDS_ON[name]] if name in BUILDS_ON else {}, options)
        print(f"Best for {name}: {winners[name]}\n", flush=True)


if __name__ == "__main__":
    main()
