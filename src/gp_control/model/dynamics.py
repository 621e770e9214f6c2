"""What the estimator and the MPC ask of a model. x is the state with its history, and then the action."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from gp_control.checks import Array

USUAL_STEP = 1e-5  # of a finite difference


class Ensemble(Protocol):
    """One function or several, side by side."""

    def advance(self, x: Array, out: Array) -> None:
        """Write each member's values at x [members, n, inputs] to the first columns of `out`."""


class Dynamics(ABC):
    """One function of x, such as the mean next state under the posterior or under a sample from it."""

    input_dim: int
    output_dim: int

    @abstractmethod
    def __call__(self, x: Array) -> Array:
        """[n, input_dim] -> [n, output_dim]."""

    def advance(self, x: Array, out: Array) -> None:
        out[0, :, : self.output_dim] = self(x[0])

    def at(self, x: Array) -> Array:
        return self(x[None])[0]

    @property
    def difference_steps(self) -> Array | float:
        """For each input, a finite-difference step that suits its scale."""
        return USUAL_STEP

    def towards(self, mean: "Dynamics", share: float) -> "Dynamics":
        """mean + share · (self − mean)."""

        def blend(x: Array) -> Array:
            centre = mean(x)
            return np.asarray(centre + share * (self(x) - centre))

        return FromRows(blend, input_dim=self.input_dim, output_dim=self.output_dim)

    def averaged_with(self, others: Sequence["Dynamics"]) -> "Dynamics":
        def average(x: Array) -> Array:
            return np.asarray(np.mean([each(x) for each in (self, *others)], 0))

        return FromRows(average, input_dim=self.input_dim, output_dim=self.output_dim) if others else self

    def beside(self, others: Sequence["Dynamics"]) -> Ensemble:
        """This function and those, to be evaluated together."""
        return OneByOne([self, *others])


class FromRows(Dynamics):
    def __init__(self, function: Callable[[Array], Array], *, input_dim: int, output_dim: int) -> None:
        self._function, self.input_dim, self.output_dim = function, input_dim, output_dim

    def __call__(self, x: Array) -> Array:
        return self._function(x)


class OneByOne:
    def __init__(self, members: Sequence[Dynamics]) -> None:
        self._members = members

    def advance(self, x: Array, out: Array) -> None:
        for member, rows, reached in zip(self._members, x, out, strict=True):
            reached[:, : member.output_dim] = member(rows)


class Posterior(Protocol):
    """A distribution over dynamics. It never changes."""

    @property
    def has_mean(self) -> bool: ...

    @property
    def has_std(self) -> bool: ...

    @property
    def sensor_share(self) -> Array | float:
        """For each modelled coordinate, the share of the residuals' variance that is put down to the sensor."""

    def mean(self) -> Dynamics: ...

    def std(self) -> Dynamics:
        """Of the dynamics alone, without the noise."""

    def sample(self, rng: np.random.Generator) -> Dynamics:
        """The same generator gives the same sample after more rows, moved by them."""
