"""Discrete action spaces."""

import io

import gymnasium as gym
import numpy as np
import pytest
from systems import Slider, slider_reward

from psrl_agent import GPPSRL, GPUCRL, GPGreedy, ValuePlanner
from psrl_agent.bench import EnvSpec, benchmark

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Buttons(Slider):
    """The buttons' numbers say nothing of their pushes, and do not start at zero."""

    action_space = gym.spaces.Discrete(5, start=-1)
    PUSHES = (0.3, -1.0, 1.0, -0.3, 0.0)

    def step(self, action):
        assert action in self.action_space
        return super().step(np.array([self.PUSHES[action + 1]]))


def taught(algorithm=GPPSRL, **settings):
    rng = np.random.default_rng(0)
    states, buttons = rng.uniform(-1, 1.5, (60, 1)), np.arange(60) % 5
    agent = algorithm(seed=0, horizon=8, reward=slider_reward, **settings).setup(Buttons())
    return agent.observe(states, buttons - 1, states + 0.25 * np.c_[np.take(Buttons.PUSHES, buttons)])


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


@pytest.mark.slow
def test_cartpole_balances_with_nothing_given():
    agents = [GPPSRL(seed=seed).learn(gym.make("CartPole-v1"), episodes=6) for seed in range(3)]
    assert np.median([agent.history[-1]["return"] for agent in agents]) == 500


@pytest.mark.slow
def test_a_goal_that_no_reward_points_to_is_found_without_a_warning():
    """Random play never gets up the hill, and until then every step pays −1."""
    agents = [GPPSRL(seed=seed).learn(gym.make("MountainCar-v0"), episodes=5) for seed in range(3)]
    assert np.median([agent.history[-1]["return"] for agent in agents]) > -130


@pytest.mark.slow
def test_a_goal_beyond_short_plans_is_reached_with_many_states():
    """The goal is about 30 pushes away, where the sampling planner looks 20 ahead."""

    class Corridor(gym.Env):
        observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (4,), float), gym.spaces.Discrete(3)

    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (150, 4)), rng.integers(3, size=150)
    reached = states + np.outer(0.05 * (actions - 1), [1, 0, 0, 0])
    agent = GPGreedy(seed=0, horizon=50, terminal=lambda states: states[:, 0] > 0.9).setup(Corridor())
    agent.observe(states, actions, reached, np.full(150, -1.0))
    starts = np.c_[np.linspace(-0.7, -0.4, 6), np.zeros((6, 3))]
    assert agent.predict(starts, deterministic=True)[0].tolist() == [2] * 6


@pytest.mark.slow
def test_a_benchmark_brings_its_own_baselines(tmp_path):
    env = EnvSpec("CartPole-v1", {"max_episode_steps": 8}, episodes=2, seeds=1)
    with pytest.warns(UserWarning, match="no update"):
        frame = benchmark(env, out=tmp_path, workers=1)
    assert set(frame.agent) == {"psrl", "random", "dqn", "ppo"}
