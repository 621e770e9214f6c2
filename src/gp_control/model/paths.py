"""The fitted model's mean and sample paths. Several are evaluated in one pass, since a plan is scored on all."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gp_control.checks import Array
from gp_control.model import compiled
from gp_control.model.dynamics import Dynamics, Ensemble
from gp_control.model.regressors import Regressors


@dataclass(frozen=True, eq=False)
class Paths(Dynamics):
    """With u the standardised inputs and v = (u, 1), each member's outputs are

    weights · nonlinear(points, u) + linear · v + amplitudes · [cos(frequencies · v) ∘ (gains · v)],

    or another mode's weights · v past its boundary. They are computed in float64, so no offset or unit reaches float32.
    """

    regressors: Regressors
    shared: tuple[Array, ...]
    """The inputs' centres, 1 / scales and 1 / (√2 lengthscales); the points times the last, and times the gains²;
    the modes' boundaries; and their weights [modes, outputs, inputs + 1]."""
    weights: Array
    """[members, outputs, points]"""
    linear: Array
    """[members, outputs, inputs + 1]"""
    fourier: Array
    """[members, 2 · (inputs + 1) + outputs, features], as `Regression.draw` gives it."""

    def __post_init__(self) -> None:
        vars(self).update(input_dim=self.regressors.input_dim, output_dim=self.regressors.output_dim)

    def __call__(self, x: Array) -> Array:
        if x.shape[1:] != (self.input_dim,):  # the compiled loop checks no bounds
            raise ValueError(f"x must have shape (n, {self.input_dim}), with the model's history; got {x.shape}")
        out = np.empty((1, len(x), self.output_dim))
        self.advance(np.array(x[None], dtype=float, order="C"), out)
        return out[0]

    def advance(self, x: Array, out: Array) -> None:
        compiled.advance(x, self.regressors.expected(x), out, *self.tables)

    @property
    def tables(self) -> tuple[Array, ...]:
        """As the compiled loops take it."""
        return *self.regressors.tables, *self.shared, self.weights, self.linear, self.fourier

    @functools.cached_property
    def difference_steps(self) -> Array:
        scales = np.ones(self.input_dim)
        scales[self.regressors.table[::-1, 1]] = 1 / self.shared[0][1, ::-1]
        return 1e-4 * scales

    def towards(self, mean: Dynamics, share: float) -> Dynamics:
        if not isinstance(mean, Paths):
            return super().towards(mean, share)
        fourier = self.fourier.copy()
        fourier[:, -self.linear.shape[1] :] *= share
        weights = mean.weights + share * (self.weights - mean.weights)
        linear = mean.linear + share * (self.linear - mean.linear)
        return replace(self, weights=weights, linear=linear, fourier=fourier)

    def averaged_with(self, others: Sequence[Dynamics]) -> Dynamics:
        members = self.beside(others)
        if not (others and isinstance(members, Paths)):
            return super().averaged_with(others)
        fourier = np.concatenate(members.fourier[::-1], 1)[None]  # `advance` looks at the first, and a mean has none
        fourier[:, -self.linear.shape[1] :] /= len(members.fourier)
        weights, linear = (each.mean(0, keepdims=True) for each in (members.weights, members.linear))
        return replace(self, weights=weights, linear=linear, fourier=fourier)

    def beside(self, others: Sequence[Dynamics]) -> Ensemble:
        members = [each for each in (self, *others) if isinstance(each, Paths) and each.shared is self.shared]
        if len(members) <= len(others):
            return super().beside(others)
        return replace(
            self,
            weights=np.concatenate([each.weights for each in members]),
            linear=np.concatenate([each.linear for each in members]),
            fourier=np.concatenate([each.fourier for each in members]),
        )
