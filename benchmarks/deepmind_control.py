"""GP-PSRL on DeepMind Control, with the reward learned. It needs the dm-control extra."""

import os
import time

import gymnasium as gym
import numpy as np
import pandas as pd
from resumable import parser_for, results_of

STEPS, REPEAT = 1000, 10  # in an episode, and for which one action is held
EVALUATION_EPISODES = 5
RAIL = {"limits": {0: (-1.7, 1.7)}}  # it ends at ±1.8
ARM = {"angles": [0], "limits": {1: (-2.8, 2.8)}}  # the shoulder turns freely, and the wrist has end stops
# name: what is known of it, episodes of learning
TASKS = {"cartpole-swingup": (RAIL, 5), "pendulum-swingup": ({}, 10), "reacher-easy": (ARM, 10)}


def evaluated(agent, env, seed: int) -> float:
    """On the posterior mean, and learning nothing."""
    observation, state, total = env.reset(seed=seed)[0], None, 0.0
    for _ in range(STEPS // REPEAT):
        action, state = agent.predict(observation, state, deterministic=True)
        observation, reward, *_ = env.step(action)
        total += reward
    return total


def run(task: str, seed: int) -> dict:
    os.environ.setdefault("MUJOCO_GL", "disable")
    import shimmy

    from psrl_agent import GPPSRL, Plant

    gym.register_envs(shimmy)
    env = gym.wrappers.RepeatAction(gym.make(f"dm_control/{task}-v0"), REPEAT)
    known, episodes = TASKS[task]
    agent, start = GPPSRL(seed=seed, horizon=STEPS // REPEAT, plant=Plant(**known)), time.process_time()
    agent.learn(env, episodes=episodes, progress_bar=False)
    row = {"task": task, "seed": seed, "seconds": time.process_time() - start}
    row["evaluation"] = np.mean([evaluated(agent, env, 10**6 + 100 * seed + i) for i in range(EVALUATION_EPISODES)])
    return row | {STEPS * record["episode"]: record["return"] for record in agent.history}


def main() -> None:
    parser = parser_for(__doc__, "deepmind_control", seeds=5)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    rows = pd.DataFrame(results_of(run, [(task, seed) for task in options.tasks for seed in seeds], options))
    print("Numbered columns are the returns while learning, by the simulator's steps so far.")
    print(rows.round().to_string(na_rep="", index=False))
    print(rows.drop(columns="seed").groupby("task").mean().round().to_string(na_rep=""))


if __name__ == "__main__":
    main()
