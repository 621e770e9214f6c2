"""What has been released keeps working: names, arguments, flags and ids are added to, never taken away."""

import importlib
import inspect
import json
import pkgutil
from pathlib import Path

import gymnasium as gym
import pytest

from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent.cli import main

PROMISED = json.loads((Path(__file__).parent / "fixtures" / "interface.json").read_text())
CALLED_BY_USERS = {name: arguments for name, arguments in PROMISED["callables"].items() if arguments is not None}
PACKAGES = ("gp_control", "gp_mdp_envs", "psrl_agent", "psrl_agent.bench", "psrl_agent.plots", "psrl_agent.theory")


@pytest.mark.parametrize(("name", "arguments"), CALLED_BY_USERS.items(), ids=CALLED_BY_USERS)
def test_released_calls_still_bind(name, arguments):
    """Arguments after the star go by keyword only, and one that ends in = is optional."""
    signature = inspect.signature(pkgutil.resolve_name(name))
    positional, _, keywords = (part.split() for part in arguments.partition("*"))
    names = [word.rstrip("=") for word in positional]
    assert list(signature.parameters)[: len(names)] == names
    signature.bind(*names, **{word.rstrip("="): None for word in keywords})
    signature.bind(**{word: None for word in positional + keywords if not word.endswith("=")})


@pytest.mark.parametrize("name", ["GPPSRL", "GPGreedy", "GPUCRL", "GPTS", "GPUCB"])
def test_every_agent_takes_the_released_keywords(name):
    agent = pkgutil.resolve_name(f"psrl_agent:{name}")(**PROMISED["agent keywords"])
    assert {key: getattr(agent.settings, key) for key in PROMISED["agent keywords"]} == PROMISED["agent keywords"]


def test_exactly_what_is_listed_is_exported():
    exported = {f"{package}:{name}" for package in PACKAGES for name in importlib.import_module(package).__all__}
    assert exported == {name for name in PROMISED["callables"] if "." not in name.partition(":")[2]}


OTHER_VALUES = {
    **{"mdp_seed": 1, "state_dim": 1, "action_dim": 1, "horizon": 2, "noise_std": 0.2, "action_bound": 0.1},
    **{"kernel": "matern32", "lengthscale": 3.0, "signal_std": 2.0, "mean": "state", "time_aware": True},
    **{"reward": lambda s, a: 0 * a[:, 0], "reward_bound": 5.0, "render_mode": "rgb_array"},
    **{"blocks": 2, "block_states": 1, "block_actions": 2, "depth": 2},
}


def first_steps(env):
    seen, action = [env.render_mode, env.unwrapped.task.reward_bound, env.reset(seed=0)], env.action_space.high / 2
    seen.append(env.unwrapped.task.horizon)
    return repr(seen + [env.step(action) for _ in range(min(2, env.unwrapped.task.horizon))])


def test_ids_and_their_arguments_remain():
    assert set(CATALOG) == set(PROMISED["ids"])
    for env_id, arguments in PROMISED["arguments of gym.make"].items():
        given, bare = gym.make(env_id, **arguments), gym.make(env_id)
        assert (given.observation_space, given.action_space) == (bare.observation_space, bare.action_space)
        assert first_steps(given) == first_steps(bare)
        for name in arguments:  # and none is accepted only to be ignored
            assert first_steps(gym.make(env_id, **arguments | {name: OTHER_VALUES[name]})) != first_steps(bare), name


@pytest.mark.parametrize("command", PROMISED["flags"])
def test_flags_remain(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split()[1:], "--help"])
    assert set(PROMISED["flags"][command].split()) <= set(capsys.readouterr().out.split())
