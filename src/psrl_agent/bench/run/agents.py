"""Agents by name, all behind Stable-Baselines3's `learn(total_timesteps)`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.layers import truth_of
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.planning import Policy, act_with_memory
from gp_mdp_envs.mdp.process import Embedded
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
from psrl_agent.planning.choice import planner_for_truth

NAMES = (*ALGORITHMS, "oracle", *BASELINES)
BUDGET = "total_timesteps"  # a function that takes it is a whole training script
PLAIN = int, float, str, list, tuple, dict, type(None), Prior


def default_agents(env: gym.Env) -> list[str]:
    if (mdp := truth_of(env)) is None:
        return ["psrl", "random", *(["dqn", "ppo"] if isinstance(env.action_space, gym.spaces.Discrete) else ["sac"])]
    if mdp.task.is_bandit:
        return ["ts", "ucb", "greedy", "oracle", "random"]
    return ["psrl", "greedy", "oracle", "random", "sac", "td3", "ppo"]


def make_agent(spec: AgentSpec, sealed: SealedEnv, *, seed: int, truth: gym.Env) -> Any:
    """Only the agent named oracle is given `truth`."""
    agent: Any
    if spec._has_factory:
        factory, keywords = factory_of(spec), factory_keywords(spec, seed)
        if BUDGET in keywords:
            return _Script(functools.partial(factory, sealed, **keywords), sealed.horizon)
        agent = factory(**keywords) if takes_no_env(spec) else factory(sealed, **keywords)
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


def takes_no_env(spec: AgentSpec) -> bool:
    """Whether a subclass of `Agent` is named, which is made as ours are."""
    factory = factory_of(spec)
    kind = getattr(factory, "func", factory)
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        return False
    first = next(iter(inspect.signature(kind).parameters.values()), None)
    return (
        first is None
        or first.kind > first.POSITIONAL_OR_KEYWORD
        or first.name == "seed"
        or first.default is not first.empty
    )


def all_settings(spec: AgentSpec, agent: Any) -> dict[str, str]:
    """As text, with the defaults that the run had."""
    parameters = inspect.signature(factory_of(spec) if spec._has_factory else type(agent)).parameters.values()
    values = {each.name: each.default for each in parameters if each.default is not each.empty and each.name[0] != "_"}
    if isinstance(agent, _OnEnv):
        values |= agent.agent.own_settings | vars(agent.agent.settings)
    return {
        name: str(value) if isinstance(value, PLAIN) else getattr(value, "__name__", type(value).__name__)
        for name, value in (values | spec.settings).items()
        if name not in ("seed", BUDGET)
    }


def factory_keywords(spec: AgentSpec, seed: int) -> dict[str, Any]:
    """What a user's factory is called with, after the environment."""
    factory = factory_of(spec)
    names, takes_any = keywords_of(factory)
    keywords = ({"seed": seed} if takes_any or "seed" in names else {}) | spec.settings
    if BUDGET in names:
        keywords[BUDGET] = 0
    positional = [] if takes_no_env(spec) else ["env"]
    try:
        inspect.signature(factory).bind(*positional, **keywords)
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

    def predict(self, *arguments: Any, **keywords: Any) -> Any:
        return self.agent.predict(*arguments, **keywords)


@dataclass
class _Script:
    train: Callable[..., Any]
    horizon: int

    def learn(self, total_timesteps: int) -> None:
        """A Gymnasium vector spends a step on each reset, so there is one more for each episode."""
        self.train(total_timesteps=total_timesteps + total_timesteps // self.horizon)


_OracleState = tuple[int, Array | None]
"""The step, and the policy's memory."""


class _Oracle:
    """The agents' planner on the true f of the latent states. Its regret is the floor that planning sets for them."""

    def __init__(self, sealed: SealedEnv, truth: gym.Env, seed: int, *, planner: str = "auto") -> None:
        if (mdp := truth_of(truth)) is None:
            raise ValueError("agent 'oracle' needs the true dynamics, which only gp_mdp_envs environments have")
        self._env = sealed
        self._mdp = mdp
        self._latent = mdp.latent if isinstance(mdp, Embedded) else mdp
        self._rng = generator(seed, Stream.AGENT)
        self._planner = planner_for_truth(Settings(planner=planner).planner, self._latent.task)

    @functools.cached_property
    def _policy(self) -> Policy:
        return self._planner.plan(sized(self._latent), self._rng)

    def learn(self, total_timesteps: int) -> None:
        horizon = self._mdp.task.horizon
        for _ in range(total_timesteps // horizon):
            observation, state = self._env.reset()[0], None
            for _ in range(horizon):
                action, state = self.predict(observation, state)
                observation = self._env.step(action)[0]

    def predict(
        self, observation: Array, state: _OracleState | None = None, deterministic: bool = True
    ) -> tuple[Array, _OracleState]:
        step, memory = state or (0, None)
        states = self._mdp.task.states_of(observation)[None]
        if isinstance(self._mdp, Embedded):
            states = self._mdp.latent_of(states)
        actions, memory = act_with_memory(self._policy, step, states, memory)
        return actions[0].astype(np.float32), (step + 1, memory)
