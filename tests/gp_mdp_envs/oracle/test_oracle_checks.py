"""The oracle is right to within its stated error, or says that it cannot vouch for its value."""

import gymnasium as gym
import numpy as np
import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gp_mdp_envs import RecordRegret, solve
from gp_mdp_envs.envs.catalog import CATALOG
from gp_mdp_envs.oracle import on_grid

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
WALK = {"mean": "state", "lengthscale": (4, 0.25), "signal_std": 0.5}


def peak(values, centre, width):
    return np.exp(-0.5 * ((values[:, 0] - centre) / width) ** 2)


def on_target(actions, radius):
    """Column by column, since NumPy is slow to reduce over a short last axis."""
    return np.logical_and.reduce([np.abs(column - 0.317) < radius for column in actions.T])


def assert_right(env, radius, **sizes):
    solution, truth = solve(env), reference.optimal_value(env, radius, **sizes)
    if solution.value - truth > solution.error + 2e-3 * abs(truth):  # brute force falls short between its actions
        truth = reference.optimal_value(env, radius, **sizes | {"actions": 1501})
    assert solution.exact and abs(solution.value - truth) <= solution.error + 2e-3 * abs(truth) + 1e-4
    return solution


@pytest.mark.slow
@settings(max_examples=20)
@given(
    prior=st.fixed_dictionaries(
        {
            "mdp_seed": st.integers(0, 999),
            "kernel": st.sampled_from(["rbf", "matern52"]),
            "mean": st.sampled_from(["zero", "state"]),
            "horizon": st.integers(1, 15),
            "noise_std": st.floats(0.05, 0.3),
            "signal_std": st.floats(0.3, 0.8),
            "lengthscale": st.tuples(st.floats(0.5, 3), st.floats(0.2, 1)),
        }
    ),
    goal=st.tuples(st.floats(-8, 8), st.floats(0.08, 1)),
    habit=st.tuples(st.floats(-1, 1), st.floats(0.05, 1)),
    shares=st.tuples(st.floats(0, 0.3), st.floats(-0.3, 0.3)),
)
def test_random_one_state_problems_agree_with_brute_force(prior, goal, habit, shares):
    def reward(s, a):
        return np.maximum(peak(s, *goal), shares[0] * peak(s, 0, 1)) + shares[1] * peak(a, *habit)

    assert_right(gym.make("GPMDP-1D-v0", reward=reward, reward_bound=2, **prior), 16, actions=301)


@pytest.mark.slow
@pytest.mark.parametrize("side", [-1, 1])
def test_a_narrow_goal_far_beyond_a_decoy_is_found(side):
    def reward(s, a):
        return np.maximum(0.03 * peak(s, 0, 1), peak(s, 14 * side, 0.2) * (np.abs(a[:, 0]) > 0.05))

    env = gym.make("GPMDP-1D-v0", reward=reward, horizon=55, mdp_seed=5, **WALK)
    assert assert_right(env, 22).value > 2 * 0.03 * 55


@pytest.mark.slow
def test_a_far_goal_is_found_in_two_dimensions():
    def reward(s, a):
        return np.maximum(0.02 * peak(s, 0, 1), peak(s, -12, 0.4) * (np.abs(a[:, 0]) > 0.05))

    arguments = WALK | {"lengthscale": (6, np.inf, 0.15)}  # the second state has no effect on the first
    plane = gym.make("GPMDP-v0", action_dim=1, reward=reward, horizon=35, mdp_seed=1, **arguments)
    core = plane.unwrapped

    class FirstState:
        task = gym.make("GPMDP-1D-v0", reward=reward, horizon=35).unwrapped.task
        mdp = type(core.mdp)(task, lambda x: core.mdp.dynamics.evaluate(x[:, [0, 0, 1]])[:, :1])

    FirstState.unwrapped = FirstState
    assert assert_close(solve(plane), reference.optimal_value(FirstState, 18, spacing=0.03, actions=101)) > 3


def assert_close(solution, truth):
    assert abs(solution.value - truth) <= solution.error + 0.005 * truth
    return truth


