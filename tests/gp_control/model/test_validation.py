"""Held-out predictions, against models that never had the rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from training import any_kernel

from gp_control.data.log import Log
from gp_control.model.fit import Fit
from gp_control.model.regressors import Lags, Regressors
from gp_control.model.trained import Trained


def dense_mean(kernel, x, y, at):
    """Of the first output."""

    def covariance(a, b):
        return kernel.signals[0] ** 2 * kernel.nonlinear(a, b) + (a * kernel.slopes[0] ** 2) @ b.T + 1

    return covariance(at, x) @ np.linalg.solve(covariance(x, x) + kernel.noises[0] ** 2 * np.eye(len(x)), y)


@given(st.integers(0, 999), st.booleans())
def test_rows_are_left_out_as_if_they_had_never_been_there(seed, is_mirrored):
    rng, regressors = np.random.default_rng(seed), Regressors(Lags(1, 1))
    x, y = rng.normal(size=(12, 2)), rng.normal(size=12)
    kernel, units = any_kernel(rng, 2, 1), Fit.uninformed(regressors).units
    fit = Fit(rows=12, history=(0, 0), units=units, kernel=kernel, is_mirrored=is_mirrored)
    model = Trained.of(fit, regressors, Log.unordered(x, (x[:, 0] + y)[:, None]), is_robust=False)

    def without(rows):
        u, changes = fit.with_images(regressors, x[~rows], y[~rows])
        return dense_mean(kernel, u, changes, x[rows])

    expected = [y[row] - without(np.arange(12) == row)[0] for row in range(12)]
    assert model.left_out_residuals()[:, 0] == pytest.approx(expected, abs=0.05, rel=0.05)
    block = np.arange(12) < 4
    assert model.means_without([block])(x[block])[:, 0] - x[block, 0] == pytest.approx(without(block), abs=0.1)
