"""Agents by name, all behind Stable-Baselines3's `learn(total_timesteps)`."""

import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs.drawn import DrawnEnv
from gp_mdp_envs.sampling import act_with_memory
from gp_mdp_envs.seeding import Stream, generator
from gp_mdp_envs.task import Policy
from psrl_agent.agents.agent import Agent
from psrl_agent.agents.algorithms import GPPSRL, GPTS, GPUCB, GPUCRL, GPGreedy
from psrl_agent.agents.settings import Settings
from psrl_agent.bench import baselines
from psrl_agent.bench.arena import Arena
from psrl_agent.bench.spec import AgentSpec
from psrl_agent.bench.spelling import keywords_of
from psrl_agent.planning.choice import choose_planner
from psrl_agent.planning.open_loop import best_arm

GP_AGENTS: dict[str, type[Agent]] = {"psrl": GPPSRL, "greedy": GPGreedy, "ucrl": GPUCRL, "ucb": GPUCB, "ts": GPTS}
NAMES = (*GP_AGENTS, "oracle", "random", *baselines.SETTINGS)


def default_agents(env: gym.Env) -> list[str]:
    if not isinstance(env.unwrapped, DrawnEnv):
        return ["psrl", "random", "sac"]
    if env.unwrapped.task.is_bandit:
        return ["ts", "ucb", "greedy", "oracle", "random"]
    return ["psrl", "greedy", "oracle", "random", "sac", "td3", "ppo"]


def make_contestant(spec: AgentSpec, arena: Arena, *, seed: int, truth: gym.Env) -> Any:
    """Only the agent named oracle is given `truth`."""
    if spec._has_factory:
        return _users_agent(spec, arena, seed)
    if spec.name in GP_AGENTS:
        return _GPContestant(GP_AGENTS[spec.name](seed=seed, **spec.settings), arena)
    if spec.name in baselines.SETTINGS:
        return baselines.make_baseline(spec.name, arena, seed=seed, **spec.settings)
    if spec.name == "oracle":
        return _Oracle(arena, truth, seed, **spec.settings)
    return _Random(arena)


def setting_names(name: str) -> list[str]:
    """Of a built-in agent. The seed is not among them, as it is set for each run."""
    if name in baselines.SETTINGS:
        return baselines.setting_names(name)
    if name in GP_AGENTS:
        return [key for key in (*keywords_of(GP_AGENTS[name])[0], *keywords_of(Settings)[0]) if key != "seed"]
    return ["planner"] if name == "oracle" else []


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


def _users_agent(spec: AgentSpec, arena: Arena, seed: int) -> Any:
    agent = factory_of(spec)(arena, **factory_keywords(spec, seed))
    if isinstance(agent, Agent):
        return _GPContestant(agent, arena)
    if not callable(getattr(agent, "learn", None)):
        raise ValueError(f"{spec.name} must return an agent with learn(total_timesteps), got {agent!r}")
    return agent


def import_named(name: str) -> Callable[..., Any]:
    module, colon, attribute = name.partition(":")
    if not colon:
        raise ValueError(f"a function must be named as module:function, got {name!r}")
    if str(Path.cwd()) not in sys.path:  # console scripts leave it out, and users keep their module there
        sys.path.append(str(Path.cwd()))
    try:
        found = getattr(importlib.import_module(module), attribute)
    except Exception as error:  # importing runs the user's code
        raise ValueError(f"{name!r} could not be imported: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise ValueError(f"{name!r} must be a function or a class, got {found!r}")
    return found


class _GPContestant:
    def __init__(self, agent: Agent, arena: Arena) -> None:
        self.agent, self._arena = agent.setup(arena), arena

    def learn(self, total_timesteps: int) -> None:
        self.agent.learn(self._arena, total_timesteps, progress_bar=False)


class _Random:
    def __init__(self, arena: Arena) -> None:
        self._arena = arena

    def learn(self, total_timesteps: int) -> None:
        self._arena.reset()
        for _ in range(total_timesteps):
            if any(self._arena.step(self._arena.action_space.sample())[2:4]):
                self._arena.reset()


class _Oracle:
    """The agents' planner on the true f. Its regret is the floor that planning sets for them."""

    def __init__(self, arena: Arena, truth: gym.Env, seed: int, *, planner: str = "auto") -> None:
        if not isinstance(truth.unwrapped, DrawnEnv):
            raise ValueError("agent 'oracle' needs the true dynamics, which only gp_mdp_envs environments have")
        self._arena, self._truth, self._rng = arena, truth.unwrapped, generator(seed, Stream.AGENT)
        self._planner = choose_planner(planner, arena.task)

    def learn(self, total_timesteps: int) -> None:
        task, mdp = self._arena.task, self._truth.mdp
        policy: Policy = (
            best_arm(mdp.dynamics, *mdp.control_box) if task.is_bandit else self._planner.plan(mdp, self._rng)
        )
        for _ in range(total_timesteps // task.horizon):
            observation, memory = self._arena.reset()[0], None
            for step in range(task.horizon):
                actions, memory = act_with_memory(policy, step, task.states_of(observation)[None], memory)
                observation = self._arena.step(actions[0].astype(np.float32))[0]
