"""What `GPMDP-Deep-v0` asks at each depth: what the goal is worth, and how rarely random play finds it.

The agents' rows and their figure come from what `psrl bench --config benchmarks/deep.toml` leaves, so run that first.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from resumable import parser_for, results_of
from scipy import ndimage

from gp_mdp_envs import solve
from gp_mdp_envs.envs.deep import HOME, REACHED
from psrl_agent.bench import load_results
from psrl_agent.plots import plot_first_success

FIGURE = Path(__file__).parents[1] / "docs" / "images" / "first_success.png"
CELL, ACTIONS = 0.025, 201


def chance_at_random(env) -> float:
    """Of success in one episode. It is too rare to sample, so the distribution of states is carried forward."""
    task = env.task
    states = np.arange(-12, task.horizon / 3 + 4, CELL)[:, None]
    means = env.dynamics(states[:, None], np.linspace(-1, 1, ACTIONS)[:, None])[..., 0]
    edges = np.r_[-np.inf, states[1:, 0] - CELL / 2, np.inf]
    moves = np.array([np.histogram(row, edges)[0] for row in means]) / ACTIONS
    moves = ndimage.gaussian_filter1d(moves, task.noise_std / CELL, axis=1)
    searching = np.exp(-0.5 * (states[:, 0] / task.noise_std) ** 2)
    searching, at_goal, found = searching / searching.sum(), task.reward(states, np.zeros(1)) >= REACHED, 0.0
    for _ in range(task.horizon):
        found += searching[at_goal].sum()
        searching = (searching * ~at_goal) @ moves
    return found


def measure(depth: int, mdp_seed: int) -> dict:
    env = gym.make("GPMDP-Deep-v0", depth=depth, mdp_seed=mdp_seed).unwrapped
    best, at_home = solve(env), HOME * env.task.horizon
    row = {"exact": best.exact, "worth": best.value / at_home, "chance": chance_at_random(env)}
    return {"depth": depth} | row


def main() -> None:
    parser = parser_for(__doc__, "deep_mdps", seeds=100)
    parser.add_argument("--results", type=Path, default=Path("results", "deep"))
    options = parser.parse_args()
    runs = load_results(options.results)
    plot_first_success(runs, "depth").figure.savefig(FIGURE, dpi=200)
    runs["first"] = runs["episode"].where(runs["success"] == 1, np.inf)
    firsts = runs.groupby(["agent", "depth", "mdp_seed"])["first"].min().groupby(["agent", "depth"])
    print(firsts.agg(succeed=lambda each: np.isfinite(each).mean(), median="median").unstack().to_string(), flush=True)

    calls = [(int(depth), seed) for depth in runs["depth"].unique() for seed in range(options.seeds)]
    table = pd.DataFrame(results_of(measure, calls, options)).groupby("depth")
    columns = {
        "exact": table["exact"].mean(),
        "optimal return over staying at home, median": table["worth"].median(),
        "three times or more": table["worth"].agg(lambda each: (each >= 3).mean()),
        "random play's episodes to a success, median": 1 / table["chance"].median(),
    }
    print(pd.DataFrame(columns).T.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
