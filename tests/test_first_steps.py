"""What people try before reading the manual either works or says what would."""

import dataclasses
import inspect

import gymnasium as gym
import numpy as np
import pytest
from own_environment import Tank
from own_loop import heater, reward
from stable_baselines3 import SAC

from psrl_agent import GPPSRL, GPUCB, GPUCRL
from psrl_agent.agents.settings import Settings
from psrl_agent.bench import AgentSpec, benchmark, load_results
from psrl_agent.cli import main

SPACES = {"observation_space": gym.spaces.Box(0.0, 120.0, (1,)), "action_space": gym.spaces.Box(0.0, 1.0, (1,))}
STATES, ACTIONS = np.random.default_rng(0).uniform([20, 0], [40, 1], (15, 2)).T[..., None]
LOG = STATES, ACTIONS, heater(STATES, ACTIONS)


@pytest.mark.parametrize("algorithm", [GPPSRL, GPUCRL, GPUCB])
def test_an_environment_given_to_the_constructor_is_sent_to_learn(algorithm):
    for arguments, keywords in ((("MlpPolicy", Tank()), {}), ((), {"env": Tank()})):
        with pytest.raises(TypeError, match=r"\.learn\(env\)"):
            algorithm(*arguments, **keywords)
    assert all(field.name in inspect.getdoc(algorithm.__init__) for field in dataclasses.fields(Settings))


@pytest.mark.parametrize(
    ("log", "named"),
    [((STATES + 273, *LOG[1:]), "state coordinate 0"), ((STATES, 100 * ACTIONS, LOG[2]), "action 0")],
)
def test_a_log_in_other_units_is_kept_with_a_warning(log, named):
    with pytest.warns(UserWarning, match=named):
        assert "15 transitions" in repr(GPPSRL(horizon=5).observe(*log).setup(**SPACES))


@pytest.mark.filterwarnings("error::UserWarning")
def test_only_an_agent_that_cannot_know_the_reward_warns_that_it_acts_at_random():
    GPPSRL(horizon=5).setup(**SPACES).start_episode()
    GPPSRL(horizon=5).setup(**SPACES).observe(*LOG, reward(STATES, ACTIONS)).start_episode()
    with pytest.warns(UserWarning, match="acts at random"):
        GPPSRL(horizon=5).setup(**SPACES).observe(*LOG).start_episode()


def test_load_replaces_the_horizon_and_the_prior(tmp_path):
    path = tmp_path / "agent.zip"
    GPPSRL(horizon=2, reward=reward, prior={"noise_std": 0.1}).setup(**SPACES).observe(*LOG).save(path)
    agent = GPPSRL.load(path, reward=reward, horizon=4, prior=None)
    fresh = GPPSRL(horizon=4, reward=reward).setup(**SPACES).observe(*LOG)
    np.testing.assert_allclose(agent.posterior.mean([30, 0.5]), fresh.posterior.mean([30, 0.5]))
    assert agent.settings.horizon == agent.knowledge.interface.horizon == 4
    GPPSRL().setup(gym.make("GPMDP-1D-v0")).save(path)
    with pytest.raises(ValueError, match="contradicts"):
        GPPSRL.load(path, horizon=4)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: benchmark("GPMDP-1D-v0", [SAC]), "a function that makes the agent"),
        (lambda: benchmark("GPMDP-1D-v0", "mine.Mine"), "with a colon"),
        (lambda: benchmark(Tank), "gym.register"),
        (lambda: benchmark(Tank()), "gym.register"),
        (lambda: AgentSpec(SAC), "factory="),
    ],
)
def test_a_benchmark_says_how_to_name_what_it_was_given(call, advice):
    with pytest.raises(ValueError, match=advice):
        call()


@pytest.mark.slow
def test_repeated_flags_add_up_and_a_class_stands_for_its_name(tmp_path):
    flags = "--env GPMDP-1D-v0 --env GPBandit-v0 --agents psrl --agents random --seeds 1 --episodes 1 --workers 1"
    assert main(["bench", *flags.split(), "--out", str(tmp_path)]) == 0
    stored = load_results(tmp_path).set_index(["env", "agent"])["regret"]
    assert set(stored.index) == {(env, agent) for env in ("GPMDP-1D-v0", "GPBandit-v0") for agent in ("psrl", "random")}
    again = benchmark("GPBandit-v0", [GPPSRL], seeds=1, episodes=1, out=tmp_path)
    assert again[["agent", "regret"]].to_numpy().tolist() == [["psrl", stored["GPBandit-v0", "psrl"]]]
