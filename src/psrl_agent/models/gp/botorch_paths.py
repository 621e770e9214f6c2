"""Draws by BoTorch's pathwise sampler: the reference that ours is tested and timed against."""

import copy

import numpy as np
import torch
from botorch.models import SingleTaskGP
from botorch.sampling.pathwise import GeneralizedLinearPath, draw_kernel_feature_paths, gaussian_update
from botorch.settings import validate_input_scaling
from gpytorch.constraints import Positive
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.means import ZeroMean
from linear_operator.operators import DiagLinearOperator
from torch import Tensor

from gp_mdp_envs.functions.base import Function, Sum, in_chunks
from gp_mdp_envs.functions.gpytorch_kernels import to_gpytorch
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.exact import ExactPosterior


class BoTorchPosterior(ExactPosterior):
    """The exact posterior, with BoTorch's Matheron paths as its draws.

    BoTorch gets every help it can take: our Cholesky factor, one set of features and one kernel matrix for all
    outputs, float32 where ours uses it, batches that fit the cache, and no gradients unless asked.
    """

    def __init__(self, gp: GP) -> None:
        if len(gp.kernels) > 1 or not gp.kernels[0].stationary:
            families = " + ".join(kernel.family for kernel in gp.kernels)
            raise ValueError(f'sampler="botorch" supports one RBF or Matérn kernel, got {families}; use "auto"')
        super().__init__(gp)

    def draw(self, rng: np.random.Generator) -> Function:
        gp, mean = self.gp, self.gp.prior_mean()
        # BoTorch uses the global generator of its device, so seed that alone for the moment and put it back.
        with torch.random.fork_rng(devices=[self.x.device] if self.x.is_cuda else []), torch.no_grad():
            seed = int(rng.integers(2**63))
            torch.default_generator.manual_seed(seed)
            if self.x.is_cuda:
                torch.cuda.default_generators[self.x.device.index].manual_seed(seed)
            # The outputs are BoTorch's sample dimension, which gives each its own weights.
            model = botorch_model(gp, self.x.new_zeros(1, gp.input_dim), self.x.new_zeros(1, 1))
            paths = [
                draw_kernel_feature_paths(
                    model,
                    sample_shape=torch.Size([gp.output_dim]),
                    num_features=2 * gp.frequencies,
                    weight_generator=lambda shape: gp.tensor(rng.standard_normal(list(shape))),
                )
            ]
            if len(self.x):
                update = gaussian_update(
                    model,
                    sample_values=paths[0](self.x),
                    target_values=(self.y - mean.evaluate(self.x)).T,
                    points=self.x,
                    noise_covariance=DiagLinearOperator(gp.noise_variance(self.x)),
                    scale_tril=self.factor.dense(),
                )
                paths.append(update)
        return Sum([BoTorchPath(paths, self), mean])


class BoTorchPath(Function):
    def __init__(self, paths: list[GeneralizedLinearPath], posterior: ExactPosterior) -> None:
        gp = posterior.gp
        self.input_dim, self.output_dim = gp.input_dim, gp.output_dim
        self._paths, self._like = {torch.float64: paths}, posterior.x
        if gp.noise_std >= 0.03 * gp.kernels[0].signal_std:
            self._paths[torch.float32] = [path.float() for path in copy.deepcopy(paths)]
            for update in self._paths[torch.float32][1:]:  # its points are not a registered buffer
                update.feature_map.points = update.feature_map.points.float()

    def evaluate(self, x: Tensor) -> Tensor:
        dtype = x.dtype if x.dtype in self._paths else torch.float64

        def compute(rows: Tensor) -> Tensor:
            # Calling a path would copy its features once per output.
            parts = [path.weight @ path.feature_map(rows).to_dense().T for path in self._paths[dtype]]
            return sum(parts[1:], parts[0]).T

        with torch.set_grad_enabled(x.requires_grad):
            return in_chunks(compute, x.to(self._like.device, dtype), width=512).to(x)


def botorch_model(gp: GP, inputs: Tensor, targets: Tensor) -> SingleTaskGP:
    """One output's GP as a BoTorch model, without the standardisation and hyperpriors that it adds by default."""
    likelihood = GaussianLikelihood(noise_constraint=Positive()).double()
    likelihood.noise = torch.tensor(gp.noise_std**2, dtype=torch.float64)
    with validate_input_scaling(False):
        model = SingleTaskGP(
            inputs,
            targets,
            likelihood=likelihood,
            covar_module=to_gpytorch(gp.kernels, gp.input_dim),
            mean_module=ZeroMean(),
            outcome_transform=None,
        )
    return model.requires_grad_(False).eval()
