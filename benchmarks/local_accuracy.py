"""The local posterior beside the exact one, at 10,000 transitions and over the next 50 episodes.

To save time, each draw plays 20 of the episodes that gather those transitions. The same command resumes.
"""

import gymnasium as gym
import numpy as np
import pandas as pd
from paired import excess
from resumable import parser_for, results_of

from gp_mdp_envs import RecordRegret, solve
from gp_mdp_envs.mdp import rollout
from psrl_agent import GPPSRL

TASKS = {
    "1/2, one state": ("GPMDP-1D-v0", "matern12"),
    "1/2, two states": ("GPMDP-Matern12-v0", "matern12"),
    "3/2, one state": ("GPMDP-1D-v0", "matern32"),
    "3/2, two states": ("GPMDP-Matern32-v0", "matern32"),
}
ROUNDS, AT_ONCE, EPISODES, DRAWS = 25, 20, 50, 40


def gathered(agent: GPPSRL, env: gym.Env, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """States, actions and next states of the episodes of one draw."""
    mdp = env.unwrapped.mdp
    steps = rollout.play(mdp, agent.start_episode().policy, rollout.start_states(mdp, AT_ONCE, rng), rng)
    states, actions = (np.concatenate(column) for column in list(zip(*steps, strict=True))[1:])
    return states, actions, rollout.move(mdp, states, actions, rng)


def compare(task: str, mdp_seed: int) -> dict:
    """Means and variances are compared at the inputs that the agent would visit next."""
    env_id, kernel = TASKS[task]
    env, rng = gym.make(env_id, kernel=kernel, mdp_seed=mdp_seed), np.random.default_rng(mdp_seed)
    local, exact = (GPPSRL(seed=mdp_seed, posterior=kind).setup(env) for kind in ("local", "exact"))
    for _ in range(ROUNDS):
        log = gathered(local, env, rng)
        local.observe(*log)
        exact.observe(*log)
    x = np.hstack(gathered(local, env, rng)[:2])
    mean, std = exact.posterior.mean(x), exact.posterior.std(x)
    found = {
        "mean errors": (np.abs(local.posterior.mean(x) - mean) / std).ravel().tolist(),
        "variance errors": np.abs((local.posterior.std(x) / std)[:, 0] ** 2 - 1).tolist(),
        "draws": float(np.mean([((local.posterior.draw(rng)(x) - mean) / std) ** 2 for _ in range(DRAWS)])),
    }
    exact._episodes_started, solution = local._episodes_started, solve(env)  # the same random numbers from here on
    for name, agent in (("local", local), ("exact", exact)):
        agent.learn(scored := RecordRegret(env, solution), episodes=EPISODES, progress_bar=False)
        found[name] = float(scored.regrets.sum())
    return found


def row_of(runs: list[dict]) -> dict:
    means, variances = (np.concatenate([run[key] for run in runs]) for key in ("mean errors", "variance errors"))
    local, exact, draws = (np.array([run[key] for run in runs]) for key in ("local", "exact", "draws"))
    return {
        "mean: rms": f"{np.sqrt(np.mean(means**2)):.3f}",
        "within 0.1": f"{np.mean(means < 0.1):.1%}",
        "largest": f"{means.max():.2f}",
        "variance: largest": f"{variances.max():.1%}",
        "of draws": f"{draws.mean():.3f}",
        "regret": f"{local.mean():.1f} and {exact.mean():.1f}",
        "paired": excess(local, exact),
    }


def main() -> None:
    parser = parser_for(__doc__, "local", seeds=20)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args()
    tasks = options.tasks
    runs = results_of(compare, [(task, seed) for seed in range(options.seeds) for task in tasks], options)
    print(pd.DataFrame({task: row_of(runs[i :: len(tasks)]) for i, task in enumerate(tasks)}).T.to_string())


if __name__ == "__main__":
    main()
