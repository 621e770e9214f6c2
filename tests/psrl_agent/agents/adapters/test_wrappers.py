"""An agent learns from the problem that is being played, or says why it cannot."""

import gymnasium as gym
import numpy as np
import pytest
from benchmarking import play_in_process
from systems import ONE_STATE, FourValues, Meddler, NoInfo, NoSeed, Slider, small
from training import HOLDERS

from gp_mdp_envs import RecordRegret
from psrl_agent import GPPSRL, GPTS
from psrl_agent.bench import EnvSpec, benchmark

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("what", ["observation", "action", "reward", "own step", "episode ended"])
def test_any_change_to_a_step_is_named_before_it_is_learned(what, holder):
    agent, env = GPPSRL(seed=0), HOLDERS[holder](lambda: Meddler(small(), what))
    with pytest.raises(ValueError, match=f"does not play the task.*{what}"):
        agent.learn(env, episodes=2)
    env.close()
    assert not len(agent.posterior.inputs)


def test_a_change_that_the_agent_was_told_of_or_that_changes_nothing_is_accepted():
    GPPSRL(seed=0, reward=lambda s, a: s[:, 0]).learn(Meddler(small(), "reward"), episodes=1)
    plain = GPPSRL(seed=0).learn(small(), episodes=2).history
    assert GPPSRL(seed=0).learn(gym.wrappers.RecordEpisodeStatistics(Meddler(small(), "")), episodes=2).history == plain
    with pytest.raises(ValueError, match="the reward was"):
        GPTS().learn(Meddler(gym.make("GPBandit-v0"), "reward"), episodes=1)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward])
def test_running_statistics_are_refused_wherever_they_are(wrapper, holder):
    env = HOLDERS[holder](lambda: wrapper(Slider()))
    with pytest.raises(ValueError, match=wrapper.__name__):
        GPPSRL(horizon=5).setup(env)
    env.close()


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_time_limit_is_the_horizon_with_or_without_a_spec(holder):
    for make in (lambda: gym.wrappers.TimeLimit(Slider(), 3), lambda: small(max_episode_steps=3)):
        env = HOLDERS[holder](make)
        agent = GPPSRL(seed=0).learn(env, episodes=2)
        env.close()
        assert agent.num_timesteps == 6 and agent.predict([0.0], ([3],))[1][0] == 1


@pytest.mark.slow
def test_a_time_limit_is_planned_for_and_scored_as_a_horizon_is(monkeypatch):
    play_in_process(monkeypatch)
    limited, short = RecordRegret(small(max_episode_steps=3)), RecordRegret(small(horizon=3))
    for env in (limited, short):
        GPPSRL(seed=0).learn(env, episodes=3)
    np.testing.assert_array_equal(limited.regrets, short.regrets)
    with pytest.raises(ValueError, match="outside RecordRegret"):
        GPPSRL().setup(gym.wrappers.TimeLimit(RecordRegret(small()), 3))
    envs = [EnvSpec("GPMDP-1D-v0", {name: 3}, label=name) for name in ("horizon", "max_episode_steps")]
    frame = benchmark(envs, "psrl,oracle", seeds=1, episodes=2, workers=1)
    np.testing.assert_array_equal(*frame["regret"].to_numpy().reshape(2, 4))


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_environments_own_attributes_are_left_to_it(holder):
    class Nosy(Slider):
        def __init__(self):
            self.task, self.env, self.venv, self.envs, self.num_envs = (x for x in "reach"), self, self, [], 7
            self.horizon, self.mdp, self.call, self.step_wait, self.env_method = 2, None, 1, 1, 1

    env = HOLDERS[holder](Nosy)
    assert [record["steps"] for record in GPPSRL(seed=0, horizon=4).learn(env, episodes=2).history] == [4, 4]
    env.close()


def test_a_task_that_a_wrapper_has_made_untrue_is_not_used():
    env = gym.wrappers.TransformReward(gym.make(ONE_STATE), lambda reward: -reward)
    with pytest.warns(UserWarning, match="TransformReward"):
        agent = GPPSRL(seed=0).learn(env, episodes=1)
    assert len(agent.posterior.inputs) == 20


@pytest.mark.parametrize("env", [FourValues(), gym.wrappers.TimeLimit(FourValues(), 5), NoInfo(), NoSeed()])
def test_gyms_old_interface_is_named(env):
    agent = GPPSRL(seed=0, horizon=5)
    with pytest.raises(ValueError, match="Gym's old interface"):
        agent.learn(env, episodes=1)
    assert agent.learn(Slider(), episodes=1).num_timesteps == 5
