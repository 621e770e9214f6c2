import copy
import io
import pickle

import gpytorch.kernels as gpk
import gymnasium as gym
import numpy as np
import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from psrl_agent import GPPSRL, GPUCRL, Prior
from psrl_agent.models.gp import auto, patches
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.exact import ExactPosterior
from psrl_agent.models.gp.local import Cells, LocalPosterior

SCALES = {"lengthscale": (0.5, 1.0), "signal_std": 1.2}


def clustered(rng, count):
    """Most rows in one small place, as a good policy leaves them."""
    return rng.normal(size=(count, 2)) * np.where(rng.random((count, 1)) < 0.6, [0.1, 0.03], [1.0, 0.5])


def learned(gp, count, *, batch=50):
    rng = np.random.default_rng(0)
    x = clustered(rng, count)
    y = gp.prior.draw(rng, input_dim=2, output_dim=gp.output_dim)(x) + gp.noise_std * rng.normal(
        size=(count, gp.output_dim)
    )
    posterior = LocalPosterior(gp)
    for first in range(0, count, batch):
        posterior = posterior.conditioned(x[first : first + batch], y[first : first + batch])
    return posterior


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "noise_std", "batch"), [("matern12", 0.1, 50), ("matern32", 0.1, 50), ("matern32", 0.01, 2000)]
)
def test_it_is_close_to_the_dense_formulas(family, noise_std, batch):
    posterior = learned(GP(Prior(family, **SCALES), noise_std, 2, 2), 2000, batch=batch)
    x = np.vstack([clustered(np.random.default_rng(1), 100), [[30.0, -4.0]]])
    mean, covariance, gain = reference.posterior(family, posterior.inputs, posterior.targets, x, noise_std, **SCALES)
    assert len(posterior.cells) > 5
    assert np.quantile(np.abs(posterior.mean(x) - mean) / np.sqrt(covariance.diagonal())[:, None], 0.98) < 0.1
    np.testing.assert_allclose(posterior.std(x)[:, 0] ** 2, covariance.diagonal(), rtol=0.1)
    assert posterior.information_gain == pytest.approx(gain, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "largest_step"), [("matern12", 0.1), ("matern32", 0.5)])
def test_draws_have_the_exact_covariance_and_hardly_step_between_cells(family, largest_step):
    posterior = learned(GP(Prior(family, **SCALES), 0.1, 2, 16), 1500)
    rng, cells = np.random.default_rng(1), posterior.cells
    x = clustered(rng, 30)
    places = x / SCALES["lengthscale"]
    edges = np.c_[cells.highs[cells.of(places), 0], places[:, 1]] * SCALES["lengthscale"]
    edges = edges[np.isfinite(edges[:, 0])]
    x = np.vstack([x, edges - 1e-9 * np.eye(2)[0], edges + 1e-9 * np.eye(2)[0]])
    mean, covariance, _ = reference.posterior(family, posterior.inputs, posterior.targets, x, 0.1, **SCALES)
    std = np.sqrt(covariance.diagonal())
    z = np.hstack([posterior.draw(rng)(x) - mean for _ in range(40)]) / std[:, None]
    assert np.mean(z**2) == pytest.approx(1, abs=0.1)
    assert np.sqrt(np.mean((np.cov(z) - covariance / np.outer(std, std)) ** 2)) < 0.07
    assert len(edges) > 10 and np.std(np.subtract(*np.split(z[30:], 2))) < largest_step


def test_a_sum_of_kernels_with_a_state_mean_has_the_exact_values_and_gradients():
    prior = Prior(gpk.MaternKernel(1.5) + gpk.LinearKernel(), mean="state").frozen(2)
    local = learned(GP(prior, 0.1, 2, 1), 300)
    exact = ExactPosterior(local.gp).conditioned(local.inputs, local.targets)
    x = torch.tensor(clustered(np.random.default_rng(1), 20), requires_grad=True)
    for name in ("mean_function", "std_function"):
        ours, theirs = (getattr(each, name)().evaluate(x) for each in (local, exact))
        np.testing.assert_allclose(ours.detach(), theirs.detach(), atol=1e-5)
        np.testing.assert_allclose(*(torch.autograd.grad(each.sum(), x)[0] for each in (ours, theirs)), atol=1e-3)


