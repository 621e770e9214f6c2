"""An approximate posterior whose cost per episode does not grow with the data."""

import copy

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.cholesky import Cholesky
from psrl_agent.models.gp.std import Std
from psrl_agent.models.posterior import GPPosterior

MOST_INDUCING = 1024
LEFT_OUT = 0.02  # the share of the posterior's variance at a data point that the inducing points may miss


class SparsePosterior(GPPosterior):
    """f(x) = m(x) + φ(x)ᵀw + a remainder, with φ(x) = L⁻¹k(Z, x) for inducing points Z and LLᵀ = k(Z, Z).

    Every transition updates the Gaussian over w, with the remainder's variance added to its noise (FITC). The
    remainder keeps its prior, so uncertainty survives away from Z. A transition joins Z if the remainder there is
    not small beside the posterior's variance. If Z is full, it is chosen again whenever the data have doubled.
    """

    def __init__(self, gp: GP, most_inducing: int = MOST_INDUCING) -> None:
        self.gp, self.factor, self._most = gp, Cholesky(), most_inducing
        self.z = gp.tensor(np.zeros((0, gp.input_dim)))
        self._precision = self._root = gp.tensor(np.zeros((0, 0)))  # of w, and its Cholesky factor
        self._shift = gp.tensor(np.zeros((0, gp.output_dim)))  # precision · mean of w
        self._extra_gain = 0.0
        self._batches: tuple[tuple[Array, Array], ...] = ((np.zeros((0, gp.input_dim)), np.zeros((0, gp.output_dim))),)
        self.size = self._size_when_chosen = 0

    @property
    def noise_std(self) -> float:
        return self.gp.noise_std

    @property
    def inputs(self) -> Array:
        return np.concatenate([inputs for inputs, _ in self._batches])

    @property
    def targets(self) -> Array:
        return np.concatenate([targets for _, targets in self._batches])

    @property
    def information_gain(self) -> float:
        return float(self._root.diagonal().log().sum()) + self._extra_gain

    @property
    def is_full(self) -> bool:
        return len(self.z) == self._most

    def conditioned(self, inputs: Array, targets: Array) -> GPPosterior:
        if self.is_full and self.size + len(inputs) >= 2 * self._size_when_chosen:
            everything = np.concatenate([self.inputs, inputs]), np.concatenate([self.targets, targets])
            return SparsePosterior.conditioned(type(self)(self.gp, self._most), *everything)
        new = copy.copy(self)
        new._batches += ((inputs, targets),)
        x, y = self.gp.tensor(inputs), self.gp.tensor(targets)
        if self.size == 0 and len(x) > self._most:
            # Half of Z covers the data's extent. The rest then falls where they are dense.
            order = torch.from_numpy(np.random.default_rng(0).permutation(len(x)))
            x, y, new._size_when_chosen = x[order], y[order], len(x)
            new._enlarge(x[: 2 * self._most], up_to=self._most // 2)
        while len(x):
            rows = min(512, max(32, new.size // 8))  # small enough that the variance falls little within a block
            new._absorb(x[:rows], y[:rows])
            x, y = x[rows:], y[rows:]
        return new

    def _jitter(self, x: Tensor) -> Tensor:
        """The inducing values are f(Z) plus noise of this variance, which keeps L well conditioned."""
        return (1e-11 * self.gp.prior.variance(x)).clamp_(min=1e-6 * self.gp.noise_std**2)

    def _features(self, x: Tensor) -> Tensor:
        return self.factor.solve_lower(self.gp.prior.covariance(self.z, x))

    def _weights_variance(self, features: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._root, features, upper=False).square().sum(0)

    def _enlarge(self, x: Tensor, *, up_to: int) -> Tensor:
        """Add points of x to Z by pivoted Cholesky, and return φ(x). Earlier data count as zero in new features."""
        prior, features = self.gp.prior, self._features(x)
        room = min(up_to - len(self.z), len(x))
        if room <= 0:
            return features
        remainder, jitter = prior.covariance(x, x) - features.T @ features, self._jitter(x)
        left = remainder.diagonal().clone()
        after_seeing_x = 1 / (1 / (self._weights_variance(features) + left.clamp(min=0)) + self.gp.noise_std**-2)
        allowed = torch.maximum(LEFT_OUT * after_seeing_x, 4 * jitter)
        rows, chosen = x.new_zeros(room, len(x)), list[int]()
        while len(chosen) < room and (excess := left / allowed).max() > 1:
            best, done = int(excess.argmax()), rows[: len(chosen)]
            row = (remainder[best] - done[:, best] @ done) / (left[best] + jitter[best]).sqrt()
            rows[len(chosen)], left = row, left - row.square()
            chosen.append(best)
        if not chosen:
            return features
        z, identity = x[chosen], torch.eye(len(chosen)).to(x)
        self.factor = self.factor.extended(prior.covariance(self.z, z), prior.covariance(z, z) + jitter[chosen].diag())
        self.z = torch.cat([self.z, z])
        self._precision, self._root = (torch.block_diag(part, identity) for part in (self._precision, self._root))
        self._shift = torch.nn.functional.pad(self._shift, (0, 0, 0, len(z)))
        return torch.cat([features, rows[: len(z)]])

    def _absorb(self, x: Tensor, y: Tensor) -> None:
        gp, features = self.gp, self._enlarge(x, up_to=self._most)
        noise = gp.noise_variance(x)
        inflated = noise + (gp.prior.variance(x) - features.square().sum(0)).clamp_(min=0)
        self._precision = torch.addmm(self._precision, features / inflated, features.T)
        self._shift = torch.addmm(self._shift, features / inflated, y - gp.prior_mean().evaluate(x))
        self._root = torch.linalg.cholesky(self._precision)
        self._extra_gain += 0.5 * float((inflated / noise).log().sum())
        self.size += len(x)

    def _weights(self, normals: Tensor | float) -> Tensor:
        """w's mean, plus its Cholesky factor times `normals`."""
        whitened = torch.linalg.solve_triangular(self._root, self._shift, upper=False) + normals
        return torch.linalg.solve_triangular(self._root.T, whitened, upper=True)

    def draw(self, rng: np.random.Generator) -> Function:
        """A prior draw g, with its own weights L⁻¹(g − m)(Z) swapped for a draw of w."""
        gp, g = self.gp, self.gp.prior_draw(rng)
        for_weights, for_jitter = gp.tensor(rng.standard_normal((2, *self._shift.shape)))
        at_z = g.evaluate(self.z) - gp.prior_mean().evaluate(self.z) + self._jitter(self.z).sqrt()[:, None] * for_jitter
        return gp.path(g, self.z, self.factor.solve_upper(self._weights(for_weights) - self.factor.solve_lower(at_z)))

    def mean_function(self) -> Function:
        return self.gp.path(self.gp.prior_mean(), self.z, self.factor.solve_upper(self._weights(0.0)))

    def std_function(self) -> Function:
        return Std(self.gp, self._variance, size=len(self.z))

    def _variance(self, x: Tensor) -> Tensor:
        features = self._features(x)
        return self.gp.prior.variance(x) - features.square().sum(0) + self._weights_variance(features)
