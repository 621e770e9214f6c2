"""Any other posterior in the learned model's place: a user's, or one of our GP solvers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Function, as_function
from gp_mdp_envs.functions.of_arrays import FromArrays
from gp_mdp_envs.functions.prior import Prior
from psrl_agent.models.draws.stacked import Stacked
from psrl_agent.models.gp.base import GP
from psrl_agent.models.learned import compiled
from psrl_agent.models.learned.coordinates import Coordinates
from psrl_agent.models.learned.model import Fit

FREQUENCIES = 128  # in each output's draw: fitted lengthscales are long, and no two outputs can share


@dataclass(frozen=True, eq=False)
class PerOutput:
    """A GP for each output, around a mean."""

    parts: tuple[Any, ...]
    baseline: Affine

    @classmethod
    def under(cls, fit: Fit, solver: Callable[[GP], Any], *, is_reward: bool) -> "PerOutput":
        (_, scale, offset, size), kernel = fit.units, fit.kernel
        lengthscales, sizes = tuple((kernel.lengthscales * scale).tolist()), (len(scale), 1)
        parts = [
            solver(
                GP(
                    Prior("rbf", lengthscales, signal, noise_std=noise),
                    noise,
                    *sizes,
                    frequencies=FREQUENCIES,
                    is_fitted=True,
                )
            )
            for signal, noise in zip((kernel.signals * size).tolist(), (kernel.noises * size).tolist(), strict=True)
        ]
        return cls(tuple(parts), Affine(np.eye(len(scale), len(size)) * (not is_reward), offset))

    def conditioned(self, inputs: Array, targets: Array) -> "PerOutput":
        columns = (targets - self.baseline(inputs)).T[..., None]
        return replace(
            self, parts=tuple(part.conditioned(inputs, y) for part, y in zip(self.parts, columns, strict=True))
        )

    @property
    def noise_std(self) -> Array:
        return np.array([part.noise_std for part in self.parts])

    @property
    def information_gain(self) -> float:
        return float(np.mean([part.information_gain for part in self.parts]))

    def draw(self, rng: np.random.Generator) -> Function:
        return Stacked([part.draw(rng) for part in self.parts], self.baseline)

    def mean_function(self) -> Function:
        return Stacked([part.mean_function() for part in self.parts], self.baseline)

    def std_function(self) -> Function:
        return Stacked([part.std_function() for part in self.parts], Affine(0 * self.baseline.matrix))


@dataclass(frozen=True, eq=False)
class Transformed:
    """`inner` sees the inputs of `coordinates`, and predicts their first few one step later."""

    inner: Any
    coordinates: Coordinates
    smoothing = 0.0

    def conditioned(self, x: Array, targets: Array) -> "Transformed":
        coordinates, free = self.coordinates, self.coordinates.is_free(targets)
        if not free.any():
            return self
        u, y = coordinates.inputs(x[free]), targets[free]
        if not coordinates.is_plain:
            y = coordinates.outputs(x[free], y) + u[:, : len(coordinates.modelled)]
        return replace(self, inner=conditioned(self.inner, u, y))

    @property
    def noise_std(self) -> Array | None:
        given = getattr(self.inner, "noise_std", None)
        return None if given is None else self._in_state(noise_stds(given, len(self.coordinates.modelled))[None])[0]

    @property
    def information_gain(self) -> float:
        return self.inner.information_gain

    def draw(self, rng: np.random.Generator) -> Function:
        return self._of_states(self.inner.draw(rng))

    def mean_function(self) -> Function:
        return self._of_states(self.inner.mean_function())

    def std_function(self) -> Function:
        inner = self._checked(self.inner.std_function())
        return (
            inner
            if self.coordinates.is_plain
            else self._of_arrays(lambda x: self._in_state(inner(self.coordinates.inputs(x))))
        )

    def _of_states(self, function: Any) -> Function:
        inner, coordinates = self._checked(function), self.coordinates
        if coordinates.is_plain:  # so a grid can take the function's shortcuts
            return Stacked([inner], Affine(np.zeros((inner.input_dim, inner.output_dim))), coordinates.box)

        def next_states(x: Array) -> Array:
            u, out = coordinates.inputs(x), np.empty((1, len(x), coordinates.output_dim))
            outputs = inner(u) - u[:, : inner.output_dim] + coordinates.expected(x)[:, coordinates.modelled]
            compiled.assemble(
                np.ascontiguousarray(x[None]), np.ascontiguousarray(outputs[None]), out, *coordinates.tables[1:]
            )
            return out[0]

        return self._of_arrays(next_states)

    def _checked(self, function: Any) -> Function:
        return as_function(function, input_dim=len(self.coordinates.recipes), output_dim=len(self.coordinates.modelled))

    def _of_arrays(self, function: Callable[[Array], Array]) -> Function:
        return FromArrays(function, input_dim=self.coordinates.input_dim, output_dim=self.coordinates.output_dim)

    def _in_state(self, stds: Array) -> Array:
        return np.asarray(stds @ np.eye(self.coordinates.output_dim)[self.coordinates.modelled])


def conditioned(posterior: Any, inputs: Array, targets: Array) -> Any:
    if (new := posterior.conditioned(inputs, targets.copy())) is None:
        raise TypeError("conditioned(inputs, targets) must return the new posterior, and returned None")
    return new


def noise_stds(given: Any, size: int) -> Array:
    try:
        values = np.asarray(given.detach().cpu() if torch.is_tensor(given) else given, dtype=float).squeeze()
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape not in ((), (size,)) or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"the model's noise_std must be one number from 0 up, or one per state; got {given!r}")
    return np.full(size, values)
