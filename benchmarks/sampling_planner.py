"""The share of V* that the sampling planner reaches on GPMDP-v0, given the true f."""

import gymnasium as gym
import numpy as np
from resumable import parser_for, results_of

EPISODES = 4


def value_and_regret(mdp_seed: int) -> tuple[float, float]:
    from gp_mdp_envs import solve
    from gp_mdp_envs.mdp import rollout
    from psrl_agent import SamplingPlanner

    env, rng = gym.make("GPMDP-v0", mdp_seed=mdp_seed), np.random.default_rng(mdp_seed)
    mdp, solution = env.unwrapped.mdp, solve(env)
    steps = rollout.play(mdp, SamplingPlanner().plan(mdp, rng), rollout.start_states(mdp, EPISODES, rng), rng)
    return solution.value, sum((solution.v(h, s) - solution.q(h, s, a)).mean() for h, s, a in steps)


def main() -> None:
    options = parser_for(__doc__, "sampling_planner", seeds=20).parse_args()
    values, regrets = np.transpose(results_of(value_and_regret, [(seed,) for seed in range(options.seeds)], options))
    shares = 1 - regrets / values
    print(f"mean return / mean V*: {1 - regrets.sum() / values.sum():.3f}")
    print(f"per MDP: mean {shares.mean():.3f}, worst {shares.min():.3f}, {(shares < 0.9).sum()} below 0.9")


if __name__ == "__main__":
    main()
