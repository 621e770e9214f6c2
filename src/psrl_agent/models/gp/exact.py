"""The exact GP posterior, with one Cholesky factor for all outputs."""

import copy
import functools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, Sum, all_pairs, in_chunks, product
from gp_mdp_envs.functions.prior import float32_suffices
from psrl_agent.models.draws.expansion import kernel_sums
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.cholesky import Cholesky
from psrl_agent.models.gp.std import Std
from psrl_agent.models.posterior import GPPosterior

MOST_POINTS = 20_000  # the factor then takes 1.6 GB
FLOAT32_RANGE = 2e4  # of signal over noise, in variance, times squared distances in lengthscales
BLOCK_ROWS = 512  # conditioned on at a time, to bound the scratch space


class ExactPosterior(GPPosterior):
    """mean(x) = m(x) + k(x)ᵀ(K + σ²I)⁻¹(y − m(X)) and variance(x) = k(x, x) − k(x)ᵀ(K + σ²I)⁻¹k(x)."""

    def __init__(self, gp: GP) -> None:
        self.gp, self.factor = gp, Cholesky()
        self.x, self.y = gp.tensor(np.zeros((0, gp.input_dim))), gp.tensor(np.zeros((0, gp.output_dim)))
        self.block_ends: tuple[int, ...] = ()
        self.variance_table: VarianceTable | None = None
        self._episode: tuple[int, dict[str, tuple[Function, Tensor, Mapping[str, object]]]] | None = None
        """The rows from before this episode, and the part of each draw that rests on them alone, by its generator."""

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
        new.y, new._episode = torch.cat([self.y, gp.tensor(targets)]), None
        return new

    def updated(self, inputs: Array, targets: Array) -> GPPosterior:
        if len(self.x) + len(inputs) > MOST_POINTS:
            return self.conditioned(inputs, targets)
        new = ExactPosterior.conditioned(self, inputs, targets)
        assert isinstance(new, ExactPosterior)
        new._episode = self._episode or (len(self.x), {})
        return new

    def draw(self, rng: np.random.Generator) -> Function:
        """Matheron's rule: g(x) + k(x)ᵀ(K + σ²I)⁻¹(y − g(X) − ε), for a prior draw g and fresh noise ε."""
        if self._episode is None:
            g = self.gp.prior_draw(rng)
            return self.gp.path(g, self.x, self.factor.solve(self._residuals(g, rng, np.s_[:])))
        (rows, kept), key = self._episode, str(rng.bit_generator.state)
        if key not in kept:
            g = self.gp.prior_draw(rng)
            kept[key] = g, self._residuals(g, rng, np.s_[:rows]), rng.bit_generator.state
        g, earlier, rng.bit_generator.state = kept[key]
        # The episode's own rows get another generator, so that whatever is drawn next stays the same too.
        residuals = torch.cat([earlier, self._residuals(g, rng.spawn(1)[0], np.s_[rows:])])
        return self.gp.path(g, self.x, self.factor.solve(residuals))

    def _residuals(self, g: Function, rng: np.random.Generator, rows: slice) -> Tensor:
        x, y, gp = self.x[rows], self.y[rows], self.gp
        noise = gp.noise_variance(x).sqrt()[:, None] * gp.tensor(rng.standard_normal(y.shape))
        return y - g.evaluate(x.float() if float32_suffices(gp.prior, gp.noise_std, x) else x) - noise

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

    def _variances(self, x: Tensor) -> Tensor:
        """A planner's large batches take one product in float32, where the noise keeps that accurate."""
        gp, data = self._gp, self._posterior.x
        is_large = len(x) > len(data) > 0 and x.dtype == torch.float32 and not x.requires_grad
        if not (is_large and self._whitening is not None):
            return super()._variances(x)
        centres, whitening = data.float(), self._whitening

        def compute(rows: Tensor) -> Tensor:
            return gp.prior.variance(rows) - (gp.prior.covariance(rows, centres) @ whitening).square_().sum(1)

        return in_chunks(compute, x.to(data.device), width=len(data) // 2)

    @functools.cached_property
    def _whitening(self) -> Tensor | None:
        """L⁻ᵀ."""
        gp, data = self._gp, self._posterior.x
        reach = max(float(kernel.scaled(data).abs().max()) for kernel in gp.kernels)
        if float(gp.prior.variance(data).max()) * (1 + reach) ** 2 > FLOAT32_RANGE * gp.noise_std**2:
            return None
        return self._posterior.factor.solve_upper(torch.eye(len(data)).to(data)).float().contiguous()

    def _table(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        posterior, states = self._posterior, product(state_axes)
        table = posterior.variance_table
        if table is None or not (table.states.equal(states) and table.actions.equal(actions)):
            table = VarianceTable(posterior.gp, states, actions)
        posterior.variance_table = table = table.caught_up(posterior)
        return table.variance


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
