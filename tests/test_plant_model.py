"""The parts of a plant's model and planner, each against a plain calculation."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gp_mdp_envs import MDP, Task
from psrl_agent.agents.adapters.flattening import flattened
from psrl_agent.models.draws.mixtures import shrunk, side_by_side
from psrl_agent.models.plant.kernel import Kernel
from psrl_agent.models.plant.lags import Lags
from psrl_agent.models.plant.regression import Regression
from psrl_agent.planning.receding import feedback
from psrl_agent.planning.receding.objective import DISCOUNT, Limit, Objective


def covariance(kernel, output, a, b):
    lengthscales, gains, slopes, signals, _ = kernel
    bump = (-0.5 * ((a[:, None] - b) / lengthscales).square().sum(-1)).exp()
    products = a[:, None] * b
    return signals[output] ** 2 * bump * (1 + products @ gains**2) + products @ slopes[output] ** 2 + 1


def swing(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (count, 3))
    y = np.c_[np.sin(2 * x[:, 0]) * x[:, 2], x[:, 1] - np.cos(x[:, 0])]
    return x + np.array([300, 0, 0]), 5 * y + 0.1 * rng.normal(size=y.shape)


@pytest.fixture(scope="module")
def regression():
    return Regression.empty(np.zeros(3), 2).conditioned(*swing(50, 0)).updated(*swing(8, 1))


def test_the_regression_is_the_dense_posterior(regression):
    basis, points = regression.basis, swing(40, 2)[0]
    data = np.r_[basis.x, regression.recent_x], np.r_[basis.y, regression.recent_y]
    (u, v), (centre, scale, offset, size) = map(torch.tensor, basis.believed(*data)), basis.units
    at = torch.tensor((points - centre) / scale)
    for o in range(2):
        cross = covariance(basis.kernel, o, u, at)
        weights = torch.linalg.solve(
            covariance(basis.kernel, o, u, u) + basis.kernel.noises[o] ** 2 * torch.eye(58), cross
        )
        mean = offset[o] + size[o] * (weights.T @ v[:, o]).numpy()
        std = size[o] * (covariance(basis.kernel, o, at, at).diag() - (weights * cross).sum(0)).sqrt().numpy()
        assert (np.abs(regression.mean(points)[:, o] - mean) < 0.3 * std).all()
        np.testing.assert_allclose(regression.std(points)[:, o], std, rtol=0.15)


def test_draws_have_the_posteriors_mean_and_spread(regression):
    points, rng = swing(20, 3)[0], np.random.default_rng(0)
    scores = (np.array([regression.draw(rng)(points) for _ in range(800)]) - regression.mean(points)) / regression.std(
        points
    )
    assert np.abs(scores.mean(0)).max() < 0.15 and np.median(scores.std(0)) == pytest.approx(1, abs=0.1)


def test_draws_side_by_side_in_float32_are_each_draw_shrunk(regression):
    points, mean = swing(10, 4)[0], regression.mean_function()
    draws = [regression.draw(np.random.default_rng(seed)) for seed in range(3)]
    together = side_by_side([shrunk(draw, mean, 0.3) for draw in draws])
    expected = np.concatenate([0.7 * mean(points) + 0.3 * draw(points) for draw in draws])
    np.testing.assert_allclose(together.evaluate(torch.tensor(np.tile(points, (3, 1))).float()), expected, atol=0.02)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3))
def test_the_evidence_and_its_gradient_are_a_multivariate_normals(seed, inputs, outputs):
    rng, shapes = np.random.default_rng(seed), [inputs, inputs, (outputs, inputs), outputs, outputs]
    kernel = Kernel(*(torch.tensor(rng.uniform(0.2, 2, shape), requires_grad=True) for shape in shapes))
    x, y = (torch.tensor(rng.normal(size=(9, n))) for n in (inputs, outputs))
    matrices = torch.stack(
        [covariance(kernel, o, x, x) + kernel.noises[o] ** 2 * torch.eye(9).double() for o in range(outputs)]
    )
    expected = -torch.distributions.MultivariateNormal(0 * y.T, matrices).log_prob(y.T).sum()
    found = kernel.negative_log_evidence(x, y) + y.numel() * np.log(2 * np.pi) / 2
    torch.testing.assert_close(
        (found, torch.autograd.grad(found, kernel)), (expected, torch.autograd.grad(expected, kernel))
    )


@pytest.mark.parametrize("has_stop", [True, False])
def test_bounces_are_left_out_and_a_steep_curve_is_not(has_stop):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (90, 3))
    x[:25, 0] = rng.uniform(0.93, 1, 25)
    y = 0.1 * np.c_[x[:, 1], x[:, 2] + np.sin(3 * x[:, 0])]
    if has_stop:
        y[:25] = rng.normal(0, 0.3, (25, 2)) * [0.3, 1]
    else:
        y[:, 0] += 0.1 * np.exp(12 * (x[:, 0] - 1)) * x[:, 2]
    model = Regression.empty(np.zeros(3), 2).conditioned(x, y + 1e-3 * rng.normal(size=y.shape))
    rows = slice(25 if has_stop else 0, None)
    assert np.median(np.abs(model.mean(x[rows]) - y[rows])) < 1e-3 and model.noise_std.max() < 2e-3
    assert (model.basis.settled.stop is not None) == has_stop


def test_a_soft_stop_is_left_out_though_it_could_be_fitted_exactly():
    def truth(x):
        return 0.1 * np.c_[x[:, 1] + 0.1 * np.sin(3 * x[:, 2]), np.sin(3 * x[:, 2]) * np.cos(x[:, 1])]

    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, (90, 3)) * [0.15, 1, 1]
    x[:20, 0] = rng.uniform(0.93, 1, 20)
    spring = np.maximum(0, x[:, :1] - 0.85) * (1 + x[:, 1:2]) * [1, 3]
    model = Regression.empty(np.zeros(3), 2).conditioned(x, truth(x) - spring)
    between = rng.uniform(-0.8, 0.8, (200, 3))
    assert np.abs(model.mean(between) - truth(between)).mean() < 1e-3


@pytest.mark.parametrize("bias", [0.0, 0.5])
def test_a_symmetry_is_used_only_where_the_data_show_it(bias):
    def truth(x):
        return np.c_[np.sin(2 * x[:, 0]) + bias, x[:, 1] * np.cos(x[:, 0])]

    rng, unseen = np.random.default_rng(0), np.array([[-2.8, 1.0]])
    x = rng.uniform([-1, -2], [3, 2], (60, 2))
    model = Regression.empty(np.zeros(2), 2, mirror=-np.ones(2)).conditioned(
        x, truth(x) + 0.01 * rng.normal(size=(60, 2))
    )
    assert (np.abs(model.mean(unseen) - truth(unseen)) < 3 * model.std(unseen)).all()
    assert (model.std(unseen).max() < 0.05) == (bias == 0)


def test_one_output_that_is_not_symmetric_refutes_the_five_that_are():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (40, 6))
    y = np.c_[np.sin(x[:, :1] * np.linspace(1.2, 2.8, 5) + x[:, 1:2]), x[:, 0] + 0.03 * np.cos(2 * x[:, 1])]
    model = Regression.empty(np.zeros(6), 6, mirror=-np.ones(6)).conditioned(x, y + 0.01 * rng.normal(size=y.shape))
    assert np.abs(model.mean(x) - y).mean(0).max() < 0.01


def test_steps_of_more_than_half_a_turn_do_not_blur_the_slow_ones():
    rng = np.random.default_rng(0)
    x = np.c_[rng.uniform(-1, 1, 60), np.r_[rng.uniform(-2, 2, 40), rng.uniform(5, 9, 20)]]
    y = np.c_[x[:, 1], np.where(x[:, 1] < 5, np.sin(x[:, 0]), rng.normal(size=60))]
    model = Regression.empty(np.array([0.7, 0]), 2).conditioned(x, y)
    assert np.abs(model.mean(x[:40]) - y[:40]).max() < 0.1 and model.noise_std[1] < 0.05


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(0, 3))
def test_a_history_never_reaches_into_another_episode(lengths, length):
    rng, log, expected = np.random.default_rng(0), [], []
    for steps in lengths:
        seen, played = rng.normal(size=(steps + 1, 2)), rng.normal(size=(steps, 1))
        log.append((seen[:-1], played, seen[1:], np.zeros(steps, dtype=bool)))
        windows = [
            np.r_[seen[t - length : t + 1][::-1].ravel(), played[t - length : t][::-1, 0]]
            for t in range(length, steps + 1)
        ]
        expected += [np.r_[before, after] for before, after in itertools.pairwise(windows)]
    _, states, reached = Lags(2, 1, length).windows(*map(np.concatenate, zip(*log, strict=True)))
    assert np.c_[states, reached].tolist() == np.array(expected).tolist()


LEAVES = st.sampled_from(
    [gym.spaces.Discrete(3, start=2), *(gym.spaces.Box(-1, 1, shape) for shape in [(), (2,), (2, 3)])]
)


def nested(parts):
    return st.lists(parts, min_size=1, max_size=3).map(gym.spaces.Tuple) | st.dictionaries(
        st.sampled_from("zab"), parts, min_size=1
    ).map(lambda named: gym.spaces.Dict(list(named.items())))


@given(nested(LEAVES | nested(LEAVES)))
def test_observations_are_flattened_in_gymnasiums_order(space):
    space.seed(0)
    samples, batch = [space.sample() for _ in range(2)], gym.vector.utils.create_empty_array(space, 2)
    expected = np.array([gym.spaces.flatten(space, each) for each in samples])
    np.testing.assert_array_equal(flattened(space, samples[0]), expected[0])
    np.testing.assert_array_equal(flattened(space, samples), expected)
    np.testing.assert_array_equal(flattened(space, gym.vector.utils.concatenate(space, samples, batch)), expected)


def objective_of(dynamics, reward, limits=()):
    task = Task(
        state_dim=2, horizon=9, action_low=np.array([-1.0]), action_high=np.array([1.0]), reward=reward, noise_std=0.0
    )
    return Objective(MDP(task, dynamics), np.ones(2, np.float32), 2, np.zeros(2, bool), (), (0.0, 0.0), limits, 0.01)


def test_feedback_on_a_linear_plant_is_the_riccati_recursions(monkeypatch):
    monkeypatch.setattr(feedback, "TRACKING", 0.0)
    A, B, R = np.array([[1, 0.3], [0.2, 1]]), np.array([[0], [0.5]]), 0.4
    objective = objective_of(lambda x: x @ x.new_tensor(np.c_[A, B]).T, lambda s, a: -(s**2).sum(1) - R * a[:, 0] ** 2)
    states, units, margins = (np.zeros(shape, np.float32) for shape in [(7, 1, 2), (6, 1, 1), (6, 1, 0)])
    gains = feedback.improvements(
        objective, objective.mdp.dynamics, states, units, margins, previous=None, damping=np.zeros(1)
    )[1]
    P = np.eye(2)
    for t in reversed(range(6)):
        K = -np.linalg.solve(R + DISCOUNT * B.T @ P @ B, DISCOUNT * B.T @ P @ A)
        P = np.eye(2) + R * K.T @ K + DISCOUNT * (A + B @ K).T @ P @ (A + B @ K)
        np.testing.assert_allclose(gains[t, 0], K, atol=1e-3)


def test_plans_that_pass_as_safe_cross_no_more_often_than_the_risk_allows():
    """Each plan's one step is normal, with its own distance to the limit, which twelve draws must judge."""
    rng, objective = (
        np.random.default_rng(0),
        objective_of(lambda x: x[:, :2], lambda s, a: s[:, 0], (Limit(0, 1, 0.0),)),
    )
    distances = rng.uniform(0, 10, 20_000)
    nominal = np.c_[-distances, 0 * distances][None]
    passed = objective.dangers(nominal, nominal[:, None] + rng.normal(size=(1, 12, 20_000, 2)))[0] == 0
    assert stats.norm.sf(distances[passed]).mean() < 0.01 and passed[distances > 9].mean() > 0.95
