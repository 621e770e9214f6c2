"""The exact GP posterior, with one Cholesky factor for all outputs."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, Sum, all_pairs, product
from gp_mdp_envs.functions.prior import float32_suffices
from psrl_agent.models.draws.expansion import kernel_sums
from psrl_agent.models.gp.base import GP, Std
from psrl_agent.models.gp.cholesky import Cholesky
from psrl_agent.models.posterior import GPPosterior

MOST_POINTS = 20_000  # the factor then takes 1.6 GB
BLOCK_ROWS = 512  # conditioned on at a time, to bound the scratch space


class ExactPosterior(GPPosterior):
    """mean(x) = m(x) + k(x)ᵀ(K + σ²I)⁻¹(y − m(X)) and variance(x) = k(x, x) − k(x)ᵀ(K + σ²I)⁻¹k(x)."""

    def __init__(self, gp: GP) -> None:
        self.gp, self.factor = gp, Cholesky()
        self.x, self.y = gp.tensor(np.zeros((0, gp.input_dim))), gp.tensor(np.zeros((0, gp.output_dim)))
        self.block_ends: tuple[int, ...] = ()
        self.variance_table: VarianceTable | None = None

    @property
    def noise_std(self) -> float:
        return self.gp.noise_std

    @property
    def inputs(self) -> Array:
        return self.x.cpu().numpy().copy()

    @property
    def targets(self) -> Array:
        return self.y.cpu().numpy().copy()

    @property
    def information_gain(self) -> float:
        return float(self.gains().sum())

    def gains(self) -> Array:
        """What each transition added to the information gain."""
        return (self.factor.diagonal().to(self.x).log() - 0.5 * self.gp.noise_variance(self.x).log()).cpu().numpy()

    def conditioned(self, inputs: Array, targets: Array) -> GPPosterior:
        total = len(self.x) + len(inputs)
        if total > MOST_POINTS:
            raise ValueError(
                f"an exact posterior over {total:,} transitions needs {4 * total**2 / 2**30:.1f} GB of memory; "
                f"the limit is {MOST_POINTS:,}. Use posterior='auto', which load also takes"
            )
        new, gp = copy.copy(self), self.gp
        for first in range(0, len(inputs), BLOCK_ROWS):
            x = gp.tensor(inputs[first : first + BLOCK_ROWS])
            corner = gp.prior.covariance(x, x) + gp.noise_variance(x).diag()
            new.factor = new.factor.extended(gp.prior.covariance(new.x, x), corner)
            new.x = torch.cat([new.x, x])
            new.block_ends += (len(new.x),)
        new.y = torch.cat([self.y, gp.tensor(targets)])
        return new

    def draw(self, rng: np.random.Generator) -> Function:
        """Matheron's rule: g(x) + k(x)ᵀ(K + σ²I)⁻¹(y − g(X) − ε), for a prior draw g and fresh noise ε."""
        g = self.gp.prior_draw(rng)
        noise = self.gp.noise_variance(self.x).sqrt()[:, None] * self.gp.tensor(rng.standard_normal(self.y.shape))
        at_data = g.evaluate(self.x.float() if float32_suffices(self.gp.prior, self.gp.noise_std, self.x) else self.x)
        return self.gp.path(g, self.x, self.factor.solve(self.y - at_data - noise))

    def mean_function(self) -> Function:
        m = self.gp.prior_mean()
        return self.gp.path(m, self.x, self.factor.solve(self.y - m.evaluate(self.x)))

    def std_function(self) -> Function:
        return ExactStd(self)

    def variance(self, x: Tensor) -> Tensor:
        explained = self.factor.solve_lower(self.gp.prior.covariance(self.x, x))
        return self.gp.prior.variance(x) - torch.linalg.vecdot(explained, explained, dim=0)


class ExactStd(Std):
    def __init__(self, posterior: ExactPosterior) -> None:
        super().__init__(posterior.gp, posterior.variance, size=len(posterior.x))
        self._posterior = posterior

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        posterior, states = self._posterior, product(state_axes)
        table = posterior.variance_table
        if table is None or not (table.states.equal(states) and table.actions.equal(actions)):
            table = VarianceTable(posterior.gp, states, actions)
        posterior.variance_table = table = table.caught_up(posterior)
        return table.variance.clamp(min=0).sqrt().to(actions).repeat(self.output_dim, 1, 1)


class VarianceTable:
    """The variance on a grid. A posterior hands it to the next, which subtracts only what its new data explain."""

    def __init__(self, gp: GP, states: Tensor, actions: Tensor) -> None:
        self.states, self.actions, self.rows = states, actions, 0
        self.variance = gp.prior.variance(all_pairs(states, actions).double()).view(len(states), len(actions))

    def caught_up(self, posterior: ExactPosterior) -> "VarianceTable":
        new, gp = copy.copy(self), posterior.gp
        for end in posterior.block_ends:  # the same steps whenever it is done, so the same rounding
            while new.rows < end:
                stop = min(end, new.rows + 32)
                unit = posterior.x.new_zeros(len(posterior.x), stop - new.rows)
                unit[new.rows : stop].fill_diagonal_(1)
                weights = posterior.factor.solve_upper(unit)[:stop]  # rows of L⁻¹
                rows = Sum(kernel_sums(gp.kernels, posterior.x[:stop], weights, tolerance=0.01 * gp.noise_std**2))
                new.variance = new.variance - rows.tabulate(self.states, self.actions).square_().sum(0)
                new.rows = stop
        return new
