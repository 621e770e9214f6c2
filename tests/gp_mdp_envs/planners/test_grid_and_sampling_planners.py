"""The grid and sampling planners on the true dynamics, beside the oracle."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gp_mdp_envs import solve
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.planners.grid.layout import expectation_weights
from psrl_agent import GridPlanner, SamplingPlanner


def regret_of(policy, env, solution, episodes):
    mdp, rng = env.unwrapped.mdp, np.random.default_rng(0)
    steps = rollout.play(mdp, policy, rollout.start_states(mdp, episodes, rng), rng)
    return sum((solution.v(step, states) - solution.q(step, states, actions)).mean() for step, states, actions in steps)


@given(centre=st.floats(-1, 1), std=st.floats(0.08, 0.4))
def test_expectation_weights_have_the_moments_of_the_interpolant(centre, std):
    nodes = np.linspace(-4, 4, 81)
    (weights,) = expectation_weights(np.array([centre]), nodes, std)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert weights @ nodes == pytest.approx(centre, abs=1e-7)
    assert weights @ (nodes - centre) ** 2 == pytest.approx(std**2 + 0.1**2 / 6, rel=1e-3)  # the chords lie above


@pytest.mark.slow
def test_the_grid_planner_is_near_optimal_on_the_true_dynamics(solved):
    env = gym.make("GPMDP-v0")
    assert regret_of(GridPlanner().plan(env.unwrapped.mdp), env, solved(), 20) < 0.05


@pytest.mark.slow
def test_the_sampling_planner_gets_nine_tenths_of_the_optimum_on_average():
    regret = value = 0.0
    for mdp_seed in range(5):
        env = gym.make("GPMDP-v0", mdp_seed=mdp_seed)
        solution = solve(env, resolution=0.5)
        regret += regret_of(SamplingPlanner().plan(env.unwrapped.mdp, np.random.default_rng(0)), env, solution, 2)
        value += solution.value
    assert regret < 0.1 * value


def test_the_sampling_planner_does_not_pay_for_rewards_past_the_end():
    env = gym.make("GPMDP-v0", reward=lambda s, a: np.tanh(s[:, 0]) - 0.3 * (a**2).sum(-1))
    policy = SamplingPlanner().plan(env.unwrapped.mdp, np.random.default_rng(0))
    assert np.abs(policy.act(19, np.zeros((1, 2)))).max() < 0.05 < np.abs(policy.act(17, np.zeros((1, 2)))).max()


def test_the_sampling_planner_prefers_a_wide_reward_to_a_needle_that_noise_would_miss():
    def reward(states, actions):
        return np.exp(-((states[:, 0] - reach / 2) ** 2) / 0.001) + 0.7 * np.exp(
            -((states[:, 0] + reach / 2) ** 2) / 0.5
        )

    arguments = {"state_dim": 1, "action_dim": 1, "kernel": "linear", "lengthscale": (1e3, 0.3), "horizon": 2}
    mdp = gym.make("GPMDP-v0", reward=reward, noise_std=0.2, **arguments).unwrapped.mdp
    reach = mdp.dynamics([0, 1])[0]
    planners = SamplingPlanner(particles=16), SamplingPlanner(particles=1)
    aware, blind = (planner.plan(mdp, np.random.default_rng(0)).act(0, np.zeros((1, 1))).item() for planner in planners)
    assert aware < 0 < blind


@pytest.mark.parametrize(
    ("planner", "arguments"),
    [
        (GridPlanner(state_points=10**6), {}),
        (GridPlanner(action_points=10**5), {}),
        (GridPlanner(), {"state_dim": 8}),
        (SamplingPlanner(population=10**9), {}),
    ],
)
def test_a_plan_that_would_not_fit_is_refused(planner, arguments):
    with pytest.raises(ValueError, match="memory"):
        planner.plan(gym.make("GPMDP-v0", **arguments).unwrapped.mdp, np.random.default_rng(0))
