"""The model of PETS (Chua, Calandra, McAllister and Levine, 2018): networks that each predict a mean and a variance."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from gp_control.data.rows import spread
from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, in_chunks
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.seeding import Stream, derived_seed
from psrl_agent.models.draws.chebyshev import Chebyshev
from psrl_agent.models.draws.paths import MOST_NODES
from psrl_agent.models.posterior import Posterior

LOG_VARIANCES = -12.0, 1.0  # of a standardised target
LONGEST_WAIT = 100  # steps that count as an episode of random play, since real ones may end long before the horizon
STATE_TERMS, ACTION_TERMS, TOLERANCE = 28, 10, 0.01  # the last in standard deviations of what is predicted
MOST = {"members": 32, "width": 1024, "layers": 8, "batch_size": 4096}


@dataclass(frozen=True, kw_only=True)
class EnsembleModel:
    """Each episode brings `updates` steps of AdamW, from the weights so far.

    on_change: predict the change of state, as suits small steps, instead of the next state.
    bootstrap: each member weights the transitions by Poisson counts of its own.
    random_episodes: so many episodes of data come before the first plan.
    """

    seed: int
    members: int = 5
    width: int = 64
    layers: int = 3
    updates: int = 600
    batch_size: int = 64
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    on_change: bool = True
    bootstrap: bool = True
    random_episodes: int = 1

    def __post_init__(self) -> None:
        for name in (*MOST, "updates", "random_episodes"):
            checks.integer(name, getattr(self, name), most=MOST.get(name, 10**6))
        for name in ("on_change", "bootstrap"):
            checks.flag(name, getattr(self, name))
        checks.positive("learning_rate", self.learning_rate)
        checks.positive("weight_decay", self.weight_decay, or_zero=True)

    def __call__(self, task: Task) -> "Ensemble":
        if task.is_bandit:
            raise ValueError("an ensemble is a model of dynamics, and a bandit has none")
        rng, weights = self.generator(0), []
        for m, n in itertools.pairwise([task.input_dim, *[self.width] * self.layers, 2 * task.state_dim]):
            weights += [
                torch.randn(self.members, rows, n, generator=rng, dtype=torch.float32) / math.sqrt(m) for rows in (m, 1)
            ]
        return Ensemble(self, task, tuple(weights), np.zeros((0, task.input_dim)), np.zeros((0, task.state_dim)))

    def generator(self, rows: int) -> torch.Generator:
        return torch.Generator().manual_seed(derived_seed(self.seed, Stream.FIT, rows) % 2**63)


@dataclass(frozen=True, eq=False)
class Ensemble(Posterior):
    """A draw is one member, and the mean is their average."""

    model: EnsembleModel
    task: Task
    weights: tuple[Tensor, ...]
    inputs: Array
    targets: Array

    @property
    def has_prior(self) -> bool:
        return len(self.inputs) >= max(2, self.model.random_episodes * min(self.task.horizon - 1, LONGEST_WAIT))

    @property
    def noise_std(self) -> Array:
        """The predicted spread, averaged over the data, since our planners take one level of noise."""
        centre, scale, _, size = self.units()
        outputs = _forward(self.weights, torch.tensor((self.inputs[-2000:] - centre) / scale).float())
        return size * (_log_variances(outputs).exp().mean((0, 1)).sqrt().numpy())

    def units(self) -> tuple[Array, Array, Array, Array]:
        """The centres and scales of inputs and of what is predicted."""
        x, y = (each if len(each) else np.zeros((1, each.shape[1])) for each in (self.inputs, self._predicted))
        return x.mean(0), spread(x, 1.0), y.mean(0), spread(y, 1.0)

    def conditioned(self, inputs: Array, targets: Array) -> "Ensemble":
        x, y = np.concatenate([self.inputs, inputs]), np.concatenate([self.targets, targets])
        new = dataclasses.replace(self, inputs=x, targets=y)
        return dataclasses.replace(new, weights=new._trained())

    def draw(self, rng: np.random.Generator) -> Function:
        member = int(rng.integers(self.model.members))
        return Average(self, [each[member : member + 1] for each in self.weights])

    def mean_function(self) -> Function:
        return Average(self, self.weights)

    @property
    def _predicted(self) -> Array:
        return self.targets - self.model.on_change * self.inputs[:, : self.task.state_dim]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _trained(self) -> tuple[Tensor, ...]:
        model, (centre, scale, offset, size), rows = self.model, self.units(), len(self.inputs)
        x, y = (
            torch.tensor(each).float() for each in ((self.inputs - centre) / scale, (self._predicted - offset) / size)
        )
        # Row by row, so that a transition keeps its counts as more arrive.
        counts = np.random.default_rng(derived_seed(model.seed, Stream.FIT)).poisson(1, (rows, model.members)).T
        chances = torch.tensor(counts * model.bootstrap + 1e-6)
        weights, rng = [each.clone().requires_grad_() for each in self.weights], model.generator(rows)
        optimiser = torch.optim.AdamW(weights, model.learning_rate, weight_decay=model.weight_decay, fused=True)
        for step in range(model.updates):
            optimiser.param_groups[0]["lr"] = model.learning_rate * min(1, 2 - 2 * step / model.updates)
            batch = torch.multinomial(chances, model.batch_size, replacement=True, generator=rng)
            outputs = _forward(weights, x[batch])
            log_variances = _log_variances(outputs)
            loss = (outputs[..., : y.shape[1]] - y[batch]).square() * (-log_variances).exp() + log_variances
            optimiser.zero_grad()
            loss.mean().backward()
            optimiser.step()
        return tuple(each.detach() for each in weights)


class Average(Function):
    """Of some members' mean next states."""

    def __init__(self, ensemble: Ensemble, weights: Sequence[Tensor]) -> None:
        self.input_dim, self.output_dim = ensemble.task.input_dim, ensemble.task.state_dim
        self._weights, self._on_change = weights, ensemble.model.on_change
        self._units = [torch.tensor(each) for each in ensemble.units()]

    def evaluate(self, x: Tensor) -> Tensor:
        weights, (centre, scale, offset, size) = (
            [each.to(x) for each in part] for part in (self._weights, self._units)
        )

        def means(rows: Tensor) -> Tensor:
            return _forward(weights, rows)[..., : self.output_dim].mean(0)

        values = offset + size * in_chunks(means, (x - centre) / scale, width=weights[1].numel())
        return values + x[:, : self.output_dim] if self._on_change else values

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        """A polynomial, where one fits, since a grid has ten times as many points as that has terms."""
        counts = [STATE_TERMS] * state_dim + [ACTION_TERMS] * (self.input_dim - state_dim)
        if math.prod(counts) > MOST_NODES:
            return self
        polynomial = Chebyshev(self, low, high, counts, state_dim=state_dim)
        return polynomial if polynomial.last_coefficients() < TOLERANCE * self._units[3].min() else self


def _forward(weights: Sequence[Tensor], x: Tensor) -> Tensor:
    """[n, inputs] or [members, n, inputs] -> [members, n, 2 · states]."""
    x = x.expand(len(weights[0]), -1, -1)
    for layer, (matrix, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        x = torch.baddbmm(bias, silu(x) if layer else x, matrix)
    return x


def _log_variances(outputs: Tensor) -> Tensor:
    least, most = LOG_VARIANCES
    return least + softplus(most - softplus(most - outputs.chunk(2, -1)[1]) - least)
