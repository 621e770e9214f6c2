import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

from gp_mdp_envs import RecordRegret, solve
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.oracle import audit
from gp_mdp_envs.planners.grid.layout import expectation_weights
from psrl_agent import GPPSRL, GridPlanner, SamplingPlanner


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


@pytest.mark.parametrize(("state_dim", "action_dim"), [(1, 1), (2, 1), (1, 2), (3, 1), (1, 3)])
def test_the_value_matches_the_linear_quadratic_closed_form(state_dim, action_dim):
    def reward(states, actions):
        return -(states**2).sum(-1) - 0.5 * (actions**2).sum(-1)

    sizes = {"state_dim": state_dim, "action_dim": action_dim, "horizon": 5}
    env = gym.make("GPMDP-v0", kernel="linear", signal_std=0.4, action_bound=0.6, reward=reward, mdp_seed=2, **sizes)
    a = env.unwrapped.dynamics(np.eye(state_dim), np.zeros(action_dim)).T
    b = 2 * env.unwrapped.dynamics(np.zeros(state_dim), 0.5 * np.eye(action_dim)).T
    cost, value = np.zeros((state_dim, state_dim)), 0.0
    for _ in range(5):
        gain = np.linalg.solve(0.5 * np.eye(action_dim) + b.T @ cost @ b, b.T @ cost @ a)
        cost = np.eye(state_dim) + a.T @ cost @ (a - b @ gain)
        value -= 0.01 * np.trace(cost)
    solution = solve(env, resolution=1.0 if state_dim < 3 else 0.8)
    assert abs(solution.value - value) <= solution.error < 0.25 * abs(value)
    state = np.full(state_dim, 0.2)
    np.testing.assert_allclose(solution.act(0, state), -gain @ state, atol=0.03)


@pytest.mark.slow
def test_the_value_is_the_return_of_its_own_policy(solved):
    solution, mdp, rng = solved(), gym.make("GPMDP-v0").unwrapped.mdp, np.random.default_rng(0)
    returns = rollout.returns(mdp, solution, rollout.start_states(mdp, 200, rng), rng)
    assert solution.exact and solution.error < 0.02 * solution.value
    assert abs(returns.mean() - solution.value) < 3 * returns.std() / np.sqrt(200)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["rbf", "matern32", "matern12"])
def test_the_stated_error_covers_a_finer_solve(kernel):
    env = gym.make("GPMDP-1D-v0", kernel=kernel)
    assert abs(solve(env).value - solve(env, resolution=2).value) <= solve(env).error < 0.02 * solve(env).value


@pytest.mark.slow
def test_rough_dynamics_get_the_value_of_a_brute_force_solve():
    """Backups over 16,385 actions, which resolve the finest wave of f."""
    env = gym.make("GPMDP-1D-v0", kernel="matern12", horizon=6, mdp_seed=2)
    states, actions = torch.linspace(-4, 4, 1201).double(), torch.linspace(-1, 1, 2**14 + 1)
    mdp, grid = env.unwrapped.mdp, states.numpy()
    means = mdp.dynamics.tabulate(states.float()[:, None], actions[:, None])[0].numpy()
    blur = special.softmax(-0.5 * ((grid[:, None] - grid) / 0.1) ** 2, axis=1)
    future, rewards = np.zeros(len(grid)), mdp.reward(grid[:, None], [0.0])
    cells = np.rint((means.clip(-4, 4) + 4) / 8 * 1200).astype(int)
    for _ in range(6):
        future = blur @ (rewards + future[cells].max(1))
    assert solve(env).value == pytest.approx(future[600], rel=0.01)


@pytest.mark.slow
def test_with_two_rough_states_and_a_cost_on_actions_the_value_is_its_policys_return(monkeypatch):
    monkeypatch.setattr("gp_mdp_envs.oracle.on_grid.ROUGH_NODES", 2500)

    def reward(states, actions):
        return 0.7 * np.exp(-((states - 0.5) ** 2).sum(1)) - 0.3 * actions[:, 0] ** 2

    env, rng = gym.make("GPMDP-Matern12-v0", horizon=4, reward=reward), np.random.default_rng(0)
    solution, mdp = solve(env), env.unwrapped.mdp
    returns = rollout.returns(mdp, solution, rollout.start_states(mdp, 500, rng), rng)
    assert solution.exact and solution.error < 0.05 * solution.value
    assert abs(returns.mean() - solution.value) < 3 * returns.std() / np.sqrt(500)
    states = rng.normal(size=(10, 2))
    assert (solution.q(0, states, np.linspace(-1, 1, 2001)[:, None, None]).max(0) < solution.v(0, states) + 0.01).all()


