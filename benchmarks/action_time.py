"""The time that an action takes on the four tanks, as a ratio to linear MPC's on the same readings."""

import time

import numpy as np
from loop_plants import four_tanks
from loop_rivals import LinearMPC
from loops import trained
from threadpoolctl import threadpool_limits

SERVICE = 10_000


def timed(episode, rival, steps: int) -> np.ndarray:
    """[steps, 2] milliseconds. In turns, each takes a plant of its own through the trial's set-points over and over."""
    plants, times = [four_tanks(steps), four_tanks(steps)], np.zeros((steps, 2))
    for plant in plants:
        plant.schedule = lambda step, trial=plant.schedule: trial(step % 80)
    readings = [plant.reset(seed=0)[0] for plant in plants]
    for step in range(steps):
        for i, controller in enumerate((lambda step, seen: episode.act(seen), rival)):
            start = time.process_time()
            action = controller(step, readings[i])
            times[step, i] = 1000 * (time.process_time() - start)
            readings[i] = plants[i].step(action)[0]
    print(
        f"mean errors {[round(-plant.reward(np.array(plant.trials[-1]['seen'])).mean().item(), 3) for plant in plants]}"
    )
    return times


def main() -> None:
    loop = four_tanks()
    agent, rival = trained(loop, 0), LinearMPC(loop, loop.trials, 2)
    for name, steps in (("trial", 400), ("service", SERVICE)):
        times = timed(agent.start_episode(deterministic=name == "service"), rival, steps)
        (ours, theirs), ratios = np.median(times, 0), [np.divide(*np.median(part, 0)) for part in np.split(times, 5)]
        print(
            f"{name}, {steps} steps: median {ours:.1f} ms against {theirs:.1f}, a ratio of {ours / theirs:.2f}; "
            f"the worst is {times[:, 0].max() / ours:.1f} medians; ratios by fifths {np.round(ratios, 2)}"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
