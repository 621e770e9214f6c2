"""A posterior that finds its own prior, and keeps within bounds."""

import dataclasses
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.functions.base import Affine, Function
from gp_mdp_envs.seeding import Stream, generator
from psrl_agent.models.draws.stacked import Stacked
from psrl_agent.models.gp.base import GP
from psrl_agent.models.learned import bounds
from psrl_agent.models.learned.hyperparameters import Fit, Hyperparameters
from psrl_agent.models.posterior import GPPosterior

FREQUENCIES = 128  # in each output's draw: fitted lengthscales are long, and no two outputs can share
REFIT_GROWTH = 1.4  # so the number of fits grows with the logarithm of the data


@dataclass(frozen=True)
class FittedPosterior(GPPosterior):
    """target = x · matrix + a draw from `parts`, held within `box`. There is a part per output, or one `given`.

    A transition that ends on the box's edge was cut short there. It is a kink that no smooth GP can fit and that
    the box already explains, so the parts do not see it.
    """

    posterior_under: Callable[[GP], GPPosterior]
    matrix: Array
    stated_bounds: Box
    given: GP | None
    fewest_rows: int
    """For the first fit."""
    x: Array
    y: Array
    box: Box
    fit: Fit | None = None
    parts: tuple[GPPosterior, ...] = ()

    @classmethod
    def empty(
        cls, under: Callable[[GP], GPPosterior], matrix: Array, box: Box | None, *, given: GP | None, fewest_rows: int
    ) -> "FittedPosterior":
        x, y = (np.zeros((0, size)) for size in matrix.shape)
        box = bounds.or_infinite(box, matrix.shape[1])
        return cls(under, matrix, box, given, fewest_rows, x, y, box)._started_again(None, x, y)

    def resuming(self, fit: Fit) -> "FittedPosterior":
        """This empty posterior, set to take up `fit` once it has been given the rows that it was made from."""
        return dataclasses.replace(self, fit=fit) if len(fit.outputs) == len(self._hyperparameters) else self

    def centred(self) -> "FittedPosterior":
        """Of the targets less their fitted offsets."""
        if self.fit is None:
            return self
        outputs = tuple(dataclasses.replace(each, offset=0.0) for each in self.fit.outputs)
        offsets = np.array([each.offset for each in self.fit.outputs])
        return dataclasses.replace(self, fit=Fit(self.fit.rows, outputs), y=self.y - offsets)

    @property
    def inputs(self) -> Array:
        return self.x.copy()

    @property
    def targets(self) -> Array:
        return self.y.copy()

    @property
    def information_gain(self) -> float:
        return float(np.mean([part.information_gain for part in self.parts]))

    @property
    def has_prior(self) -> bool:
        return self.given is not None or self.fit is not None

    @property
    def noise_std(self) -> Array | float:
        return self.given.noise_std if self.given else np.array([each.noise_std for each in self._hyperparameters])

    def conditioned(self, inputs: Array, targets: Array) -> "FittedPosterior":
        x, y = np.concatenate([self.x, inputs]), np.concatenate([self.y, targets])
        fitted_rows = self.fit.rows if self.fit else 0
        if len(x) < fitted_rows:
            return dataclasses.replace(self, x=x, y=y)
        if len(self.x) < fitted_rows:
            return self._started_again(self.fit, x, y)
        if len(x) >= max(REFIT_GROWTH * fitted_rows, self.fewest_rows):
            return self._started_again(Fit(len(x), () if self.given else self._refitted(x, y)), x, y)
        return dataclasses.replace(self, x=x, y=y, parts=self._parts_after(inputs, targets))

    def draw(self, rng: np.random.Generator) -> Function:
        return Stacked([part.draw(rng) for part in self.parts], self._baseline, self.box)

    def mean_function(self) -> Function:
        return Stacked([part.mean_function() for part in self.parts], self._baseline, self.box)

    def std_function(self) -> Function:
        unbounded = bounds.or_infinite(None, self.matrix.shape[1])
        return Stacked([part.std_function() for part in self.parts], Affine(0 * self.matrix), unbounded)

    @property
    def _hyperparameters(self) -> tuple[Hyperparameters, ...]:
        if self.given or self.fit:
            return self.fit.outputs if self.fit else ()
        return (Hyperparameters((1.0,) * len(self.matrix), 1.0, 0.1, 0.0),) * self.matrix.shape[1]

    @property
    def _baseline(self) -> Affine:
        return Affine(self.matrix, np.array([each.offset for each in self._hyperparameters] or 0.0))

    def _started_again(self, fit: Fit | None, x: Array, y: Array) -> "FittedPosterior":
        new = dataclasses.replace(self, fit=fit, x=x, y=y, box=bounds.kinks(self.stated_bounds, y))
        gps = [
            GP(each.prior, each.noise_std, len(self.matrix), 1, frequencies=FREQUENCIES, is_fitted=True)
            for each in new._hyperparameters
        ]
        new = dataclasses.replace(new, parts=tuple(map(self.posterior_under, [self.given] if self.given else gps)))
        return dataclasses.replace(new, parts=new._parts_after(x, y)) if len(x) else new

    def _parts_after(self, inputs: Array, targets: Array) -> tuple[GPPosterior, ...]:
        free = ~bounds.on_edge(targets, self.box).any(1)
        columns = np.split((targets - self._baseline(inputs))[free], len(self.parts), axis=1)
        return tuple(part.conditioned(inputs[free], column) for part, column in zip(self.parts, columns, strict=True))

    def _refitted(self, x: Array, y: Array) -> tuple[Hyperparameters, ...]:
        from psrl_agent.models.learned import fitting  # BoTorch is slow to import

        rng, found = generator(0, Stream.FIT, len(x)), []
        free = ~bounds.on_edge(y, bounds.kinks(self.stated_bounds, y)).any(1)
        x, y = (x[free], y[free]) if free.any() else (x, y)
        for i, column in enumerate((y - x @ self.matrix).T):
            try:
                found.append(fitting.fit(x, column, rng))
            except fitting.FitFailed as error:
                name = f"state coordinate {i}" if self.matrix.any() else "the reward"
                warnings.warn(f"the fit for {name} failed, so its last values are kept: {error}", stacklevel=2)
                found.append(self.fit.outputs[i] if self.fit else fitting.guess(x, column))
        return tuple(found)
