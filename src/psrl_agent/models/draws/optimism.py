"""Optimistic functions: the best that the posterior finds plausible."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function


class UpperBound(Function):
    """μ(x) + β·σ(x)."""

    def __init__(self, mean: Function, std: Function, *, beta: float) -> None:
        self.input_dim, self.output_dim = mean.input_dim, mean.output_dim
        self._mean, self._std, self._beta = mean, std, beta

    def evaluate(self, x: Tensor) -> Tensor:
        return self._mean.evaluate(x) + self._beta * self._std.evaluate(x)


class OptimisticDynamics(Function):
    """The next mean as a function of (s, a, η), where the planner chooses η in [−1, 1]^ds.

    ball  μ + β·‖σ‖₂·η, with η pulled into the unit ball
    box   μ_i + β·σ_i·η_i
    """

    def __init__(self, mean: Function, std: Function, *, beta: float, region: str) -> None:
        self.input_dim, self.output_dim = mean.input_dim + mean.output_dim, mean.output_dim
        self._mean, self._std, self._beta, self._region = mean, std, beta, region

    def evaluate(self, x: Tensor) -> Tensor:
        return self._steered(x, lambda function, inputs: function.evaluate(inputs).T[:, None])[:, 0].T

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._steered(actions, lambda function, real: function.tabulate(states, real))

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        return self._steered(actions, lambda function, real: function.tabulate_axes(state_axes, real))

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        real = self._mean.input_dim
        mean = self._mean.within(low[:real], high[:real], state_dim=state_dim)
        return OptimisticDynamics(mean, self._std, beta=self._beta, region=self._region)

    def _steered(self, rows: Tensor, table_of: Callable[[Function, Tensor], Tensor]) -> Tensor:
        """`rows` end in η, and `table_of` gives [ds, S, rows] for the rest of them."""
        real, eta = rows[:, : -self.output_dim], rows[:, -self.output_dim :]
        # On a lattice, runs of rows differ only in η: the posterior is asked once per run.
        starts_run = torch.ones(len(rows), dtype=torch.bool, device=rows.device)
        if not rows.requires_grad:  # each row has a gradient of its own
            starts_run[1:] = (real[1:] != real[:-1]).any(-1)
        run = starts_run.cumsum(0) - 1
        mean, width = table_of(self._mean, real[starts_run]), self._beta * table_of(self._std, real[starts_run])
        if self._region == "ball":
            width, eta = width.square().sum(0, keepdim=True).sqrt(), eta / eta.norm(dim=1, keepdim=True).clamp(min=1)
        return mean[..., run].addcmul_(width[..., run], eta.T[:, None])
