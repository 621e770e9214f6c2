"""What each algorithm believes in, and what it plays."""

import io

import gymnasium as gym
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from systems import ONE_STATE, small

from gp_mdp_envs import RecordRegret
from psrl_agent import GPPSRL, GPUCB, GPUCRL, Agent, GPBestDraw, GPBonus, GPGreedy, GPNoisyGreedy, OnlinePSRL
from psrl_agent.models.draws.combined import OptimisticDynamics


def test_the_agents_first_draw_is_not_the_truth_when_the_seeds_are_equal():
    class Spy:
        def plan(self, mdp, rng):
            pairs.append((mdp.dynamics(np.zeros(2)).item(), env.unwrapped.dynamics([0], [0]).item()))

    pairs = []
    for seed in range(100):
        env = gym.make(ONE_STATE, mdp_seed=seed)
        GPPSRL(seed=seed, planner=Spy()).setup(env).start_episode()
    assert abs(np.corrcoef(np.transpose(pairs))[0, 1]) < 0.3


@pytest.mark.parametrize("region", ["ball", "box"])
def test_the_extra_control_spans_the_confidence_region(region):
    env = gym.make("GPMDP-v0")
    posterior = GPPSRL().setup(env).observe(*reference.transitions(env, 30)).posterior
    optimistic = OptimisticDynamics(posterior.mean_function(), posterior.std_function(), beta=2, region=region)
    x = np.array([0.3, -0.2, 0.5, 0.1])
    shifts = optimistic([[*x, 0, 0], [*x, 0.5, 0], [*x, -1, 1]]) - posterior.mean(x)
    std = posterior.std(x)[0]
    expected = [[0, 0], [2**0.5 * std if region == "ball" else std, 0], [-2 * std, 2 * std]]
    np.testing.assert_allclose(shifts, expected, atol=1e-9)


@pytest.mark.parametrize("planner", ["grid", "mpc"])
def test_ucrl_plays_the_most_hopeful_action_with_both_planners(planner):
    env = gym.make("GPMDP-v0", horizon=2)
    agent = GPUCRL(seed=0, planner=planner, beta=2).setup(env).observe(*reference.transitions(env, 12, spread=0.5))

    def best_reward(actions):
        """Of the next state that is nearest the goal, in the confidence ball."""
        x = np.c_[np.zeros((len(actions), 2)), actions]
        distance = np.linalg.norm(agent.posterior.mean(x) - 1, axis=1) - 2 * np.linalg.norm(
            agent.posterior.std(x), axis=1
        )
        return np.exp(-2 * np.maximum(distance, 0) ** 2)

    others = best_reward(np.random.default_rng(0).uniform(-1, 1, (2000, 2)))
    assert best_reward(agent.start_episode().act([0, 0])[None]) > others.max() - 0.03 > others.min() + 0.3


def test_ucb_plays_the_maximiser_of_its_bound():
    agent = GPUCB(seed=0, beta=1.5).learn(gym.make("GPBandit-v0"), episodes=12)

    def bound(actions):
        return agent.posterior.mean(actions) + 1.5 * agent.posterior.std(actions)

    assert bound(agent.predict([0.0])[0]) >= bound(np.random.default_rng(0).uniform(-1, 1, (20_000, 2))).max()


def test_exploration_scales_a_draws_distance_from_the_mean():
    agent, x = GPPSRL(seed=0).learn(gym.make("GPMDP-1D-v0", horizon=4), episodes=1), np.array([[0.3, -0.2], [2.0, 1.0]])
    half, whole = (
        GPPSRL(exploration=share)
        .setup(gym.make("GPMDP-1D-v0"))
        .believe(agent.posterior, np.random.default_rng(0), 1)(x)
        for share in (0.5, 1)
    )
    np.testing.assert_allclose(half, (whole + agent.posterior.mean(x)) / 2, atol=1e-9)
    with pytest.raises(ValueError, match="exploration"):
        GPPSRL(exploration=-1)


class Curious(Agent):
    def policy(self, posterior, rng, episode):
        std = posterior.std_function()
        return self.plan(posterior.mean_function(), rng, bonus=lambda x: std.evaluate(x).norm(dim=1))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Curious, GPBonus, GPBestDraw, GPNoisyGreedy, OnlinePSRL])
def test_each_learns_and_goes_on_after_load_as_if_it_had_not_stopped(kind):
    env, file = RecordRegret(small(horizon=20)), io.BytesIO()
    agent = kind(seed=0).learn(env, episodes=12)
    agent.save(file)
    file.seek(0)
    assert kind.load(file).learn(small(horizon=20), episodes=2).history == agent.learn(env, episodes=2).history
    assert env.regrets[-3:].mean() < 0.6 * env.regrets[0]


def test_without_their_exploration_the_rivals_are_greedy():
    logged = GPPSRL(seed=1).learn(small(), episodes=5).posterior
    x, states = logged.inputs, np.linspace(-1, 1, 5)[:, None]
    agents = GPGreedy(), GPBonus(weight=0), GPNoisyGreedy(noise=0), GPBestDraw(exploration=0)
    first, *others = (
        each.setup(small()).observe(x[:, :1], x[:, 1:], logged.targets).predict(states)[0] for each in agents
    )
    assert all(each == pytest.approx(first, abs=1e-6) for each in others)


def test_the_best_of_several_draws_promises_more_than_one():
    def promised(candidates):
        agents = (GPBestDraw(candidates=candidates, exploration=1).setup(small()) for _ in range(12))
        return np.mean(
            [each.policy(each.posterior, np.random.default_rng(i), 1).value for i, each in enumerate(agents)]
        )

    assert promised(4) > 1.3 * promised(1)


def test_noise_has_its_size_and_falls():
    agent = GPNoisyGreedy(noise=0.2, decay=0.5).setup(small(reward=lambda s, a: -(a[:, 0] ** 2)))
    for episode, size in ((1, 0.2), (4, 0.1)):
        policy = agent.policy(agent.posterior, np.random.default_rng(0), episode)
        assert policy.act(0, np.zeros((500, 1))).std() == pytest.approx(size, rel=0.1)


@given(st.floats(0.05, 2), st.sampled_from(["rbf", "matern32"]))
def test_a_narrower_draw_lies_between_the_mean_and_the_draw(share, kernel):
    x = np.random.default_rng(0).uniform(-1, 1, (12, 2))
    agent = GPPSRL(exploration=share).setup(small(kernel=kernel)).observe(x[:6, :1], x[:6, 1:], np.sin(3 * x[:6, :1]))
    mean, draw = agent.posterior.mean(x), agent.posterior.draw(np.random.default_rng(1))(x)
    assert agent.believe(agent.posterior, np.random.default_rng(1), 1)(x) == pytest.approx(mean + share * (draw - mean))
