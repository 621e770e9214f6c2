"""The sparse posterior beside the exact one, over 200 episodes of GPMDP-v0. speed.py prints this."""

import argparse
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from paired import excess
from resumable import results_of

from gp_mdp_envs import RecordRegret
from psrl_agent import GPPSRL

EPISODES = 200
CHECKED_AFTER = (10, 50, 199)


def compare(mdp_seed: int) -> dict:
    """Standard deviations are compared on the sparse agent's data, at the inputs of its next episode."""
    made = gym.make("GPMDP-v0", mdp_seed=mdp_seed)
    exact_env, sparse_env = RecordRegret(made), RecordRegret(made)
    GPPSRL(seed=mdp_seed, posterior="exact").learn(exact_env, episodes=EPISODES, progress_bar=False)
    agent, errors = GPPSRL(seed=mdp_seed, posterior="sparse"), []
    for episodes in CHECKED_AFTER:
        sparse = agent.learn(sparse_env, episodes=episodes - len(agent.history), progress_bar=False).posterior
        visited = agent.learn(sparse_env, episodes=1, progress_bar=False).posterior.inputs[len(sparse.inputs) :]
        data = *np.split(sparse.inputs, 2, axis=1), sparse.targets
        exact = GPPSRL(posterior="exact").setup(made).observe(*data).posterior
        errors += np.abs(sparse.std(visited) / exact.std(visited) - 1)[:, 0].tolist()
    return {"exact": exact_env.regrets.sum(), "sparse": sparse_env.regrets.sum(), "std errors": errors}


def lines(options: argparse.Namespace) -> Iterator[str]:
    rows = results_of(compare, [(seed,) for seed in range(options.seeds)], options)
    exact, sparse, errors = (np.array([row[key] for row in rows]) for key in ("exact", "sparse", "std errors"))
    yield f"regret in {EPISODES} episodes, sparse beside exact: {sparse.mean():.1f} and {exact.mean():.1f}"
    yield f"  paired: {excess(sparse, exact)}"
    yield f"  error of its std where the agent goes next: mean {errors.mean():.1%}, largest {errors.max():.1%}"
