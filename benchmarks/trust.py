"""Whether what the agent states comes true: the range of a rehearsal, and the risk of crossing a limit."""

import copy
from dataclasses import replace

import few_trials
import numpy as np
import pandas as pd
from loop_plants import LOOPS, heater, steps
from loop_rivals import PID
from resumable import parser_for, results_of

from psrl_agent import GPPSRL, Plant

RIGS = "cart-pole", "wall", "reactor", "servo", "late servo"
TRIALS = 3
# name: a loop whose set-point lies beyond its limit
PRESSED = {
    "heater": lambda: replace(heater(60, steps((0, [62]))), limits={0: (None, 58.0)}),
    "cart": lambda: replace(LOOPS["cart, 5 Hz"](), schedule=steps((0, [1.3])), horizon=40),
}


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


def risk(name: str, stated: float, seed: int) -> dict:
    """In service, after two trials."""
    loop = PRESSED[name]()
    timid = PID(loop)
    inside = np.append(
        np.zeros(loop.sensors),
        loop.limits[0][1] - 1.15 * (loop.schedule(0)[0] - loop.limits[0][1]) - loop.schedule(0)[0],
    )
    plant = Plant(
        setpoints=loop.setpoints,
        limits=loop.limits,
        risk=stated,
        controller=lambda step, seen: timid(step, seen + inside),
    )
    agent = GPPSRL(seed=seed, horizon=loop.horizon, reward=loop.reward, plant=plant).learn(
        loop, episodes=2, progress_bar=False
    )
    episode, risks = agent.start_episode(deterministic=True), []

    def act(step, seen):
        action = episode.act(seen)
        risks.append(episode.status.risk)
        return action

    loop.error_under(act, seed)
    room = loop.limits[0][1] - np.array(loop.trials[-1]["seen"])[1:, 0]
    row = {
        "task": name,
        "risk": stated,
        "steps": len(room),
        "readings past it": (room < 0).sum(),
        "runs with one": (room < 0).any(),
    }
    return row | {"stated": np.mean(risks), "gap, in noise": np.median(room[-15:]) / loop.noise}


def main() -> None:
    parser = parser_for(__doc__, "trust", seeds=3)
    parser.add_argument("--only", nargs="+", choices=("rehearsal", "risk"), default=("rehearsal", "risk"))
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    options = parser.parse_args()
    if "rehearsal" in options.only:
        calls = [(name, options.first_seed + seed) for seed in range(options.seeds) for name in (*LOOPS, *RIGS)]
        rows = pd.DataFrame([row for rows in results_of(rehearsal, calls, options) for row in rows])
        print(rows[~rows["within"]].round(3).to_string())
        summary = {"task": "count", "within": "sum", "worse": "sum", "half width": "median"}
        print(rows.groupby(["player", "kind"]).agg(summary).round(3).to_string(), flush=True)
    if "risk" in options.only:
        seeds = range(options.first_seed, options.first_seed + 10 * options.seeds)
        rows = pd.DataFrame(
            results_of(
                risk, [(name, each, seed) for name in PRESSED for each in (0.01, 0.2) for seed in seeds], options
            )
        )
        summary = dict.fromkeys(rows.columns[2:5], "sum") | dict.fromkeys(rows.columns[5:], "mean")
        print(rows.groupby(["task", "risk"]).agg(summary).round(4).to_string())


if __name__ == "__main__":
    main()
