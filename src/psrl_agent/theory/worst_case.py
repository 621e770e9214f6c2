"""A search, among dynamics of a given RKHS norm, for those that GP-PSRL does worst on."""

import gymnasium as gym
import numpy as np
import torch

from gp_mdp_envs import RecordRegret, solve
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import TaskEnv
from gp_mdp_envs.functions.base import Function, Sum, product
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.seeding import Stream, derived_seed, generator
from psrl_agent.agents.algorithms import GPPSRL
from psrl_agent.bench.run.jobs import record_of
from psrl_agent.bench.run.sealed_env import make_env
from psrl_agent.bench.specs.spec import AgentSpec, Run
from psrl_agent.bench.store.schema import FinishedRun
from psrl_agent.models.draws.expansion import kernel_sums
from psrl_agent.theory.probes import floor_of

NAME = f"{__name__}:search"
CENTRES = product([torch.linspace(-2, 2, 9, dtype=torch.float64), torch.linspace(-1, 1, 3, dtype=torch.float64)])
SEARCH_EPISODES = 12
SEARCH_RESOLUTION = 0.4


def dynamics_of(task: Task, coordinates: Array) -> Function:
    """f = k(·, Z) L⁻ᵀ w with LLᵀ = k(Z, Z), whose RKHS norm is ‖w‖. For one state and one action."""
    root = torch.linalg.cholesky(task.known_prior.covariance(CENTRES, CENTRES))
    weights = torch.linalg.solve_triangular(root.T, torch.from_numpy(coordinates)[:, None], upper=True)
    return Sum(kernel_sums(task.known_prior.terms(task.input_dim), CENTRES, weights, tolerance=1e-4))


def search(run: Run) -> FinishedRun:
    """A hill climb on the sphere of radius `norm`. The record is of a fresh run on the best dynamics that it found.

    The climb keeps what was unlucky as well as what is hard, so its own scores are not reported.
    """
    norm, tries = run.agent.settings["norm"], run.agent.settings["tries"]
    rng = generator(run.mdp_seed, Stream.WORST_CASE)
    best = np.zeros(len(CENTRES))
    worst_regret = -np.inf
    for attempt in range(tries):
        from_scratch = attempt < max(1, tries // 3)
        start = np.zeros(len(best)) if from_scratch else best
        direction = start + 0.4 * norm * rng.standard_normal(len(best)) / np.sqrt(len(best))
        coordinates = norm * direction / np.linalg.norm(direction)
        env = _env_with(run, coordinates)
        scored = RecordRegret(env, solve(env, resolution=SEARCH_RESOLUTION))
        agent = GPPSRL(seed=derived_seed(run.mdp_seed, Stream.WORST_CASE))
        agent.learn(scored, episodes=SEARCH_EPISODES, progress_bar=False)
        if scored.regrets.sum() > worst_regret:
            best, worst_regret = coordinates, scored.regrets.sum()
    env = _env_with(run, best)
    record = record_of(Run(run.env, AgentSpec("psrl"), run.mdp_seed), env, solve(env))[0]
    floor = floor_of(env.get_wrapper_attr("mdp"), solve(env))
    record["measurements"] = {"coordinates": best.tolist(), "floor": floor}
    return record


def _env_with(run: Run, coordinates: Array) -> gym.Env:
    env = make_env(run.env, run.mdp_seed)
    assert isinstance(env.unwrapped, TaskEnv)
    task = env.unwrapped.task
    env.unwrapped._become(MDP(task, dynamics_of(task, coordinates)))
    return env
