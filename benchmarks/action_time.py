"""The time that a `Controller`'s step takes on the four tanks, as a ratio to linear MPC's on the same readings."""

import time

import numpy as np
from hard_loops import TRIALS, controller_for, error_of, names_of
from loop_plants import four_tanks
from loop_rivals import PID, LinearMPC
from threadpoolctl import threadpool_limits

STEPS = 4000
LIMIT = 14.5  # just below the first tank's upper set-point, so that it binds


def timed(run, rival, steps: int) -> np.ndarray:
    """[steps, 2] milliseconds. In turns, each takes a plant of its own through the trial's set-points over and over."""
    plants, times = [four_tanks(steps), four_tanks(steps)], np.zeros((steps, 2))
    for plant in plants:
        plant.schedule = lambda step, trial=plant.schedule: trial(step % 80)
    readings, names = [plant.reset(seed=0)[0] for plant in plants], names_of(plants[0])[0]

    def ours(step, seen):
        return list(run.step(dict(zip(names, seen, strict=True))).inputs.values())

    for step in range(steps):
        for i, controller in enumerate((ours, rival)):
            start = time.process_time()
            action = controller(step, readings[i])
            times[step, i] = 1000 * (time.process_time() - start)
            readings[i] = plants[i].step(action)[0]
    return times


def main() -> None:
    loop = four_tanks()
    controller = controller_for(loop, PID(loop), 0)
    for trial in range(TRIALS):
        error_of(run := controller.start(explore=True), loop, trial + 1)
        controller.identify(run.log)
    limited = controller.start()
    limited.tune(limits={"y0": (None, LIMIT)})
    runs = {"service": controller.start(), "with a limit": limited, "a trial": controller.start(explore=True)}
    for name, run in runs.items():
        times = timed(run, LinearMPC(loop, loop.trials, 2), STEPS)
        (ours, theirs), ratios = np.median(times, 0), [np.divide(*np.median(part, 0)) for part in np.split(times, 5)]
        slow, worst = np.quantile(times[:, 0], [0.999, 1]) / ours
        print(
            f"{name}: median {ours:.1f} ms against {theirs:.1f}, a ratio of {ours / theirs:.2f}; 1 in 1,000 takes "
            f"{slow:.1f} medians, and the worst {worst:.1f}; ratios by fifths {np.round(ratios, 2)}"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
