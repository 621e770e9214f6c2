"""The share of V* that each planner earns when it is given the true f."""

import gymnasium as gym
import numpy as np
import pandas as pd
from resumable import parser_for, results_of

# name: id, arguments, MDPs
TASKS = {
    "GPMDP-v0": ("GPMDP-v0", {}, 20),
    **{f"{2 * blocks} states": ("GPMDP-Factored-v0", {"blocks": blocks}, 10) for blocks in (2, 4, 8)},
}
EPISODES = {"value": 8, "mpc": 2}  # exact advantages leave little noise, and the sampling planner is slow


def value_and_regrets(task: str, mdp_seed: int) -> dict[str, float]:
    from gp_mdp_envs import solve
    from gp_mdp_envs.mdp import rollout
    from psrl_agent import SamplingPlanner, ValuePlanner

    env = gym.make(TASKS[task][0], mdp_seed=mdp_seed, **TASKS[task][1])
    mdp, solution, found = env.unwrapped.mdp, solve(env), {}
    for name, planner in (("value", ValuePlanner()), ("mpc", SamplingPlanner())):
        rng = np.random.default_rng(mdp_seed)
        steps = rollout.play(mdp, planner.plan(mdp, rng), rollout.start_states(mdp, EPISODES[name], rng), rng)
        found[name] = sum((solution.v(h, s) - solution.q(h, s, a)).mean() for h, s, a in steps)
    return found | {"optimal": solution.value}


def main() -> None:
    parser = parser_for(__doc__, "planner_shares", seeds=20)
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    options = parser.parse_args()
    for task, (_, _, mdps) in TASKS.items():
        calls = [(task, options.first_seed + seed) for seed in range(min(mdps, options.seeds))]
        table = pd.DataFrame(results_of(value_and_regrets, calls, options))
        for name in EPISODES:
            mean, worst = 1 - table[name].sum() / table.optimal.sum(), (1 - table[name] / table.optimal).min()
            print(f"{task}, {name}: mean return / mean V* {mean:.3f}, worst MDP {worst:.3f}", flush=True)


if __name__ == "__main__":
    main()
