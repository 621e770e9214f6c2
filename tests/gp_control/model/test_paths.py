"""The fitted model's mean and sample paths."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from systems import swing_rows
from training import any_kernel, posterior_of

from gp_control.model.fit import Fit
from gp_control.model.regression import Regression
from gp_control.model.regressors import Lags, Regressors

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@given(st.integers(0, 10**6), st.integers(0, 2), st.integers(0, 3))
def test_the_compiled_loop_is_the_formula(seed, observations, actions):
    """With an angle, a plain coordinate and a set-point."""
    rng, lags = np.random.default_rng(seed), Lags(3, 1, observations, actions)
    regressors, x = Regressors(lags, angles=(0,), setpoints=(2,)), 3 * rng.normal(size=(15, lags.state_dim + 1))
    seen = x[:, : lags.observed].reshape(15, -1, 3)
    changes = seen[:, :-1, :2] - seen[:, 1:, :2]
    changes[..., 0] = np.angle(np.exp(1j * changes[..., 0]))
    inputs = np.c_[np.sin(x[:, 0]), x[:, 1], np.cos(x[:, 0]), changes.reshape(15, -1), x[:, lags.observed :]]
    dim = inputs.shape[1]
    units = rng.normal(size=dim), rng.uniform(1, 3, dim), rng.normal(size=2), rng.uniform(1, 2, 2)
    u, fit = (inputs - units[0]) / units[1], Fit(rows=9, history=lags[2:], units=units, kernel=any_kernel(rng, dim, 2))
    regression = Regression.of(fit.kernel, u[:9] + 0.3, rng.normal(size=(9, 2)), is_robust=False)
    weights, fourier = regression.draw(rng, 7)
    paths, v = (
        fit.paths(regressors, regression.basis, np.zeros((0, 2, dim + 1)), weights[None], 7),
        np.c_[u, np.ones(15)],
    )
    paths.fourier[0] = fourier
    outputs = units[2] + units[3] * (regression.basis.features(u) @ weights.T)
    outputs += np.cos(v @ fourier[: dim + 1]) * (v @ fourier[dim + 1 : -2]) @ fourier[-2:].T
    earlier = np.c_[x[:, : lags.observed - 3], np.c_[x[:, -1:], x[:, lags.observed :]][:, :actions]]
    np.testing.assert_allclose(paths(x), np.c_[x[:, :2] + outputs, x[:, 2], earlier], atol=1e-5)


@pytest.fixture(scope="module")
def posterior():
    return posterior_of(*swing_rows(50, 0))


def test_draws_have_the_posteriors_mean_and_spread(posterior):
    points, rng = swing_rows(20, 3)[0], np.random.default_rng(0)
    draws = np.array([posterior.draw(rng)(points) for _ in range(800)])
    scores = (draws - posterior.mean(points)) / posterior.std(points)
    assert np.abs(scores.mean(0)).max() < 0.15 and np.median(scores.std(0)) == pytest.approx(1, abs=0.1)


def test_draws_side_by_side_are_each_draw_shrunk(posterior):
    points, model, values = swing_rows(10, 4)[0], posterior.narx.model, np.empty((3, 10, 2))
    mean, draws = model.mean(), [model.sample(np.random.default_rng(seed)) for seed in range(3)]
    first, *others = (draw.towards(mean, 0.3) for draw in draws)
    first.beside(others).advance(np.tile(points, (3, 1, 1)), values)
    np.testing.assert_allclose(values, [0.7 * mean(points) + 0.3 * draw(points) for draw in draws], atol=1e-7)


def test_a_function_refuses_rows_of_another_width(posterior):
    for function in (posterior.mean_function(), posterior.std_function()):
        with pytest.raises(ValueError, match=r"shape \(n, 3\)"):
            function.evaluate(torch.zeros(4, 2))
