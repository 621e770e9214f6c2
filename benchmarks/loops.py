"""Mean absolute error in the fifth trial on ordinary loops, beside a tuned PID and linear MPC from the same trials."""

import time

import numpy as np
import pandas as pd
from loop_plants import LOOPS
from loop_rivals import PID, best_linear_error, tuned_gains
from resumable import parser_for, results_of


def trained(loop, seed: int):
    """After four trials, of which the timid PID plays the first. The agent is told nothing of lags or time scales."""
    from psrl_agent import GPPSRL, Plant

    plant = Plant(setpoints=loop.setpoints, limits=loop.limits, controller=PID(loop))
    agent = GPPSRL(seed=seed, horizon=loop.horizon, reward=loop.reward, plant=plant)
    return agent.learn(loop, episodes=4, progress_bar=False)


def gains_for(name: str) -> np.ndarray:
    return tuned_gains(LOOPS[name]())


def run(name: str, gains: np.ndarray, seed: int) -> dict:
    loop, start = LOOPS[name](), time.process_time()
    episode, trials = trained(loop, seed).start_episode(deterministic=True), loop.trials[:4]
    row = {"loop": name, "ours": loop.error_under(lambda step, seen: episode.act(seen), seed)}
    row |= {"trials that crossed": sum(map(loop.crossed, range(5))), "seconds": time.process_time() - start}
    return row | {"PID": loop.error_under(PID(loop, gains), seed), "linear MPC": best_linear_error(loop, trials, seed)}


def main() -> None:
    parser = parser_for(__doc__, "loops", seeds=5)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    options = parser.parse_args()
    gains = results_of(gains_for, [(name,) for name in options.loops], options)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    rows = pd.DataFrame(
        results_of(run, [(*case, seed) for case in zip(options.loops, gains, strict=True) for seed in seeds], options)
    )
    table = rows.groupby("loop", sort=False).agg(
        {name: "sum" if "crossed" in name else "mean" for name in rows.columns[1:]}
    )
    table["ours / the better"] = table["ours"] / table[["PID", "linear MPC"]].min(axis=1)
    print(table.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
