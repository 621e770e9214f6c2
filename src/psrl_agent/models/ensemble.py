"""The model of PETS (Chua, Calandra, McAllister and Levine, 2018): networks that each predict a mean and a variance."""

import dataclasses
import functools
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
ONLINE_RATE = 0.3  # of the learning rate, since a few steps with new moments are nearly steps by the gradient's sign
ONLINE_SHARE = 0.125
MOST = {"members": 32, "width": 1024, "layers": 8, "batch_size": 4096}


@dataclass(frozen=True, kw_only=True)
class EnsembleModel:
    """Each episode brings `updates` steps of AdamW, from the weights so far.

    online_updates: the steps that an update within an episode takes.
    on_change: predict the change of state, as suits small steps, instead of the next state.
    bootstrap: each member weights the transitions by Poisson counts of its own.
    random_episodes: so many episodes of data come before the first plan.
    """

    seed: int
    members: int = 5
    width: int = 64
    layers: int = 3
    updates: int = 600
    online_updates: int = 8
    batch_size: int = 64
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    on_change: bool = True
    bootstrap: bool = True
    random_episodes: int = 1

    def __post_init__(self) -> None:
        for name in (*MOST, "updates", "online_updates", "random_episodes"):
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
    online_rows: int = 0
    """The last ones, which came within this episode. The units stay those of the others."""

    @property
    def has_prior(self) -> bool:
        return len(self.inputs) >= max(2, self.model.random_episodes * min(self.task.horizon - 1, LONGEST_WAIT))

    @property
    def noise_std(self) -> Array:
        """The predicted spread, averaged over the data, since our planners take one level of noise."""
        centre, scale, _, size = self.units
        outputs = _forward(self.weights, torch.tensor((self.inputs[-2000:] - centre) / scale).float())
        return size * (_log_variances(outputs).exp().mean((0, 1)).sqrt().numpy())

    @functools.cached_property
    def units(self) -> tuple[Array, Array, Array, Array]:
        """The centres and scales of inputs and of what is predicted."""
        rows = len(self.inputs) - self.online_rows
        x, y = (each[:rows] if rows else np.zeros((1, each.shape[1])) for each in (self.inputs, self._predicted))
        return x.mean(0), spread(x, 1.0), y.mean(0), spread(y, 1.0)

    def conditioned(self, inputs: Array, targets: Array) -> "Ensemble":
        new = self._with_rows(inputs, targets, online_rows=0)
        return new._trained(self.model.updates, self.model.learning_rate)

    def updated(self, inputs: Array, targets: Array) -> "Ensemble":
        new = self._with_rows(inputs, targets, online_rows=self.online_rows + len(inputs))
        return new._trained(self.model.online_updates, ONLINE_RATE * self.model.learning_rate, newest=len(inputs))

    def disagreement(self, x: Tensor) -> Tensor:
        """The members' standard deviation, over that of what they predict: [n, inputs] -> [n], with gradients."""
        centre, scale = (x.new_tensor(each) for each in self.units[:2])
        means = _forward([each.to(x) for each in self.weights], (x - centre) / scale)[..., : self.task.state_dim]
        return ((means - means.mean(0)).square().mean((0, 2)) + 1e-12).sqrt()

    def draw(self, rng: np.random.Generator) -> Function:
        member = int(rng.integers(self.model.members))
        return Average(self, [each[member : member + 1] for each in self.weights])

    def mean_function(self) -> Function:
        return Average(self, self.weights)

    @property
    def _predicted(self) -> Array:
        return self.targets - self.model.on_change * self.inputs[:, : self.task.state_dim]

    def _with_rows(self, inputs: Array, targets: Array, *, online_rows: int) -> "Ensemble":
        x, y = np.concatenate([self.inputs, inputs]), np.concatenate([self.targets, targets])
        return dataclasses.replace(self, inputs=x, targets=y, online_rows=online_rows)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _trained(self, steps: int, rate: float, *, newest: int = 0) -> "Ensemble":
        """The `newest` rows, and then all of this episode's, each gain `ONLINE_SHARE` of the rows' total weight."""
        model, (centre, scale, offset, size), rows = self.model, self.units, len(self.inputs)
        x, y = (
            torch.tensor(each).float() for each in ((self.inputs - centre) / scale, (self._predicted - offset) / size)
        )
        # Row by row, so that a transition keeps its counts as more arrive.
        counts = np.random.default_rng(derived_seed(model.seed, Stream.FIT)).poisson(1, (rows, model.members)).T
        chances = torch.tensor(counts * model.bootstrap + 1e-6)
        for count in (newest, self.online_rows) if newest else ():
            chances[:, -count:] += ONLINE_SHARE * chances.sum(1, keepdim=True) / count
        weights, rng = [each.clone().requires_grad_() for each in self.weights], model.generator(rows)
        optimiser = torch.optim.AdamW(weights, rate, weight_decay=model.weight_decay, fused=True)
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = rate * min(1, 2 - 2 * step / steps)
            batch = torch.multinomial(chances, model.batch_size, replacement=True, generator=rng)
            outputs = _forward(weights, x[batch])
            log_variances = _log_variances(outputs)
            loss = (outputs[..., : y.shape[1]] - y[batch]).square() * (-log_variances).exp() + log_variances
            optimiser.zero_grad()
            loss.mean().backward()
            optimiser.step()
        return dataclasses.replace(self, weights=tuple(each.detach() for each in weights))


class Average(Function):
    """Of some members' mean next states."""

    def __init__(self, ensemble: Ensemble, weights: Sequence[Tensor]) -> None:
        self.input_dim, self.output_dim = ensemble.task.input_dim, ensemble.task.state_dim
        self._weights, self._on_change = weights, ensemble.model.on_change
        self._units = [torch.tensor(each) for each in ensemble.units]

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
