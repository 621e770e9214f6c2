"""The kernel and the sparse regression, against dense linear algebra."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from training import any_kernel

from gp_control.model.regression import Regression

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def covariance(kernel, output, a, b):
    lengthscales, gains, slopes, signals, _ = (torch.as_tensor(each) for each in kernel)
    a, b = torch.as_tensor(a), torch.as_tensor(b)
    bump, products = (-0.5 * ((a[:, None] - b) / lengthscales).square().sum(-1)).exp(), a[:, None] * b
    return signals[output] ** 2 * bump * (1 + products @ gains**2) + products @ slopes[output] ** 2 + 1


def grown(kernel, u, y, first):
    """From the first rows at once, and then the others one by one."""
    regression = Regression.of(kernel, u[:first], y[:first], is_robust=False)
    for row in zip(u[first:], y[first:], strict=True):
        regression = regression.updated(*row, surprise=math.inf)
    return regression


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), st.integers(1, 12))
def test_the_regression_is_near_the_dense_posterior_however_the_rows_arrive(seed, inputs, outputs, first):
    rng = np.random.default_rng(seed)
    kernel, (u, at), y = (
        any_kernel(rng, inputs, outputs),
        rng.normal(size=(2, 12, inputs)),
        rng.normal(size=(12, outputs)),
    )
    kernel = kernel._replace(noises=0.1 * kernel.noises)
    regression = grown(kernel, u, y, first)
    means, variances, gains = regression.basis.features(at) @ regression.means.T, regression.variances(at), []
    for o in range(outputs):
        cross, among = (covariance(kernel, o, u, each).numpy() for each in (at, u))
        weights = np.linalg.solve(among + kernel.noises[o] ** 2 * np.eye(12), cross)
        std = np.sqrt(covariance(kernel, o, at, at).numpy().diagonal() - (weights * cross).sum(0))
        gains.append(np.linalg.slogdet(np.eye(12) + among / kernel.noises[o] ** 2)[1] / 2)
        # The targets are noise that is far larger than the kernel expects, which magnifies what the points miss.
        assert np.median(np.abs(means[:, o] - weights.T @ y[:, o]) / std) < 1
        np.testing.assert_allclose(np.sqrt(variances[:, o]), std, rtol=0.3)
    assert regression.information_gain == pytest.approx(np.mean(gains), rel=0.05)


def assert_is_the_gp(regression, u, y, at, between):
    """`between(output, a, b)` is the covariance wherever a row of the data takes part."""
    kernel, gains = regression.basis.kernel, []
    means, variances = regression.basis.features(at) @ regression.means.T, regression.variances(at)
    for o, noise in enumerate(kernel.noises):
        cross, among = between(o, u, at), between(o, u, u)
        weights = np.linalg.solve(among + noise**2 * np.eye(len(u)), cross)
        prior = covariance(kernel, o, at, at).numpy().diagonal()
        np.testing.assert_allclose(means[:, o], weights.T @ y[:, o], atol=1e-6)
        np.testing.assert_allclose(variances[:, o], prior - (weights * cross).sum(0), rtol=1e-6)
        gains.append(np.linalg.slogdet(np.eye(len(u)) + among / noise**2)[1] / 2)
    assert regression.information_gain == pytest.approx(np.mean(gains), rel=1e-6)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), st.integers(1, 12))
def test_the_regression_is_exact_where_every_row_is_an_inducing_point(seed, inputs, outputs, first):
    rng = np.random.default_rng(seed)
    kernel = any_kernel(rng, inputs, outputs)
    kernel = kernel._replace(noises=0.1 * kernel.noises)
    u, y = rng.normal(size=(12, inputs)), rng.normal(size=(12, outputs))
    u[:, 0] = 1.5 * kernel.lengthscales[0] * rng.permutation(np.arange(-6, 6))  # so no row stands for another
    regression = grown(kernel, u, y, first)
    assert len(regression.basis.points) == 12
    assert_is_the_gp(regression, u, y, u + rng.normal(size=u.shape), lambda *pair: covariance(kernel, *pair).numpy())


@given(st.integers(0, 10**6), st.integers(1, 2), st.integers(1, 3), st.integers(0, 30))
def test_with_fewer_points_than_rows_the_regression_is_the_projected_process(seed, inputs, outputs, later):
    """The nonlinear part of the kernel is Nyström's approximation. Later rows repeat inputs, so they add no points."""
    rng = np.random.default_rng(seed)
    kernel, u = any_kernel(rng, inputs, outputs), rng.uniform(-0.7, 0.7, (80, inputs))
    u, y = np.r_[u, u[:later]], rng.normal(size=(80 + later, outputs))
    regression = grown(kernel, u, y, 80)
    points, linear = regression.basis.points, kernel._replace(signals=0 * kernel.signals)

    def projected(o, a, b):
        def nonlinear(a, b):
            return (covariance(kernel, o, a, b) - covariance(linear, o, a, b)).numpy()

        nystrom = nonlinear(a, points) @ np.linalg.solve(nonlinear(points, points), nonlinear(points, b))
        return nystrom + covariance(linear, o, a, b).numpy()

    assert len(points) < 80
    assert_is_the_gp(regression, u, y, rng.normal(size=(12, inputs)), projected)


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_the_evidence_and_its_gradient_are_a_multivariate_normals(seed, inputs, outputs, is_mirrored):
    rng = np.random.default_rng(seed)
    kernel, x, y = any_kernel(rng, inputs, outputs), rng.normal(size=(9, inputs)), rng.normal(size=(9, outputs))
    mirror, logs = rng.choice([-1.0, 1.0], inputs), [torch.tensor(np.log(each), requires_grad=True) for each in kernel]
    fields = [each.exp() for each in logs]
    matrices = [
        covariance(fields, o, x, x)
        - is_mirrored * covariance(fields, o, x, mirror * x)
        + fields[4][o] ** 2 * torch.eye(9).double()
        for o in range(outputs)
    ]
    targets = torch.tensor(y.T)
    expected = torch.distributions.MultivariateNormal(0 * targets, torch.stack(matrices)).log_prob(targets)
    values, slopes = kernel.log_evidence(x, y, mirror if is_mirrored else None)
    np.testing.assert_allclose(values - 4.5 * np.log(2 * np.pi), expected.detach())
    for ours, theirs in zip(slopes, torch.autograd.grad(expected.sum(), logs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)