@pytest.mark.slow
def test_a_reward_that_is_narrow_in_the_action_or_the_state_is_seen():
    narrow = gym.make(
        "GPMDP-1D-v0", horizon=6, reward=lambda s, a: 0.3 * peak(s, 1, 1) + 0.6 * (abs(a[:, 0] + 0.337) < 0.0015)
    )
    assert assert_right(narrow, 5, spacing=0.02, actions=2001).value > 6 * 0.6
    assert_right(
        gym.make("GPMDP-1D-v0", horizon=6, reward=lambda s, a: 1.0 * (abs(s[:, 0] - 0.41) < 0.007)), 5, spacing=0.001
    )


@pytest.mark.slow
def test_a_peak_that_no_lattice_can_afford_is_doubted_and_scores_become_gaps():
    def reward(s, a):
        return 0.1 * peak(s, 0, 1) + 0.9 * on_target(a, 0.004)

    env = gym.make("GPMDP-v0", horizon=3, reward=reward)
    with pytest.warns(UserWarning, match="cannot vouch.*too narrow"):
        solution = solve(env)
    assert not solution.exact and solution.value + solution.error > 3 * 0.9
    with pytest.warns(UserWarning, match="cannot vouch"):
        RecordRegret(env, solution)


@pytest.mark.slow
def test_the_audit_catches_a_solve_that_is_wrong_at_every_resolution(monkeypatch):
    class Biased(on_grid.GridPolicy):
        def _blur(self, left, values):
            return super()._blur(left, values + 0.2)

    truth = solve(gym.make("GPMDP-1D-v0", horizon=8)).value
    monkeypatch.setattr(on_grid, "GridPolicy", Biased)
    with pytest.warns(UserWarning, match="cannot vouch"):
        solution = solve(gym.make("GPMDP-1D-v0", horizon=8))
    assert 1 < solution.value - truth <= 1.01 * solution.error


@pytest.mark.parametrize("env_id", ["GPMDP-1D-v0", "GPMDP-4D-v0"])
@pytest.mark.parametrize("kind", ["noisy", "depends on other rows"])
def test_a_reward_that_is_no_function_of_its_row_is_refused(env_id, kind):
    rng = np.random.default_rng(0)

    def reward(s, a):
        return 0.1 * rng.standard_normal(len(s)) if kind == "noisy" else np.tanh(s[:, 0] - s[:, 0].mean())

    with pytest.raises(ValueError, match="different values for the same state"):
        solve(gym.make(env_id, reward=reward))


@pytest.mark.slow
def test_a_bandit_with_many_peaks_finds_the_highest():
    env = gym.make("GPBandit-v0", lengthscale=0.02, mdp_seed=2)
    axis = torch.linspace(-1, 1, 700, dtype=torch.float64)[:, None]
    best = float(env.unwrapped.mdp.dynamics.tabulate(axis, axis).max())
    assert best <= solve(env).value < best + 0.05


@pytest.mark.slow
@pytest.mark.parametrize("env_id", sorted(CATALOG.keys() - {"GPMDP-4D-v0", "GPMDP-8D-v0", "GPMDP-Matern12-v0"}))
def test_the_registered_ids_are_vouched_for(env_id, solved):
    """The costly solve of GPMDP-Matern12-v0 is vouched for in the test of rough searches."""
    assert solved(env_id).exact


def test_solve_says_that_it_ignores_a_reward_wrapper():
    with pytest.warns(UserWarning, match="TransformReward changes returns"):
        solve(gym.wrappers.TransformReward(gym.make("GPMDP-1D-v0", horizon=2), lambda r: 2 * r))


@pytest.mark.slow
@pytest.mark.parametrize("cost", [lambda a: a**2, lambda a: np.abs(a - 0.3)])
def test_a_reward_whose_best_is_zero_everywhere_is_vouched_for(cost):
    solution = solve(gym.make("GPMDP-1D-v0", horizon=5, reward=lambda s, a: -cost(a[:, 0]), reward_bound=2))
    assert solution.exact and abs(solution.value) <= solution.error + 1e-6 < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("actions", "radius"), [(2, 0.002), (3, 0.02)])
def test_a_tiny_target_among_several_actions_is_not_passed_over(actions, radius):
    def reward(s, a):
        return 0.1 * peak(s, 0, 1) + 0.9 * on_target(a, radius)

    with pytest.warns(UserWarning, match="cannot vouch.*too narrow"):
        solve(gym.make("GPMDP-v0", state_dim=1, action_dim=actions, horizon=2, reward=reward))
