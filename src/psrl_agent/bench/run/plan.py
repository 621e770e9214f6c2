"""Turning specs into runs. A mistake in a spec is raised here, before anything is run or written."""

import dataclasses
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gp_mdp_envs.envs.catalog import CATALOG
from gp_mdp_envs.envs.layers import truth_of
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.seeding import PORTABLE_BITS
from psrl_agent.bench.baselines import BASELINES
from psrl_agent.bench.run.agents import (
    BUDGET,
    NAMES,
    default_agents,
    factory_keywords,
    factory_of,
    make_agent,
    setting_names,
    takes_no_env,
)
from psrl_agent.bench.run.jobs import NO_PREDICT, require_room
from psrl_agent.bench.run.sealed_env import STATED_PRIOR, SealedEnv, make_env, sealed_env
from psrl_agent.bench.specs.spec import (
    MOST_AGENTS,
    MOST_ENVS,
    MOST_EPISODES,
    MOST_RUNS,
    AgentSpec,
    Comparison,
    EnvSpec,
    Extras,
    Run,
    refuse_past,
)
from psrl_agent.bench.specs.spelling import keywords_of, known_keys, known_name, lower_choices
from psrl_agent.importing import import_object, look_in_working_directory
from psrl_agent.models.structure.fitted import FEWEST_ROWS

FUNCTIONS = "reward", "terminal", "model", "plant", "beta", "mean"


def plan_runs(comparisons: Sequence[Comparison]) -> list[Run]:
    look_in_working_directory()
    refuse_past("environments", len(comparisons), MOST_ENVS)
    envs = [complete_env(comparison.env) for comparison in comparisons]
    _refuse_repeats("environment", (env.label for env in envs))
    rows = [_tried_out(env, each.agents, each.extras) for env, each in zip(envs, comparisons, strict=True)]
    refuse_past("runs", sum(env.seeds * len(agents) for env, agents in rows), MOST_RUNS)
    refuse_past("episodes", sum(env.seeds * len(agents) * (env.episodes or 0) for env, agents in rows), MOST_EPISODES)
    return [
        Run(env, agent, seed, each.extras)
        for (env, agents), each in zip(rows, comparisons, strict=True)
        for seed in env.mdp_seeds
        for agent in agents
    ]


def default_episodes(env_id: str) -> int:
    """Other people's episodes tend to be ten times as long as ours."""
    return 50 if env_id.removeprefix("gp_mdp_envs:") in CATALOG else 10


def complete_env(spec: EnvSpec) -> EnvSpec:
    """With names spelled as Gymnasium knows them, and defaults filled in."""
    env_id, arguments = spec.id.removeprefix("gp_mdp_envs:"), spec.arguments
    if ":" not in env_id:  # otherwise making it imports the module that registers it
        env_id = known_name("environment", env_id, gym.registry)
    if env_id in CATALOG:
        names, _ = keywords_of(gym.envs.registration.load_env_creator(str(gym.registry[env_id].entry_point)))
        names += [name for name in keywords_of(gym.make)[0] if name != "id"] + [STATED_PRIOR]
        arguments = lower_choices(_with_functions(known_keys(f"argument of {env_id}", arguments, names)))
    if "mdp_seed" in arguments:
        raise ValueError("mdp_seed is set for each run; use seeds and first_seed instead")
    episodes = spec.episodes or default_episodes(env_id)
    spec = dataclasses.replace(spec, _registration=None if env_id in CATALOG else gym.registry.get(env_id))
    return dataclasses.replace(spec, id=env_id, arguments=arguments, episodes=episodes, label=_label(spec, env_id))


def _with_functions(table: dict[str, Any]) -> dict[str, Any]:
    """A command line or a config names one as module:function."""
    named = {key: value for key, value in table.items() if key in FUNCTIONS and isinstance(value, str) and ":" in value}
    return table | {key: import_object(value) for key, value in named.items()}


def _tried_out(spec: EnvSpec, agents: Sequence[AgentSpec] | None, extras: Extras) -> tuple[EnvSpec, list[AgentSpec]]:
    try:
        env = make_env(spec, spec.first_seed)
    except (gym.error.Error, ImportError, TypeError) as error:
        raise ValueError(f"cannot make {spec.id}: {error}") from error
    with env:
        sealed = sealed_env(env, spec, seed=0)
        if truth_of(env) is None:
            spec = dataclasses.replace(spec, _seed_bits=PORTABLE_BITS)
        if not sealed.horizon:
            raise ValueError(f"{spec.id} has no time limit; give it the argument max_episode_steps")
        require_room(extras, sealed, spec.episodes or 0)
        agents = [AgentSpec(name) for name in default_agents(env)] if agents is None else agents
        if not agents:
            raise ValueError("agents is empty; name some, or leave it out for those that suit the environment")
        refuse_past("agents on one environment", len(agents), MOST_AGENTS)
        complete = [_complete_agent(agent, sealed, env) for agent in agents]
        if extras.evaluate_every:
            _require_evaluation(spec, complete, extras.evaluate_every, sealed, env)
    _refuse_repeats("agent", (agent.label for agent in complete))
    return spec, complete


