import gpytorch.kernels as gpk
import gymnasium as gym
import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st

from gp_mdp_envs import Prior
from gp_mdp_envs.functions.gpytorch_kernels import to_gpytorch
from gp_mdp_envs.functions.kernel import Kernel
from gp_mdp_envs.functions.kernel_families import MIXTURE_RATES

SCALES = st.lists(st.floats(0.2, 5), min_size=3, max_size=3)


@given(
    family=st.sampled_from(reference.FAMILIES), lengthscale=SCALES, signal=st.floats(0.1, 3), seed=st.integers(0, 99)
)
def test_covariances_are_the_textbook_ones_and_gpytorchs(family, lengthscale, signal, seed):
    x, y = torch.from_numpy(np.random.default_rng(seed).normal(size=(2, 7, 3)))
    kernel = Kernel(family, lengthscale, signal)
    expected = reference.covariance(family, x, y, lengthscale, signal)
    np.testing.assert_allclose(kernel.covariance(x, y), expected, atol=1e-10)
    np.testing.assert_allclose(to_gpytorch([kernel], 3)(x, y).to_dense(), expected, atol=1e-6, rtol=1e-6)
    np.testing.assert_allclose(kernel.variance(x), reference.covariance(family, x, x, lengthscale, signal).diagonal())


@pytest.mark.parametrize(
    ("family", "error"), [(f"matern{2 * nu:.0f}2", e) for nu, errors in MIXTURE_RATES.items() for e in errors]
)
def test_gaussian_mixtures_match_matern(family, error):
    r = np.concatenate([[0], np.geomspace(1e-4, 20, 500)])
    mixed = sum(weight * np.exp(-rate * r**2) for weight, rate in Kernel(family).shape.gaussian_mixture(error=error))
    np.testing.assert_allclose(mixed, reference.covariance(family, r[:, None], [[0.0]])[:, 0], atol=error, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [None, 256])
@pytest.mark.parametrize("family", reference.FAMILIES)
def test_draws_have_the_kernels_covariance_and_unrelated_outputs(family, shared):
    x = np.array([[0.3, 0.2, 0.9], [0.6, 0.2, 0.9], [0.3, 1.2, 0.9], [0.3, 0.2, -0.3]])
    prior, rng, count = Prior(family, (0.5, 2.0, 1.0), 1.5), np.random.default_rng(0), 500
    values = np.array([prior.draw(rng, input_dim=3, output_dim=2, shared_frequencies=shared)(x) for _ in range(count)])
    expected = np.kron(reference.covariance(family, x, x, (0.5, 2.0, 1.0), 1.5), np.eye(2))
    flat = values.reshape(count, -1)
    # Whitened, so that errors in the small eigenvalues count as much as those in the large.
    scales, axes = np.linalg.eigh(expected)
    white = flat @ axes[:, scales > 1e-9] / np.sqrt(scales[scales > 1e-9])
    np.testing.assert_allclose(white.T @ white / count, np.eye(white.shape[1]), atol=4 * np.sqrt(2 / count))


@given(
    family=st.sampled_from(reference.FAMILIES), shared=st.sampled_from([None, 64]), sizes=st.permutations([1, 5, 40])
)
def test_tables_and_single_points_equal_plain_evaluation(family, shared, sizes):
    rng = np.random.default_rng(1)
    f = Prior(family, mean="state").draw(rng, input_dim=3, output_dim=2, shared_frequencies=shared)
    states, actions = rng.normal(size=(sizes[0], 2)), rng.normal(size=(sizes[1], 1))
    expected = np.array([[f(np.r_[s, a]) for a in actions] for s in states])
    table = f.tabulate(torch.from_numpy(states), torch.from_numpy(actions))
    np.testing.assert_allclose(table.permute(1, 2, 0), expected, atol=1e-10)
    np.testing.assert_allclose(f.at_point(np.r_[states[0], actions[0]]), expected[0, 0], atol=1e-10)


def summed_kernel():
    rbf = gpk.RBFKernel(ard_num_dims=2, active_dims=[3, 0])
    rbf.lengthscale = torch.tensor([0.5, 2.0])
    inner = gpk.MaternKernel(1.5, active_dims=[1]) + gpk.LinearKernel()
    return (gpk.ScaleKernel(rbf) + gpk.ScaleKernel(gpk.ScaleKernel(inner))).double()


def test_a_gpytorch_kernel_keeps_its_covariance_and_later_changes_do_not_reach_the_environment():
    kernel, x = summed_kernel(), torch.from_numpy(np.random.default_rng(0).normal(size=(6, 4)))
    expected = kernel(x).to_dense().detach()
    prior = gym.make("GPMDP-Navigate-v0", kernel=kernel).unwrapped.task.prior
    kernel.kernels[0].outputscale = 9.0
    np.testing.assert_allclose(prior.covariance(x, x), expected, atol=1e-7)


class Subclass(gpk.RBFKernel):
    pass


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (gpk.PeriodicKernel(), "PeriodicKernel"),
        (gpk.RBFKernel() * gpk.LinearKernel(), "ProductKernel"),
        (gpk.ScaleKernel(gpk.RQKernel()) + gpk.RBFKernel(), "RQKernel"),
        (Subclass(), "Subclass"),
        (gpk.RBFKernel(ard_num_dims=3), "3 lengthscales for 4"),
        (gpk.RBFKernel(active_dims=[4]), "active_dims"),
        (gpk.RBFKernel(batch_shape=torch.Size([2])), "batch_shape"),
    ],
)
def test_kernels_that_cannot_be_sampled_are_refused_by_name(kernel, message):
    with pytest.raises(ValueError, match=message):
        gym.make("GPMDP-v0", kernel=kernel)
