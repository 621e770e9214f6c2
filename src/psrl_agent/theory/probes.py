"""What is measured of a finished run, on the scoring side, where the true f is known."""

import gymnasium as gym
import numpy as np

from gp_mdp_envs import Solution
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.planners.grid.planner import GridPlanner
from gp_mdp_envs.planners.grid.policy import GridPolicy
from gp_mdp_envs.seeding import Stream, generator
from psrl_agent.agents.agent import Agent
from psrl_agent.bench.store.schema import Measurements
from psrl_agent.models.gp.exact import ExactPosterior
from psrl_agent.planning.choice import Choice, planner_for_truth
from psrl_agent.theory.variants import FewInducing, KeepsDraws

FLOOR_EPISODES = 4


def measure(agent: Agent, env: gym.Env, solution: Solution) -> Measurements:
    """One entry per episode, except for the floor."""
    mdp = env.get_wrapper_attr("mdp")
    posterior = agent.posterior
    inputs = posterior.inputs.reshape(len(agent.history), -1, mdp.task.input_dim)
    found = {
        "largest_state": np.linalg.norm(posterior.targets, axis=1).reshape(len(inputs), -1).max(1),
        "largest_input": np.linalg.norm(inputs, axis=2).max(1),
    }
    if isinstance(posterior, ExactPosterior):
        found["information_gain"] = posterior.gains().reshape(len(inputs), -1).sum(1).cumsum()
    if isinstance(agent, KeepsDraws):
        found["optimism"] = optimism(mdp, agent.draws)
        misses = [draw(x) - mdp.dynamics(x) for draw, x in zip(agent.draws, inputs, strict=True)]
        found["model_error"] = np.linalg.norm(misses, axis=2).sum(1)
    elif not isinstance(agent, FewInducing):
        found["floor"] = np.array(floor_of(mdp, solution, agent.settings.planner))
    return {name: values.tolist() for name, values in found.items()}


def optimism(truth: MDP, draws: list[Function]) -> Array:
    """V*(draw) − V*(f). One solver does both, so that its errors have one distribution too."""
    layout = GridPlanner().layout_for(truth)
    origin = np.zeros((1, truth.task.state_dim))
    layout.tolerance = 0.0  # an agent needs no backups once its choices have settled, but values do
    policies = (GridPolicy(MDP(truth.task, function), layout) for function in (truth.dynamics, *draws))
    true, *drawn = (layout.grid.mean_around(policy.values[-1], origin)[0] for policy in policies)
    return np.array(drawn) - true


def floor_of(mdp: MDP, solution: Solution, planner: Choice = "auto") -> float:
    """The regret per episode below which learning cannot be told from the planner's and the oracle's errors."""
    return _planners_regret(mdp, solution, planner) + solution.error


def _planners_regret(mdp: MDP, solution: Solution, planner: Choice) -> float:
    """Per episode, of the agents' planner when it is given the true f."""
    rng = generator(0, Stream.ORACLE)
    policy = planner_for_truth(planner, mdp.task).plan(mdp, rng)
    if mdp.task.is_bandit:
        return solution.episode_regret(policy.act(0, np.zeros((1, 0))))
    episodes = rollout.episodes(mdp, policy, FLOOR_EPISODES, rng)
    return float(np.mean([solution.episode_regret(inputs) for inputs in episodes]))
