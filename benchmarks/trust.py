"""Whether a real trial lies within the range of its rehearsal."""

import copy

import few_trials
import numpy as np
import pandas as pd
from loop_plants import LOOPS
from loop_rivals import PID
from resumable import parser_for, results_of

from psrl_agent import GPPSRL, Plant

RIGS = "cart-pole", "wall", "reactor", "servo", "late servo"
TRIALS = 3


def rehearsal(name: str, seed: int) -> dict:
    """After three trials. The real fourth is in service, and like the rehearsal it has no preview."""
    if name in LOOPS:
        env = LOOPS[name]()
        known = {"setpoints": env.setpoints, "limits": env.limits, "controller": PID(env)}
    else:
        env = few_trials.make(name, False)
        known = few_trials.TASKS[name][2] | {"controller": env.pid(few_trials.TIMID) if name == "reactor" else None}
    agent = GPPSRL(seed=seed, horizon=env.horizon, reward=env.reward, plant=(plant := Plant(**known)))
    agent.learn(env, episodes=TRIALS, progress_bar=False)

    def real(act) -> tuple[np.ndarray, float]:
        rig = copy.deepcopy(env)
        seen, total = [rig.reset(seed=seed + 10**6)[0]], 0.0
        for step in range(env.horizon):
            observation, reward, *_ = rig.step(act(step, seen[-1]))
            seen, total = [*seen, observation], total + reward
        return np.array(seen), total

    episode = agent.start_episode(deterministic=True)
    seen, ours = real(lambda step, observation: episode.act(observation))
    preview = seen[1:, plant.setpoints] if plant.setpoints else None
    table = agent.rehearse(seen[0], preview=preview, foreseen=False).table
    table["real"] = [ours, *([real(plant.controller)[1]] if plant.controller else [])]
    table["within"] = table["real"].between(table["low"], table["high"])
    table["worse"], table["half width"] = (
        table["real"] < table["low"],
        (table["high"] - table["low"]) / table["real"].abs() / 2,
    )
    return (
        table.assign(task=name, kind="loop" if name in LOOPS else "rig").reset_index(names="player").to_dict("records")
    )


def main() -> None:
    parser = parser_for(__doc__, "trust", seeds=3)
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    options = parser.parse_args()
    calls = [(name, options.first_seed + seed) for seed in range(options.seeds) for name in (*LOOPS, *RIGS)]
    rows = pd.DataFrame([row for rows in results_of(rehearsal, calls, options) for row in rows])
    print(rows[~rows["within"]].round(3).to_string())
    summary = {"task": "count", "within": "sum", "worse": "sum", "half width": "median"}
    print(rows.groupby(["player", "kind"]).agg(summary).round(3).to_string())


if __name__ == "__main__":
    main()
