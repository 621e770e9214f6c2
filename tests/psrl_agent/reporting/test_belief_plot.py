"""The figure of what an agent believes."""

import gymnasium as gym
import numpy as np
import pytest
from systems import ONE_STATE

from psrl_agent import GPPSRL, plot_belief


@pytest.mark.parametrize("env_id", ["GPMDP-v0", ONE_STATE, "GPBandit-v0"])
def test_the_belief_plot_shows_the_data(env_id):
    env = gym.make(env_id)
    agent = GPPSRL(seed=0).learn(env, episodes=2)
    np.testing.assert_array_equal(plot_belief(agent, env).axes[2].lines[-1].get_xydata(), agent.posterior.inputs[:, :2])
