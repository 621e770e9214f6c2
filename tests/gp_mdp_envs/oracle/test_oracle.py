import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import optimize, special

from gp_mdp_envs import RecordRegret, solve
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.oracle import audit


@pytest.mark.slow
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
    env = gym.make("GPMDP-1D-v0", kernel=kernel, horizon=8)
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
    earned = audit.play(solution.policy, 48, np.random.default_rng(0)).mean_return
    assert solution.exact and solution.value == pytest.approx(earned, rel=0.015)


@pytest.mark.slow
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
def test_the_bandits_best_arm_matches_scipy():
    env = RecordRegret(gym.make("GPBandit-v0", mdp_seed=3))
    f = env.unwrapped.mean_reward
    lattice = np.mgrid[-1:1:101j, -1:1:101j].reshape(2, -1).T
    best = optimize.minimize(lambda a: -f(a), lattice[f(lattice).argmax()], bounds=[(-1, 1)] * 2)
    assert solve(env).value == pytest.approx(-best.fun, abs=1e-5)
    env.reset(seed=0)
    assert env.step([0.2, 0.3])[4]["regret"] == pytest.approx(-best.fun - f([0.2, 0.3]), abs=1e-5)


@pytest.mark.slow
def test_the_linear_ids_grid_is_fine_enough_to_measure_regret():
    env = gym.make("GPMDP-Linear-v0", mdp_seed=1006)
    solution, mdp, rng = solve(env), env.unwrapped.mdp, np.random.default_rng(0)
    returns = rollout.returns(mdp, solution, rollout.start_states(mdp, 100, rng), rng)
    assert solution.error < 0.05 and solution.value == pytest.approx(returns.mean(), abs=0.15)
