"""Posteriors that show another one a plant in its own `Coordinates`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import Function, as_function
from psrl_agent.models.draws.mixtures import shrunk, side_by_side
from psrl_agent.models.learned import bounds
from psrl_agent.models.plant.coordinates import Coordinates
from psrl_agent.models.plant.regression import Regression
from psrl_agent.models.posterior import Posterior


@dataclass(frozen=True, eq=False)
class Wrapped(Function):
    """after(x, inner(before(x)))."""

    inner: Function
    before: Callable[[Tensor], Tensor]
    after: Callable[[Tensor, Tensor], Tensor]
    sizes: tuple[int, int]

    def __post_init__(self) -> None:
        vars(self).update(input_dim=self.sizes[0], output_dim=self.sizes[1])

    def evaluate(self, x: Tensor) -> Tensor:
        return self.after(x, self.inner.evaluate(self.before(x)))

    def towards(self, mean: "Wrapped", share: float) -> "Wrapped":
        return replace(self, inner=shrunk(self.inner, mean.inner, share))

    @staticmethod
    def side_by_side(members: Sequence["Wrapped"]) -> "Wrapped":
        return replace(members[0], inner=side_by_side([each.inner for each in members]))


@dataclass(frozen=True, eq=False)
class PlantPosterior(Posterior):
    """x is the state, with any history, and then the action."""

    inner: Any
    coordinates: Coordinates
    box: Box
    """The observation space's."""
    inputs: Array
    targets: Array
    is_wrapper = True

    @classmethod
    def empty(cls, inner: Any, coordinates: Coordinates, box: Box) -> "PlantPosterior":
        lags = coordinates.lags
        x, y, none = (np.zeros((0, n)) for n in (lags.state_dim + lags.action_dim, lags.state_dim, len(box[0])))
        return cls(inner, coordinates.with_seams(none, none, box), box, x, y)

    @property
    def adds_to_state(self) -> bool:
        """Ours learns the outputs themselves. Other models expect to learn a next state, so they are given one."""
        return not isinstance(self.inner, Regression)

    @property
    def has_prior(self) -> bool:
        return bool(getattr(self.inner, "has_prior", True))

    @property
    def noise_std(self) -> Array | None:
        if (given := getattr(self.inner, "noise_std", None)) is None:
            return None
        return self._in_state(torch.as_tensor(given).detach().double().expand(1, len(self.coordinates.modelled)))[
            0
        ].numpy()

    def conditioned(self, inputs: Array, targets: Array) -> "PlantPosterior":
        return self._after(self.inner.conditioned, inputs, targets)

    def updated(self, inputs: Array, targets: Array) -> "PlantPosterior":
        """`conditioned`, by the quick way if the model has one."""
        return self._after(getattr(self.inner, "updated", self.inner.conditioned), inputs, targets)

    def draw(self, rng: np.random.Generator) -> Function:
        return self._wrapped(self.inner.draw(rng), self._next_states)

    def mean_function(self) -> Function:
        return self._wrapped(self.inner.mean_function(), self._next_states)

    def std_function(self) -> Function:
        return self._wrapped(self.inner.std_function(), lambda x, spread: self._in_state(spread))

    def _after(self, condition: Callable[[Array, Array], Any], inputs: Array, targets: Array) -> "PlantPosterior":
        coordinates, size = self.coordinates, self.coordinates.lags.observation_dim
        x, y = np.concatenate([self.inputs, inputs]), np.concatenate([self.targets, targets])
        seen = x[:, :size], y[:, :size]
        # A step that a bound cut short is a kink, which no smooth model can fit.
        cut = bounds.on_edge(targets[:, :size], bounds.kinks(self.box, seen[1]))
        free = ~np.delete(cut, [*coordinates.angles, *coordinates.setpoints], axis=1).any(1)
        inner, rows, reached = self.inner, torch.tensor(inputs[free]), torch.tensor(targets[free, :size])
        if free.any():
            shown = coordinates.inputs(rows)
            asked = coordinates.outputs(rows, reached, may_wrap=coordinates.within_a_turn(np.concatenate(seen)))
            inner = condition(shown.numpy(), (asked + self.adds_to_state * shown[:, : asked.shape[1]]).numpy())
        if inner is None:
            raise TypeError("conditioned(inputs, targets) must return the new posterior, and returned None")
        return PlantPosterior(inner, coordinates.with_seams(*seen, self.box), self.box, x, y)

    def _wrapped(self, function: Any, after: Callable[[Tensor, Tensor], Tensor]) -> Wrapped:
        coordinates = self.coordinates
        inner = as_function(function, input_dim=len(coordinates.least_scales), output_dim=len(coordinates.modelled))
        return Wrapped(inner, coordinates.inputs, after, (self.inputs.shape[1], self.targets.shape[1]))

    def _next_states(self, x: Tensor, outputs: Tensor) -> Tensor:
        if self.adds_to_state:
            outputs = outputs - self.coordinates.inputs(x)[:, : outputs.shape[1]]
        return self.coordinates.next_states(x, outputs)

    def _in_state(self, outputs: Tensor) -> Tensor:
        """Zero for the coordinates that are not modelled."""
        zeros = outputs.new_zeros(len(outputs), self.targets.shape[1])
        return zeros.index_copy(1, torch.tensor(self.coordinates.modelled, device=outputs.device), outputs)


@dataclass(frozen=True, eq=False)
class RewardPosterior(Posterior):
    """A reward that is learned. It sees set-points too."""

    inner: Regression
    coordinates: Coordinates

    @classmethod
    def empty(cls, coordinates: Coordinates) -> "RewardPosterior":
        coordinates = replace(coordinates, setpoints=())
        return cls(Regression.empty(coordinates.least_scales, 1, is_reward=True), coordinates)

    @property
    def has_prior(self) -> bool:
        return len(self.inner.basis.x) > 0

    @property
    def is_sparse(self) -> bool:
        return self.inner.basis.is_sparse

    def centred(self) -> "RewardPosterior":
        """Of the rewards less their mean."""
        basis = self.inner.basis
        return replace(self, inner=replace(self.inner, basis=replace(basis, y=basis.y - basis.y.mean())))

    def conditioned(self, inputs: Array, targets: Array) -> "RewardPosterior":
        return replace(self, inner=self.inner.conditioned(self._shown(inputs), targets))

    def updated(self, inputs: Array, targets: Array) -> "RewardPosterior":
        return replace(self, inner=self.inner.updated(self._shown(inputs), targets))

    def draw(self, rng: np.random.Generator) -> Function:
        return self._wrap(self.inner.draw(rng))

    def mean_function(self) -> Function:
        return self._wrap(self.inner.mean_function())

    def _shown(self, inputs: Array) -> Array:
        return self.coordinates.inputs(torch.tensor(inputs)).numpy()

    def _wrap(self, function: Function) -> Function:
        sizes = self.coordinates.lags.state_dim + self.coordinates.lags.action_dim, 1
        return Wrapped(function, self.coordinates.inputs, _unchanged, sizes)


def _unchanged(x: Tensor, outputs: Tensor) -> Tensor:
    return outputs