@pytest.mark.slow
def test_rough_searches_are_repeated_when_the_best_policy_changes():
    """Here the early rounds aim at another cycle than the best, and their actions alone lose 5%."""
    solution = solve(gym.make("GPMDP-Matern12-v0", mdp_seed=1))
    earned = audit.play(solution.policy, 100, np.random.default_rng(0)).mean_return
    assert solution.value == pytest.approx(earned, rel=0.015)


def test_v_is_the_largest_q_and_shapes_follow_the_arguments(solved):
    solution, rng = solved(), np.random.default_rng(0)
    states = rng.normal(size=(2, 3, 2))
    v, actions = solution.v(4, states), solution.act(4, states)
    assert v.shape == (2, 3) and actions.shape == (2, 3, 2) and solution.v(0, [0, 0]).shape == ()
    np.testing.assert_allclose(solution.q(4, states, actions), v, atol=1e-4)
    assert (solution.q(4, states, rng.uniform(-1, 1, (3000, 1, 1, 2))).max(0) < v + 2e-3).all()
    np.testing.assert_allclose(solution.v(19, states), np.exp(-2 * ((states - 1) ** 2).sum(-1)), atol=1e-6)
    assert not solution.v(20, states).any()
    with pytest.raises(ValueError, match="step"):
        solution.act(20, states)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["GPMDP-v0", "GPMDP-Navigate-v0"])
def test_recorded_regret_has_the_mean_of_value_minus_return(env_id, solved):
    """On Navigate, a constant action carries the state off the oracle's grid."""
    solution = solved(env_id)
    env, gaps = RecordRegret(gym.make(env_id), solution), []
    for episode, action in enumerate(np.random.default_rng(0).choice([-1.0, 1.0], (60, 2))):
        env.reset(seed=episode)
        steps = [env.step(action) for _ in range(20)]
        assert steps[-1][4]["regret"] == env.regrets[-1] and np.isnan(steps[-2][4]["regret"])
        gaps.append(solution.value - sum(step[1] for step in steps) - env.regrets[-1])
    assert abs(np.mean(gaps)) < 3 * np.std(gaps) / np.sqrt(60) + 0.01


def test_only_finished_episodes_are_scored_and_wrappers_do_not_matter():
    plain = RecordRegret(gym.make("GPMDP-1D-v0"))
    wrapped = RecordRegret(
        gym.wrappers.RescaleAction(gym.make("GPMDP-1D-v0", time_aware=True), np.float32(-4), np.float32(4))
    )
    for env, action in ((plain, 0.5), (wrapped, 2.0)):
        for steps in (7, 20):
            env.reset(seed=0)
            for _ in range(steps):
                env.step(np.array([action], np.float32))
    assert plain.regrets.shape == (1,) and plain.regrets == pytest.approx(wrapped.regrets)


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


def test_without_a_grid_the_solution_is_a_reference_and_regret_a_gap():
    env = RecordRegret(gym.make("GPMDP-4D-v0", horizon=3))
    env.reset(seed=0)
    total, solution = sum(env.step([0, 0])[1] for _ in range(3)), solve(env)
    assert not solution.exact and env.regrets == pytest.approx([solution.value - total]) and env.regrets[0] > 0
    assert solution.v(0, np.zeros(4)) == pytest.approx(solution.value, abs=3 * solution.error)


def test_the_bandits_best_arm_matches_scipy():
    env = RecordRegret(gym.make("GPBandit-v0", mdp_seed=3))
    f = env.unwrapped.mean_reward
    lattice = np.mgrid[-1:1:101j, -1:1:101j].reshape(2, -1).T
    best = optimize.minimize(lambda a: -f(a), lattice[f(lattice).argmax()], bounds=[(-1, 1)] * 2)
    assert solve(env).value == pytest.approx(-best.fun, abs=1e-5)
    env.reset(seed=0)
    assert env.step([0.2, 0.3])[4]["regret"] == pytest.approx(-best.fun - f([0.2, 0.3]), abs=1e-5)


def test_a_scored_environment_and_its_agent_survive_pickle():
    env = RecordRegret(gym.make("GPMDP-1D-v0", horizon=5))
    agent = GPPSRL(seed=0).learn(env, episodes=1)
    twin, other = pickle.loads(pickle.dumps((env, agent)))
    agent.learn(env, episodes=1), other.learn(twin, episodes=1)
    np.testing.assert_array_equal(env.regrets, twin.regrets)


def test_the_linear_ids_grid_is_fine_enough_to_measure_regret():
    env = gym.make("GPMDP-Linear-v0", mdp_seed=1006)
    solution, mdp, rng = solve(env), env.unwrapped.mdp, np.random.default_rng(0)
    returns = rollout.returns(mdp, solution, rollout.start_states(mdp, 100, rng), rng)
    assert solution.error < 0.05 and solution.value == pytest.approx(returns.mean(), abs=0.15)
