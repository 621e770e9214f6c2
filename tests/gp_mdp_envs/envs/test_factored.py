"""The environment of independent blocks, its exact solution and its posterior."""

import gymnasium as gym
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gp_mdp_envs import RecordRegret, solve
from psrl_agent import GPPSRL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ID = "GPMDP-Factored-v0"


@given(blocks=st.integers(1, 4), states=st.integers(1, 3), actions=st.integers(1, 2), data=st.data())
def test_a_block_moves_by_its_own_inputs_and_the_reward_is_the_mean(blocks, states, actions, data):
    core = gym.make(ID, blocks=blocks, block_states=states, block_actions=actions).unwrapped
    rng, changed = np.random.default_rng(0), data.draw(st.integers(0, blocks - 1))
    s, a = rng.normal(size=(blocks, states)), rng.uniform(-0.5, 0.5, (blocks, actions))
    before, here = core.dynamics(s.ravel(), a.ravel()), (np.arange(blocks) == changed)[:, None]
    for after in (core.dynamics((s + here).ravel(), a.ravel()), core.dynamics(s.ravel(), (a + here / 3).ravel())):
        assert ((after != before).reshape(blocks, states) == here).all()
    assert core.task.reward(s.ravel(), a.ravel()) == pytest.approx(np.exp(-2 * ((s - 1) ** 2).sum(1)).mean())
    assert len(set(core.dynamics(0 * s.ravel(), 0 * a.ravel()))) == blocks * states


@pytest.mark.slow
@pytest.mark.parametrize("mdp_seed", [0, 1])
def test_the_solution_agrees_with_brute_force_over_both_blocks_at_once(mdp_seed):
    env = gym.make(ID, blocks=2, block_states=1, horizon=3, mdp_seed=mdp_seed)
    core, spacing, solution = env.unwrapped, 0.1, solve(env)
    states = np.mgrid[-3:3:61j, -3:3:61j].reshape(2, -1).T
    actions = np.mgrid[-1:1:31j, -1:1:31j].reshape(2, -1).T
    # A block moves by its own inputs, so the diagonals of both grids show all of f.
    first, second = np.moveaxis(core.dynamics(states[::62, None], actions[::32]), -1, 0)
    means = np.array([first.repeat(61, 0).repeat(31, 1), np.tile(second, (61, 31))])
    np.testing.assert_allclose(means[:, 100, 500], core.dynamics(states[100], actions[500]), atol=1e-9)
    cells = (means + 3) / spacing
    rewards, expected = core.task.reward(states, np.zeros(2)), np.zeros((61, 61))
    for _ in range(3):
        q = rewards[:, None] + ndimage.map_coordinates(expected, cells, order=1, mode="nearest")
        expected = ndimage.gaussian_filter(q.max(1).reshape(61, 61), 0.1 / spacing, mode="nearest")
    assert solution.exact and solution.value == pytest.approx(expected[30, 30], abs=0.02)
    rows = np.random.default_rng(0).choice(np.flatnonzero((np.abs(states) < 2).all(1)), 50)
    np.testing.assert_allclose(solution.q(0, states[rows], actions[::19][:50]), q[rows, 19 * np.arange(50)], atol=0.03)
    np.testing.assert_allclose(solution.v(0, states[rows]), q[rows].max(1), atol=0.03)


@pytest.mark.slow
def test_regret_is_zero_for_the_solution_and_matches_the_lost_return_of_random_play():
    env, rng = RecordRegret(gym.make(ID, blocks=5, block_states=1, horizon=5)), np.random.default_rng(0)
    solution, returns = solve(env), np.zeros(61)
    for episode in range(61):
        state = env.reset(seed=episode)[0]
        for step in range(5):
            state, reward = env.step(rng.uniform(-1, 1, 5) if episode else solution.act(step, state))[:2]
            returns[episode] += reward
    assert abs(env.regrets[0]) < 1e-4 < 0.3 < env.regrets[1:].mean()
    assert env.regrets[1:].mean() == pytest.approx(solution.value - returns[1:].mean(), abs=0.03)


@pytest.mark.slow
def test_the_posterior_of_each_block_is_the_textbook_one_on_its_own_inputs():
    env = gym.make(ID, blocks=3, lengthscale=(1.0, 2.0, 0.5))
    states, actions, reached = reference.transitions(env, 40)
    posterior, x = GPPSRL().setup(env).observe(states, actions, reached).posterior, np.hstack([states, actions])
    np.testing.assert_array_equal(posterior.inputs, x)
    rng = np.random.default_rng(1)
    query = x[:5] + 0.2
    draws = np.array([posterior.draw(rng)(query) for _ in range(200)])
    for block in range(3):
        outputs = [2 * block, 2 * block + 1]
        own = [*outputs, 6 + block]
        mean, covariance, _ = reference.posterior(
            "rbf", x[:, own], reached[:, outputs], query[:, own], 0.1, lengthscale=np.array([1.0, 2.0, 0.5])
        )
        std = np.sqrt(covariance.diagonal())[:, None] * np.ones(2)
        np.testing.assert_allclose(posterior.mean(query)[:, outputs], mean, atol=1e-8)
        np.testing.assert_allclose(posterior.std(query)[:, outputs], std, atol=1e-8)
        np.testing.assert_allclose(draws.std(0)[:, outputs], std, rtol=0.25)


def test_the_native_vector_plays_the_same_mdp():
    envs, core = gym.make_vec(ID, 300, mdp_seed=2), gym.make(ID, mdp_seed=2).unwrapped
    states, actions = envs.reset(seed=0)[0], np.random.default_rng(0).uniform(-1, 1, (300, 4))
    reached, rewards = envs.step(actions)[:2]
    assert (reached - core.dynamics(states, actions)).std() == pytest.approx(0.1, rel=0.05)
    np.testing.assert_allclose(rewards, core.task.reward(states, actions))


@pytest.mark.parametrize(
    ("name", "value"), [("blocks", 0), ("blocks", 10**9), ("block_states", 4), ("block_actions", 4)]
)
def test_a_wrong_size_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        gym.make(ID, **{name: value})


@pytest.mark.slow
def test_gp_psrl_learns_eight_states():
    env = RecordRegret(gym.make(ID, horizon=10))
    GPPSRL(seed=0).learn(env, episodes=12)
    assert env.regrets[-3:].mean() < 0.3 * env.regrets[0]
