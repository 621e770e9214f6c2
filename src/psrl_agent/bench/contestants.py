"""Agents by name, all behind Stable-Baselines3's `learn(total_timesteps)`."""

import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs.env import DrawnEnv
from gp_mdp_envs.sampling import act_with_memory
from gp_mdp_envs.seeding import Stream, derived_seed, generator
from gp_mdp_envs.task import Policy
from psrl_agent.agents.agent import Agent
from psrl_agent.agents.algorithms import GPPSRL, GPTS, GPUCB, GPUCRL, GPGreedy
from psrl_agent.bench import baselines
from psrl_agent.bench.arena import Arena
from psrl_agent.bench.spec import AgentSpec, unknown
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
    if spec.name in GP_AGENTS:
        return _GPContestant(GP_AGENTS[spec.name](seed=seed, **spec.settings), arena)
    if spec.name in baselines.SETTINGS:
        return baselines.make_baseline(spec.name, arena, seed=seed, **spec.settings)
    if spec.name == "oracle":
        return _Oracle(arena, truth, seed, **spec.settings)
    if spec.name == "random":
        return _Random(arena, seed, **spec.settings)
    if ":" not in spec.name:
        raise unknown("agent", spec.name, (*NAMES, "module:factory"))
    factory = import_named(spec.name)
    parameters = inspect.signature(factory).parameters
    takes_seed = "seed" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    agent = factory(arena, **({"seed": seed} if takes_seed else {}), **spec.settings)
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
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{name!r} could not be imported: {error}") from error


class _GPContestant:
    def __init__(self, agent: Agent, arena: Arena) -> None:
        self._agent, self._arena = agent.setup(arena), arena

    def learn(self, total_timesteps: int) -> None:
        self._agent.learn(self._arena, total_timesteps, progress_bar=False)


class _Random:
    def __init__(self, arena: Arena, seed: int) -> None:
        self._arena = arena
        arena.action_space.seed(derived_seed(seed, Stream.RANDOM_PLAY))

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
