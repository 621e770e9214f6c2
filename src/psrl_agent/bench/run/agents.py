"""Agents by name, all behind Stable-Baselines3's `learn(total_timesteps)`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs.envs.layers import truth_of
from gp_mdp_envs.mdp.planning import act_with_memory
from gp_mdp_envs.planners.extent import sized
from gp_mdp_envs.seeding import Stream, generator
from psrl_agent.agents.agent import Agent
from psrl_agent.agents.algorithms import ALGORITHMS
from psrl_agent.agents.settings import Settings
from psrl_agent.bench.baselines import BASELINES
from psrl_agent.bench.run.sealed_env import SealedEnv
from psrl_agent.bench.specs.spec import AgentSpec
from psrl_agent.bench.specs.spelling import keywords_of
from psrl_agent.importing import import_named
from psrl_agent.planning.choice import Situation, choose_planner

NAMES = (*ALGORITHMS, "oracle", *BASELINES)


def default_agents(env: gym.Env) -> list[str]:
    if (mdp := truth_of(env)) is None:
        return ["psrl", "random", *(["dqn", "ppo"] if isinstance(env.action_space, gym.spaces.Discrete) else ["sac"])]
    if mdp.task.is_bandit:
        return ["ts", "ucb", "greedy", "oracle", "random"]
    return ["psrl", "greedy", "oracle", "random", "sac", "td3", "ppo"]


def make_agent(spec: AgentSpec, sealed: SealedEnv, *, seed: int, truth: gym.Env) -> Any:
    """Only the agent named oracle is given `truth`."""
    if spec._has_factory:
        agent = factory_of(spec)(sealed, **factory_keywords(spec, seed))
    elif spec.name in ALGORITHMS:
        agent = ALGORITHMS[spec.name](seed=seed, **spec.settings)
    elif spec.name in BASELINES:
        agent = BASELINES[spec.name].make(sealed, seed=seed, **spec.settings)
    else:
        agent = _Oracle(sealed, truth, seed, **spec.settings)
    if not callable(getattr(agent, "learn", None)):
        raise ValueError(f"{spec.name} must return an agent with learn(total_timesteps), got {agent!r}")
    return _OnEnv(agent.setup(sealed), sealed) if isinstance(agent, Agent) else agent


def setting_names(name: str) -> list[str]:
    """Of a built-in agent. The seed is not among them, as it is set for each run."""
    if name in ALGORITHMS:
        return [key for key in (*keywords_of(ALGORITHMS[name])[0], *keywords_of(Settings)[0]) if key != "seed"]
    return BASELINES[name].setting_names() if name in BASELINES else ["planner"]


def factory_of(spec: AgentSpec) -> Callable[..., Any]:
    return spec.factory or import_named(spec.name)


def factory_keywords(spec: AgentSpec, seed: int) -> dict[str, Any]:
    """What a user's factory is called with, after the environment."""
    factory = factory_of(spec)
    names, takes_any = keywords_of(factory)
    keywords = ({"seed": seed} if takes_any or "seed" in names else {}) | spec.settings
    try:
        inspect.signature(factory).bind("env", **keywords)
    except TypeError as error:
        raise ValueError(
            f"{spec.name} cannot be called as factory(env, seed, **settings): {error}. "
            "Give a function that makes the agent, or a built-in agent's name"
        ) from None
    return keywords


@dataclass
class _OnEnv:
    agent: Agent
    env: SealedEnv

    def learn(self, total_timesteps: int) -> None:
        self.agent.learn(self.env, total_timesteps, progress_bar=False)


class _Oracle:
    """The agents' planner on the true f. Its regret is the floor that planning sets for them."""

    def __init__(self, sealed: SealedEnv, truth: gym.Env, seed: int, *, planner: str = "auto") -> None:
        if (mdp := truth_of(truth)) is None:
            raise ValueError("agent 'oracle' needs the true dynamics, which only gp_mdp_envs environments have")
        self._env, self._mdp, self._rng = sealed, mdp, generator(seed, Stream.AGENT)
        self._planner = choose_planner(Settings(planner=planner).planner, Situation(task=mdp.task, is_stated=True))
        if not hasattr(self._planner, "plan"):
            raise ValueError(f"agent 'oracle' has no data for the learned model's MPC; got planner={planner!r}")

    def learn(self, total_timesteps: int) -> None:
        task, policy = self._mdp.task, self._planner.plan(sized(self._mdp), self._rng)
        for _ in range(total_timesteps // task.horizon):
            observation, memory = self._env.reset()[0], None
            for step in range(task.horizon):
                actions, memory = act_with_memory(policy, step, task.states_of(observation)[None], memory)
                observation = self._env.step(actions[0].astype(np.float32))[0]
