"""GP-PSRL on DeepMind Control, with the reward learned. It needs the dm-control extra."""

import os
import time

import gymnasium as gym
import pandas as pd
from resumable import parser_for, results_of

STEPS, REPEAT = 1000, 8  # in an episode, and for which one action is held
# name: what is known of it
TASKS = {"cartpole-swingup": {}, "pendulum-swingup": {}, "reacher-easy": {"angles": [0, 1]}}


def run(task: str, seed: int, episodes: int) -> list[dict]:
    os.environ.setdefault("MUJOCO_GL", "disable")
    import shimmy

    from psrl_agent import GPPSRL, Plant

    gym.register_envs(shimmy)
    env = gym.wrappers.RepeatAction(gym.make(f"dm_control/{task}-v0"), REPEAT)
    agent, start = GPPSRL(seed=seed, horizon=STEPS // REPEAT, plant=Plant(**TASKS[task])), time.process_time()
    agent.learn(env, episodes=episodes, progress_bar=False)
    each = {"task": task, "seed": seed, "seconds": time.process_time() - start}
    return [each | {"steps": STEPS * record["episode"], "return": record["return"]} for record in agent.history]


def main() -> None:
    parser = parser_for(__doc__, "deepmind_control", seeds=5)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    parser.add_argument("--episodes", type=int, default=10)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    calls = [(task, seed, options.episodes) for seed in seeds for task in options.tasks]
    rows = pd.DataFrame([row for rows in results_of(run, calls, options) for row in rows])
    print(rows.pivot_table("return", ["task", "seed"], "steps").round().to_string())
    print("\nMeans over seeds. Every step of the simulator counts.")
    print(rows.pivot_table("return", "task", "steps").round().to_string())
    print(rows.groupby("task").seconds.mean().round().to_string())


if __name__ == "__main__":
    main()