@pytest.mark.slow
def test_conditioning_leaves_the_old_posterior_and_when_it_is_asked_changes_nothing(monkeypatch):
    gp, x = GP(Prior("matern32"), 0.1, 2, 1), clustered(np.random.default_rng(1), 40)
    asked, unasked = learned(gp, 700), learned(gp, 700)
    before, first = asked.mean(x), asked
    for new in np.split(x, 4):
        first.conditioned(new + 0.01, np.ones((10, 1))).mean(x)
        asked, unasked = (each.conditioned(new, np.zeros((10, 1))) for each in (asked, unasked))
        asked.mean(x)
    np.testing.assert_array_equal(first.mean(x), before)
    np.testing.assert_array_equal(asked.mean(x), unasked.mean(x))
    monkeypatch.setattr(patches, "MOST_KEPT", 1)
    np.testing.assert_array_equal(learned(gp, 700).mean(x), before)
    draw = asked.draw(np.random.default_rng(0))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(draw))(x), draw(x))


@pytest.mark.parametrize("family", ["matern12", "matern32"])
def test_thousands_of_repeats_of_one_input_are_averaged(family):
    y = 0.7 + 0.1 * np.random.default_rng(0).normal(size=(3000, 1))
    posterior = LocalPosterior(GP(Prior(family), 0.1, 2, 1))
    for some in np.split(y, 10):
        posterior = posterior.conditioned(np.ones((300, 2)), some)
    assert posterior.mean([1, 1]) == pytest.approx(y.mean(), abs=3e-4)
    assert posterior.std([1, 1]) == pytest.approx(0.1 / np.sqrt(3000), rel=0.1)


@given(places=arrays(float, (30, 2), elements=st.floats(-5, 5)), cuts=st.lists(st.integers(0, 59), max_size=12))
def test_every_point_is_in_the_cell_that_the_tree_finds_and_in_no_other(places, cuts):
    cells = Cells.whole(2)
    for row, axis in (divmod(cut, 2) for cut in cuts):
        cells = cells.split(cells.of(places)[row], axis, places[row, axis])
    holders = np.array([cells.holds(cell, places) for cell in range(len(cells))])
    np.testing.assert_array_equal(holders, np.arange(len(cells))[:, None] == cells.of(places))
    nearest = places.clip(cells.lows[:, None], cells.highs[:, None])
    np.testing.assert_allclose(cells.distances(places), np.linalg.norm(places - nearest, axis=2))


@settings(max_examples=10)
@given(sizes=st.lists(st.integers(1, 900), min_size=1, max_size=3))
def test_spacings_are_to_the_nearest_earlier_row_whatever_the_batches(sizes):
    x, found = np.random.default_rng(0).normal(size=(sum(sizes), 2)), patches.Rows.empty(np.array([2.0, 1.0]), 0)
    for some in np.split(x, np.cumsum(sizes)[:-1]):
        found = found.extended(some, some[:, :0])
    distances = np.where(np.tri(len(x), k=-1), cdist(x / [2, 1], x / [2, 1]), np.inf)
    np.testing.assert_allclose(found.spacings, distances.min(1).clip(max=1))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [GPPSRL, GPUCRL])
def test_an_agent_that_has_turned_local_goes_on_alike_after_a_save(algorithm, monkeypatch):
    monkeypatch.setattr(auto, "CHANGE_OVER", 160)
    env, file = gym.make("GPMDP-1D-v0", kernel="matern32", noise_std=0.2, horizon=41), io.BytesIO()
    agent = algorithm(seed=0).learn(env, episodes=7)
    assert isinstance(agent.posterior, LocalPosterior)
    agent.save(file)
    file.seek(0)
    twin = algorithm.load(file)
    assert twin.learn(copy.deepcopy(env), episodes=2).history == agent.learn(env, episodes=2).history
