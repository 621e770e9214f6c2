"""GP-PSRL with a `Plant` on simulated rigs, trial by trial, beside the best PID where there is one."""

import time

import numpy as np
import pandas as pd
import rigs
from resumable import parser_for, results_of
from scipy import optimize

WALL, HOTTEST = -0.7, 345.0
TIMID = (50, 5, 100)
# name: the rig, its arguments, what is known of it, trials
TASKS = {
    "cart-pole": (rigs.CartPole, {}, {"angles": [2]}, 5),
    "double pendulum": (rigs.DoublePendulum, {}, {"angles": [0, 1]}, 6),
    "wall": (rigs.CartPole, {}, {"angles": [2], "limits": {0: (WALL, None)}}, 5),
    "reactor": (rigs.Reactor, {}, {"setpoints": [2], "limits": {1: (None, HOTTEST)}}, 5),
    "servo": (rigs.Servo, {}, {"history": 3}, 5),
    "late servo": (rigs.Servo, {"delay": 2}, {"history": 3}, 5),
}
OTHER_CONSTANTS = {
    "cart-pole": {"cart": 0.7, "pole": 0.3, "length": 0.6},
    "double pendulum": {"mass": 0.4, "length": 0.6},
    "wall": {"cart": 0.7, "pole": 0.3, "length": 0.6},
    "reactor": {"transfer": 4.5e4, "feed": 352.0},
    "servo": {"mass": 2.0},
    "late servo": {"mass": 0.6},
}


def make(task: str, other_constants: bool) -> rigs.Rig:
    kind, arguments, *_ = TASKS[task]
    return kind(**arguments, **OTHER_CONSTANTS[task] if other_constants else {})


def best_gains(task: str, other_constants: bool) -> tuple[float, ...]:
    """From about a thousand trials on the true equations."""

    def loss(gains):
        rig = make(task, other_constants)
        return -sum(rigs.return_of(rig.pid(gains), rig, seed) for seed in range(1000, 1004))

    box = [(0, most) for most in make(task, other_constants).largest_gains]
    return tuple(optimize.differential_evolution(loss, box, seed=0, popsize=6, maxiter=12, polish=False).x)


def run(
    task: str, other_constants: bool, gains: tuple | None, seed: int, trials: int, exploration: float
) -> list[dict]:
    from psrl_agent import GPPSRL, Plant

    rig, rival, known = make(task, other_constants), make(task, other_constants), TASKS[task][2]
    plant = Plant(**known, controller=rig.pid(TIMID) if task == "reactor" else None)
    agent, rows = GPPSRL(seed=seed, reward=rig.reward, plant=plant, horizon=rig.horizon, exploration=exploration), []
    for trial in range(trials):
        start = time.process_time()
        agent.learn(rig, episodes=1, progress_bar=False)
        row = {"task": task, "trial": trial + 1, "seconds": time.process_time() - start}
        row |= {"return": agent.history[-1]["return"], "change": np.abs(np.diff(rig.played[-1], axis=0)).mean()}
        path = np.array(rig.paths[-1])
        if isinstance(rig, rigs.SwingUp):
            row["succeeded"] = float(rig.succeeded(trial))
        if gains:  # with the same set-points and noise
            row["PID"] = rigs.return_of(rival.pid(gains), rival, rig.seeds[-1])
            row["PID's change"] = np.abs(np.diff(rival.played[-1], axis=0)).mean()
        if task == "wall":
            row["crossed"] = float(path[:, 0].min() < WALL)
        if task == "reactor":
            row |= {"crossed": float(path[:, 1].max() > HOTTEST), "hottest": path[:, 1].max()}
        rows.append(row)
    return rows


def main() -> None:
    parser = parser_for(__doc__, "few_trials", seeds=20)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--exploration", type=float, default=1.0)
    parser.add_argument("--other-constants", action="store_true", help="other masses, lengths and heat flows")
    options = parser.parse_args()
    regulated = [(task, options.other_constants) for task in options.tasks if hasattr(TASKS[task][0], "pid")]
    gains = dict(zip(regulated, results_of(best_gains, regulated, options), strict=True))
    calls = [
        (*case, gains.get(case), options.first_seed + seed, options.trials or TASKS[case[0]][3], options.exploration)
        for case in ((task, options.other_constants) for task in options.tasks)
        for seed in range(options.seeds)
    ]
    rows = pd.DataFrame([row for rows in results_of(run, calls, options) for row in rows])
    summaries = {column: "max" if column == "hottest" else "mean" for column in rows.columns[2:]}
    print(rows.groupby(["task", "trial"], sort=False).agg(summaries).round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
