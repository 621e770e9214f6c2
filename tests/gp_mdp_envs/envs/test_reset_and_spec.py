"""The options of `reset`, and specs that were stored."""

import json
import pkgutil

import gymnasium as gym
import numpy as np
import pytest
from systems import small

from gp_mdp_envs import RecordRegret, solve
from gp_mdp_envs.envs.catalog import CATALOG

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("env_id", ["GPMDP-1D-v0", "GPMDP-Factored-v0", "GPBandit-v0"])
def test_reset_changes_the_mdp_or_refuses_the_option(env_id):
    env, wanted = gym.make(env_id), gym.make(env_id, mdp_seed=7)
    env.reset(options={"mdp_seed": 7})
    for bad, named in (
        ({"mdp_sed": 1}, "option of reset"),
        ({"mdp_seed": -1}, "mdp_seed"),
        ({"state": [0] * 9}, "state"),
    ):
        with pytest.raises(ValueError, match=named):
            env.reset(options=bad)
    np.testing.assert_equal(*([each.reset(seed=1), each.step(each.action_space.high)] for each in (env, wanted)))


def test_regret_follows_a_reset_to_another_mdp_or_start():
    env, other = RecordRegret(small(horizon=4)), solve(small(horizon=4, mdp_seed=7))
    for options in (None, {"mdp_seed": 7}, {"state": [1.2]}):
        state = env.reset(seed=0, options=options)[0]
        assert options != {"state": [1.2]} or state == 1.2
        for step in range(4):
            state = env.step(other.act(step, state))[0]
    assert env.regrets[0] > 0.1 and abs(env.regrets[1:]).max() < 1e-3
    env.reset(options={"state": [50.0]})
    with pytest.raises(ValueError, match="cannot be scored"):
        [env.step([0.0]) for _ in range(4)]


@pytest.mark.parametrize("env_id", CATALOG)
def test_a_stored_spec_makes_the_same_environment(env_id):
    env = RecordRegret(gym.make(env_id, mdp_seed=2))
    again = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert isinstance(again, RecordRegret) and json.loads(again.spec.to_json()) == json.loads(env.spec.to_json())
    plays = ([each.reset(seed=1), each.step(each.action_space.high)] for each in (env.unwrapped, again.unwrapped))
    np.testing.assert_equal(*plays)


def test_the_entry_points_that_stored_specs_hold_lead_to_the_environments():
    for name, env in (
        ("env:GPMDPEnv", gym.make("GPMDP-v0")),
        ("bandit:GPBanditEnv", gym.make("GPBandit-v0")),
        ("vector:GPMDPVectorEnv", gym.make_vec("GPMDP-v0", 2)),
    ):
        assert pkgutil.resolve_name(f"gp_mdp_envs.{name}") is type(env.unwrapped)
