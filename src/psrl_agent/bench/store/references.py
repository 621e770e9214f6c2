"""Keeping apart gaps to different reference planners."""

from collections.abc import Sequence
from typing import Any

from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.store.folder import Damaged, Store


def is_outdated(record: dict[str, Any]) -> bool:
    """Whether a run holds gaps to the sampling planner. Those name no reference. A bandit's are to a search."""
    oracle = record.get("oracle")
    return bool(oracle and not oracle["exact"] and "reference" not in oracle and max(record["episodes"]["steps"]) > 1)


def refuse_mixing(store: Store, runs: Sequence[Run]) -> None:
    """Before anything is written."""
    try:
        index = store.index()
    except Damaged:
        return
    for label in {run.env.label for run in runs}.intersection(index):
        env = index[label]
        keys = [(label, name, seed) for name, agent in env["agents"].items() for seed in agent["mdp_seeds"]]
        records = (store.get(key, episodes=env["episodes"]) for key in keys)
        if is_outdated(next((record for record in records if "failure" not in record), {})) and any(
            "failure" in store.get(run.key, episodes=env["episodes"]) for run in runs if run.env.label == label
        ):
            raise ValueError(
                f"{store.folder} holds gaps on {label} to a weaker reference planner, which new runs could not be "
                "compared with; use another folder. psrl report still reads this one"
            )
