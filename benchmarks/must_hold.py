"""The learner's published results on a few seeds.

Each floor is a published mean, less what so few seeds allow. DeepMind Control is left out if it is not installed.
"""

import importlib.util
import sys

import deepmind_control
import few_trials
import gymnasium as gym
import numpy as np
import stock_tasks
from resumable import parser_for, results_of


def rig(task: str, column: str, seed: int) -> float:
    trials = few_trials.run(task, False, None, seed, few_trials.TASKS[task][3], 1.0)
    return -np.inf if any(trial.get("crossed") for trial in trials[1:]) else trials[-1][column]


def stock(task: str, seed: int) -> float:
    return stock_tasks.run(task, "psrl", seed)["return"]


def deepmind(task: str, seed: int) -> float:
    return deepmind_control.run(task, seed)["evaluation"]


def fitted(seed: int) -> float:
    from gp_mdp_envs import RecordRegret
    from psrl_agent import GPPSRL

    env = RecordRegret(gym.make("GPMDP-v0", mdp_seed=seed))
    GPPSRL(seed=seed, prior="fit").learn(env, episodes=100, progress_bar=False)
    return -env.regrets.sum()


MORE_SEEDS = 4  # times as many for a rate of success. On three seeds, one of 80% would fail one time in ten
CHECKS = {  # the function, its first arguments, and the floor of its mean
    **{task: (rig, (task, "succeeded"), 0.6) for task in ("cart-pole", "double pendulum", "wall")},
    **{
        task: (rig, (task, "return"), floor)
        for task, floor in (("reactor", -12), ("servo", -8.6), ("late servo", -11.5))
    },
    **{
        task: (stock, (task,), spec[-1])
        for task, spec in stock_tasks.TASKS.items()
        if task not in ("Reacher", "Acrobot")
    },
    'prior="fit"': (fitted, (), -150),
}
if importlib.util.find_spec("dm_control"):
    CHECKS |= {task: (deepmind, (task,), 700) for task in deepmind_control.TASKS}


def measured(name: str, seed: int) -> float:
    function, arguments, _ = CHECKS[name]
    return function(*arguments, seed)


def main() -> None:
    parser = parser_for(__doc__, "must_hold", seeds=3)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    options = parser.parse_args()
    counts = [options.seeds * (MORE_SEEDS if "succeeded" in CHECKS[name][1] else 1) for name in options.checks]
    calls = [(name, 1000 + seed) for name, count in zip(options.checks, counts, strict=True) for seed in range(count)]
    means = [part.mean() for part in np.split(np.array(results_of(measured, calls, options)), np.cumsum(counts)[:-1])]
    holds = [mean >= CHECKS[name][2] for name, mean in zip(options.checks, means, strict=True)]
    for name, mean, is_ok in zip(options.checks, means, holds, strict=True):
        print(f"{'ok   ' if is_ok else 'FAILS'} {name}: {mean:.4g}, with a floor of {CHECKS[name][2]}")
    sys.exit(not all(holds))


if __name__ == "__main__":
    main()
