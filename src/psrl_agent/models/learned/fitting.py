"""Hyperparameters from data, by BoTorch."""

import math
import warnings

import gpytorch
import numpy as np
import torch
from botorch.models import SingleTaskGP
from botorch.optim.core import OptimizationStatus
from botorch.optim.fit import fit_gpytorch_mll_scipy
from botorch.settings import validate_input_scaling
from gpytorch.constraints import Interval
from gpytorch.priors import LogNormalPrior
from linear_operator.utils.errors import NanError, NotPSDError

from gp_mdp_envs.checks import Array
from psrl_agent.models.learned.hyperparameters import Hyperparameters
from psrl_agent.models.learned.rows import spread, subset

MOST_POINTS = 200  # that one fit looks at
# In standard deviations of the inputs and of the target. The floor on the noise keeps noise-free data solvable.
LENGTHSCALES, SIGNALS, NOISES = (0.1, 1000.0), (0.01, 30.0), (0.003, 1.5)


class FitFailed(Exception):
    pass


def guess(inputs: Array, targets: Array) -> Hyperparameters:
    """Values that suit the scale of the data, before any fit."""
    scale = float(spread(targets, 1e-6 * max(1.0, abs(targets[0]))))
    lengthscale = math.sqrt(inputs.shape[1]) * spread(inputs, 1.0)
    return Hyperparameters(tuple(lengthscale.tolist()), scale, 0.1 * scale, float(targets.mean()))


def fit(inputs: Array, targets: Array, rng: np.random.Generator) -> Hyperparameters:
    """The mode of the hyperparameters' posterior for one output, on a subset of the data."""
    start = guess(inputs, targets)
    if not spread(targets, 0.0):
        return start
    scales = spread(inputs, 1.0)
    x, y = (inputs - inputs.mean(0)) / scales, (targets - start.offset) / start.signal_std
    chosen = subset(x, MOST_POINTS, rng)
    # Exact solves whatever the global settings, and no use of the global generator.
    exactly = gpytorch.settings.fast_computations(False, False, False)
    with warnings.catch_warnings(), exactly, validate_input_scaling(False), torch.enable_grad():
        warnings.simplefilter("ignore")
        try:
            model = _fitted_model(torch.from_numpy(x[chosen]), torch.from_numpy(y[chosen]))
        except (NotPSDError, NanError, torch.linalg.LinAlgError) as error:
            raise FitFailed(str(error)) from error
    lengthscale = model.covar_module.base_kernel.lengthscale.detach().numpy().ravel()
    # The data say nothing of an input that has not varied, so it is not to be taken for irrelevant.
    lengthscale = np.where(spread(inputs, 0.0) > 0, lengthscale * scales, start.lengthscale)
    return Hyperparameters(
        tuple(lengthscale.tolist()),
        signal_std=start.signal_std * math.sqrt(model.covar_module.outputscale.item()),
        noise_std=start.signal_std * math.sqrt(model.likelihood.noise.item()),
        offset=start.offset,
    )


def _fitted_model(x: torch.Tensor, y: torch.Tensor) -> SingleTaskGP:
    dim = x.shape[1]
    kernel = gpytorch.kernels.ScaleKernel(
        gpytorch.kernels.RBFKernel(
            ard_num_dims=dim,
            lengthscale_constraint=_LogInterval(*LENGTHSCALES),
            lengthscale_prior=LogNormalPrior(math.log(2 * math.sqrt(dim)) + 1.0, 1.0),
        ),
        outputscale_constraint=_LogInterval(*np.square(SIGNALS)),
    ).double()
    likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=_LogInterval(*np.square(NOISES))).double()
    kernel.base_kernel.lengthscale, kernel.outputscale, likelihood.noise = math.sqrt(dim), 1.0, 0.01
    model = SingleTaskGP(
        x,
        y[:, None],
        likelihood=likelihood,
        covar_module=kernel,
        mean_module=gpytorch.means.ZeroMean(),
        outcome_transform=None,
    )
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model).train()
    result = fit_gpytorch_mll_scipy(objective, options={"maxiter": 50, "ftol": 1e-5})
    finite = math.isfinite(result.fval) and all(parameter.isfinite().all() for parameter in model.parameters())
    if not finite or (result.status == OptimizationStatus.FAILURE and result.step < 2):
        raise FitFailed(str(result.message))
    return model


class _LogInterval(Interval):
    """Bounds on a value that is searched on a logarithmic scale."""

    def transform(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.lower_bound * (self.upper_bound / self.lower_bound) ** tensor.sigmoid()

    def inverse_transform(self, transformed_tensor: torch.Tensor) -> torch.Tensor:
        return ((transformed_tensor / self.lower_bound).log() / (self.upper_bound / self.lower_bound).log()).logit()
