"""The baselines that head for the best reward that they know of."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

from psrl_agent import GPGreedy
from psrl_agent.bench.baselines.shortcuts import NearestAgent, Shaped, ShapedAgent, peak_of


@pytest.mark.parametrize(
    ("env_id", "peak"),
    [
        ("GPMDP-Explore-v0", [3, 3]),
        ("GPMDP-Deep-v0", [8]),
        ("GPMDP-Navigate-v0", [2.51, 0]),
        ("GPMDP-Factored-v0", [1] * 8),
    ],
)
def test_the_goal_is_the_highest_peak(env_id, peak):
    assert peak_of(gym.make(env_id).unwrapped.task) == pytest.approx(peak, abs=0.05)


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("GPMDP-v0", {"nuisance": 3}),
        ("GPMDP-Deep-v0", {"depth": 40}),
        ("GPMDP-Explore-v0", {}),
        ("GPMDP-Mixed-v0", {}),
        ("GPMDP-Pendulum-v0", {}),
    ],
)
def test_the_peak_is_found_with_no_prior_and_leaves_out_what_the_reward_does_not_read(env_id, arguments):
    env = gym.make(env_id, tell=["reward"], **arguments).unwrapped
    peak, unread = peak_of(env.task), env.mdp.task.prior.nuisance if "nuisance" in arguments else ()
    assert np.flatnonzero(np.isnan(peak)).tolist() == ([1] if "Pendulum" in env_id else [*unread])
    assert env.task.reward(np.nan_to_num(peak, nan=7.0), env.task.action_low) == pytest.approx(1, abs=1e-3)


def test_a_hidden_reward_has_no_peak_to_head_for():
    assert peak_of(gym.make("GPMDP-Hidden-v0", tell=[]).unwrapped.task) is None


def test_a_bandit_is_refused():
    with pytest.raises(ValueError, match="a bandit has none"):
        Shaped().make(gym.make("GPBandit-v0"), seed=0, weight=0.1)


@pytest.mark.slow
def test_shaping_finds_a_far_reward_that_greedy_play_does_not():
    def best_return(agent, mdp_seed):
        history = agent.learn(gym.make("GPMDP-Deep-v0", depth=6, mdp_seed=mdp_seed), episodes=6).history
        return max(each["return"] for each in history)

    shaped = [best_return(ShapedAgent(seed=0, weight=0.1), seed) for seed in range(3)]
    greedy = [best_return(GPGreedy(seed=0, update_every=1), seed) for seed in range(3)]
    assert np.median(shaped) > 3 and np.median(greedy) < 1.2  # staying at home pays 1.1


class Walk(gym.Env):
    """It pays for being at 2, which it does not tell."""

    observation_space, action_space = Box(-9, 9, (1,), np.float64), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.x = np.zeros(1)
        return self.x, {}

    def step(self, action):
        reward, self.x = -abs(self.x[0] - 2), (self.x + action).clip(-9, 9)
        return self.x, reward, False, False, {}


def test_nearest_heads_for_the_best_reward_that_it_has_seen():
    env = gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(Walk(), 10))
    NearestAgent(env, seed=0, radius=0.3, epsilon=0.5).learn(600)
    assert np.mean(list(env.return_queue)[-10:]) > -7  # the best is -3, and standing still -20
