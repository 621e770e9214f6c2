"""Covariance functions. They are GPyTorch's, written out here because planning calls them in tight loops."""

from gp_mdp_envs.functions.kernels import family, matern, rbf

STATIONARY: dict[str, family.Family] = {
    "rbf": rbf.RBF(),
    "matern12": matern.Matern(0.5),
    "matern32": matern.Matern(1.5),
    "matern52": matern.Matern(2.5),
}
