"""What the shortcuts cost in regret. Each draw is planned on twice: as usual, and from its values at every point.

The draws follow 50 episodes of GPMDP-v0, and both plans meet the same noise. The same command resumes.
"""

import gymnasium as gym
import numpy as np
from paired import excess
from resumable import parser_for, results_of

from gp_mdp_envs import Solution, solve
from gp_mdp_envs.functions.base import FromCallable
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.planners.grid.planner import GridPlanner
from psrl_agent import GPPSRL

EPISODES, DRAWS, PLAYS = 50, 8, 3


def regret_of(believed: MDP, truth: MDP, solution: Solution, *, seed: list[int]) -> float:
    """Per episode."""
    policy = GridPlanner().plan(believed, np.random.default_rng(seed))
    episodes = rollout.episodes(truth, policy, PLAYS, np.random.default_rng(seed))
    return float(np.mean([solution.episode_regret(inputs) for inputs in episodes]))


def compare(kernel: str, mdp_seed: int) -> np.ndarray:
    """With the shortcuts, and without."""
    env, rng = gym.make("GPMDP-v0", kernel=kernel, mdp_seed=mdp_seed), np.random.default_rng(mdp_seed)
    posterior = GPPSRL(seed=mdp_seed).learn(env, episodes=EPISODES, progress_bar=False).posterior
    truth, solution, regrets = env.unwrapped.mdp, solve(env), []
    for i in range(DRAWS):
        draw = posterior.draw(rng)
        plain = FromCallable(draw.evaluate, input_dim=draw.input_dim, output_dim=draw.output_dim)
        plain.is_cheap = True  # so that real actions come from the same dense lattice
        regrets += [[regret_of(MDP(truth.task, f), truth, solution, seed=[mdp_seed, i]) for f in (draw, plain)]]
    return np.mean(regrets, 0)


def main() -> None:
    parser = parser_for(__doc__, "shortcuts", seeds=20)
    parser.add_argument("--kernel", default="matern52")
    options = parser.parse_args()
    calls = [(options.kernel, seed) for seed in range(options.seeds)]
    ours, plain = np.transpose(results_of(compare, calls, options))
    print(f"regret per episode, with the shortcuts and without: {ours.mean():.3f} and {plain.mean():.3f}")
    print(f"paired: {excess(ours, plain)}")


if __name__ == "__main__":
    main()
