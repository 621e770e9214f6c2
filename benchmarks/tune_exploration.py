"""Tune each way to explore with the same effort, by its overall score on the suite's tasks from mdp_seed 1000.

Six candidates play two MDPs of each task, and the better two play five. The same command resumes.
"""

import argparse
from pathlib import Path

from psrl_agent.bench import AgentSpec, EnvSpec, benchmark
from psrl_agent.bench.specs.suites import CORE

FIRST_SEED = 1000
ROUNDS = (6, 2), (2, 5)  # candidates, and MDPs
TOO_SLOW = "eight-states"
CANDIDATES = {
    "psrl-online": [{"exploration": each, "time_sensitive": False} for each in (0.15, 0.25, 0.35, 0.5, 0.7, 1.0)],
    "bonus": [{"weight": w, "decay": d} for w, d in ((0.1, 0), (0.3, 0), (1, 0), (1, 0.5), (3, 0.5), (3, 1))],
    "bonus-online": [{"weight": w, "decay": d} for w, d in ((0.1, 0), (0.3, 0), (1, 0), (1, 0.5), (3, 0.5), (3, 1))],
    "best-draw": [{"candidates": n, "exploration": e} for n in (2, 4) for e in (0.3, 0.5, 1.0)],
    "noisy-greedy": [
        {"noise": n, "decay": d} for n, d in ((0.03, 0), (0.1, 0), (0.3, 0), (0.3, 0.5), (1, 0.5), (1, 1))
    ],
    "ucrl": [{"beta": each} for each in (0.1, 0.2, 0.35, 0.5, 0.7, 1.0)],
    "shaped": [{"weight": each} for each in (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)],
    "nearest": [{"radius": r, "epsilon": e} for r in (0.2, 0.3, 0.5) for e in (0.1, 0.5)],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results", "tuning", "exploration"))
    parser.add_argument("--agents", nargs="+", choices=CANDIDATES, default=list(CANDIDATES))
    options = parser.parse_args()
    envs = [
        EnvSpec(task.id, task.arguments, episodes=task.episodes, first_seed=FIRST_SEED, label=label)
        for label, task in CORE.tasks.items()
        if label != TOO_SLOW
    ]
    ranked = {
        name: [AgentSpec(name, each, label=f"{name} {each}") for each in CANDIDATES[name]] for name in options.agents
    }
    for count, seeds in ROUNDS:
        agents = [agent for some in ranked.values() for agent in some[:count]]
        frame = benchmark(envs, [*agents, "random"], seeds=seeds, out=options.out, workers=options.workers)
        regrets = frame.pivot_table("regret", "agent", "env", aggfunc="sum")
        scores = (1 - regrets / regrets.loc["random"]).assign(overall=lambda table: table.mean(axis=1))
        ranked = {
            name: sorted(some[:count], key=lambda agent: -scores["overall"][agent.label])
            for name, some in ranked.items()
        }
        print(f"{seeds} MDPs\n{scores.round(3).to_string()}\n", flush=True)
    for name, (best, *_) in ranked.items():
        print(f"Best for {name}: {best.settings}")


if __name__ == "__main__":
    main()