def _require_evaluation(
    spec: EnvSpec, agents: Sequence[AgentSpec], every: int, sealed: SealedEnv, env: gym.Env
) -> None:
    if truth_of(env) is None:
        raise ValueError(f"evaluate_every measures regret, and {spec.id} has no oracle; leave it out")
    if every > (spec.episodes or 0):
        raise ValueError(f"evaluate_every is {every}, but {spec.label} has only {spec.episodes} episodes")
    for agent in agents:
        if not callable(
            getattr(make_agent(agent, sealed, seed=agent._seed_on(spec.first_seed), truth=env), "predict", None)
        ):
            raise ValueError(NO_PREDICT.format(agent.label))


def _complete_agent(spec: AgentSpec, sealed: SealedEnv, env: gym.Env) -> AgentSpec:
    if spec._has_factory:
        # It is not tried out: a user's factory may be slow, or fail for one seed and work for the next.
        names, takes_any = keywords_of(factory_of(spec))
        for name in {"seed", BUDGET} & spec.settings.keys():
            raise ValueError(f"{name} is set for each run; take it out of the settings of {spec.name}")
        if not takes_no_env(spec):
            names = names[1:]
        settings = known_keys(f"setting of {spec.name}", spec.settings, names, strict=not takes_any)
        spec = dataclasses.replace(spec, settings=settings, label=_label(spec, spec.name))
        factory_keywords(spec, seed=0)
        if takes_no_env(spec) and truth_of(env):
            _try_policy(spec, sealed, env)
        return spec
    if "." in spec.name:
        raise ValueError(f"unknown agent {spec.name!r}; name one of your own with a colon, as module:factory")
    name = known_name("agent", spec.name, (*NAMES, "module:factory"))
    settings = _with_functions(lower_choices(known_keys(f"setting of {name}", spec.settings, setting_names(name))))
    if isinstance(settings.get("prior"), dict):
        settings["prior"] = lower_choices(
            _with_functions(known_keys("key of prior", settings["prior"], keywords_of(Prior)[0]))
        )
    if isinstance(planner := settings.get("planner"), dict):
        settings["planner"] = {
            key.lower(): value.lower() if isinstance(value, str) else value for key, value in planner.items()
        }
    given = tuple(settings) if name in BASELINES else None
    if name in BASELINES:
        settings = BASELINES[name].settings_for(sealed) | settings
    spec = AgentSpec(name, settings, label=_label(spec, name), _swept=spec._swept, _given=given)
    try:
        make_agent(spec, sealed, seed=0, truth=env)
    except Exception as error:
        raise ValueError(f"agent {spec.label!r}: {error}") from error
    return spec


def _try_policy(spec: AgentSpec, sealed: SealedEnv, env: gym.Env) -> None:
    """A subclass of `Agent` plans once, so that a mistake in its bonus or its functions fails no runs."""
    try:
        agent = make_agent(spec, sealed, seed=spec._seed_on(0), truth=env).agent
        if not agent.knowledge.belief.can_plan:  # with no told prior it would only play at random
            rng, task = np.random.default_rng(0), sealed.task
            observations = rng.uniform(0, 1, (FEWEST_ROWS + 1, task.observation_dim))
            actions = rng.uniform(task.action_low, task.action_high, (FEWEST_ROWS, task.action_dim))
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # about rows that are not the user's
                agent.observe(observations[:-1], actions, observations[1:], np.zeros(FEWEST_ROWS))
        agent.start_episode().act(np.zeros(sealed.task.observation_dim))
    except Exception as error:
        raise ValueError(f"agent {spec.label!r}: {error}") from error


def _label(spec: EnvSpec | AgentSpec, name: str) -> str:
    """A label that starts with a space, as a sweep's does, goes on from the name."""
    return name + spec.label if spec.label[:1] in ("", " ") else spec.label


def _refuse_repeats(kind: str, labels: Iterable[str]) -> None:
    for label, count in Counter(labels).items():
        if count > 1:
            raise ValueError(f"the {kind} {label!r} is listed twice; give each its own label")
