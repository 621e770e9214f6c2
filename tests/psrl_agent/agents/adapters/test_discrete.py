"""Discrete action spaces."""

import io

import gymnasium as gym
import numpy as np
import pytest
from systems import Buttons, slider_reward

from psrl_agent import GPPSRL, GPUCRL, GPGreedy, ValuePlanner

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def taught(algorithm=GPPSRL, **settings):
    rng = np.random.default_rng(0)
    states, buttons = rng.uniform(-1, 1.5, (60, 1)), np.arange(60) % 5
    agent = algorithm(seed=0, horizon=8, reward=slider_reward, **settings).setup(Buttons())
    return agent.observe(states, buttons - 1, states + 0.25 * np.c_[np.take(Buttons.PUSHES, buttons)])


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [GPPSRL, GPUCRL])
@pytest.mark.parametrize("planner", ["grid", "mpc", ValuePlanner(samples=128, waves=32)], ids=["grid", "mpc", "value"])
def test_every_planner_picks_among_unordered_actions(algorithm, planner):
    agent = taught(algorithm, planner=planner)
    assert agent.predict(np.c_[[-0.5, 1.4, 0.8]], deterministic=True)[0].tolist() == [1, 0, 3]
    assert agent.learn(Buttons(), episodes=1).history[0]["return"] > -2.8  # standing still gives -6.4


def test_predict_gives_a_member_of_the_space_also_after_saving():
    agent, file = taught(GPGreedy), io.BytesIO()
    agent.save(file)
    for each in (agent, GPGreedy.load(file, reward=slider_reward)):
        action = each.predict([0.0])[0]
        assert action.shape == () and action in Buttons.action_space and action == 1


@pytest.mark.parametrize("action", [0.5, 4, -2])
def test_a_logged_action_that_is_no_member_is_refused(action):
    with pytest.raises(ValueError, match="members of Discrete"):
        GPPSRL(horizon=5).setup(Buttons()).observe([0.0], action, [0.1], 0.0)


def test_vectors_work():
    envs = gym.vector.SyncVectorEnv([lambda: gym.wrappers.TimeLimit(Buttons(), 8)] * 2)
    assert min(record["return"] for record in taught().learn(envs, episodes=2).history) > -2.4
