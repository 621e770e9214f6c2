"""Do environments have their kernel's covariance, and posteriors and their draws the textbook's moments?"""

import sys
from pathlib import Path

import gpytorch
import numpy as np
import pandas as pd
import torch

from gp_mdp_envs.envs.gpmdp import GPMDPEnv
from psrl_agent import GPPSRL
from psrl_agent.models.gp.botorch_paths import botorch_model

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import reference

SEEDS = 2000
DRAWS = 1000


def prior_errors(kernel: str, lengthscale: float | tuple) -> dict:
    """Errors of the empirical second moments, in standard errors. Of 36 honest ones, the largest is about 2.4."""
    x = np.random.default_rng(0).uniform(-0.8, 0.8, (6, 4))
    envs = (GPMDPEnv(mdp_seed=seed, kernel=kernel, lengthscale=lengthscale) for seed in range(SEEDS))
    values = np.array([env.dynamics(x[:, :2], x[:, 2:]) for env in envs])
    expected = reference.covariance(kernel, x, x, np.array(lengthscale))
    variances = np.outer(expected.diagonal(), expected.diagonal())
    moments = np.einsum("nik,njl->klij", values, values) / SEEDS
    within = (moments[[0, 1], [0, 1]] - expected) / np.sqrt((variances + expected**2) / SEEDS)
    between = moments[0, 1] / np.sqrt(variances / SEEDS)
    return {"covariance": np.abs(within).max(), "between outputs": np.abs(between).max()}


def posterior_errors(kernel: str, noise_std: float) -> dict:
    env, rng = GPMDPEnv(kernel=kernel, noise_std=noise_std, action_dim=1), np.random.default_rng(1)
    posterior = GPPSRL().setup(env).observe(*reference.transitions(env, 400, spread=0.2)).posterior
    x = 0.15 * rng.standard_normal((40, 3))
    mean, covariance, _ = reference.posterior(kernel, posterior.inputs, posterior.targets, x, noise_std)
    std = np.sqrt(covariance.diagonal())[:, None]
    with gpytorch.settings.fast_computations(False, False, False):
        theirs = botorch_model(posterior.gp, posterior.x, posterior.y[:, :1]).posterior(torch.from_numpy(x))
    ours = np.stack([posterior.mean(x)[:, :1], posterior.std(x)[:, :1]])
    z = (np.array([posterior.draw(rng)(x) for _ in range(DRAWS)]) - mean) / std
    return {
        "from dense": np.abs(ours - [mean[:, :1], std]).max(),
        "from BoTorch": np.abs(ours - [theirs.mean.numpy(), theirs.variance.sqrt().numpy()]).max(),
        "draws' mean, in stds": np.abs(z.mean(0)).max(),
        "draws' variance, ratio": (z**2).mean(),
    }


def main() -> None:
    torch.set_num_threads(1)
    priors = {(k, str(s)): prior_errors(k, s) for k in reference.FAMILIES for s in (1.0, (0.5, 2.0, 1.0, 3.0))}
    posteriors = {(k, noise): posterior_errors(k, noise) for k in reference.FAMILIES for noise in (0.1, 0.01)}
    for table in (priors, posteriors):
        print(pd.DataFrame(table).T.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
