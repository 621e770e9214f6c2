"""What a plant's GP settles between episodes: which rows it believes, whether they are symmetric, and its kernel."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.seeding import Stream, generator
from psrl_agent.models.learned.rows import spread, subset
from psrl_agent.models.plant.kernel import Kernel, fitted_kernel
from psrl_agent.models.plant.stops import Stop, suspected_stop

MOST_ROWS, MOST_FITTED, MOST_POINTS = 2000, 240, 200  # that the regression, the fit and the features rest on
LEAST_NOISE, LEAST_NOISE_OF_STEPS = 0.003, 0.25  # in standard deviations of the target
STOP_GAIN = 3.0  # times smaller, some output's noise must be for the rows at an end stop to be left out
STOP_HARM = 2.0  # or so much log evidence, per row, must they cost the other rows
MIRROR_GAIN = 5.0  # in log evidence, for a symmetry to be believed, and for one output to refute it


@dataclass(frozen=True, eq=False, kw_only=True)
class Basis:
    """All follows from the rows alone, and is worked out when first needed."""

    x: Array
    y: Array
    least_scales: Array
    is_reward: bool
    mirror: Array | None
    """Signs of the inputs, with which the outputs may change theirs."""
    is_mirrored: bool = False
    stop: Stop | None = None
    """The end stop whose rows have been left out."""

    @functools.cached_property
    def settled(self) -> "Basis":
        return self._without_whirls()._without_stop()._mirrored()

    def _without_whirls(self) -> "Basis":
        """A step of more than half a turn takes hundreds of rows to explain, and would blur all the slower ones."""
        slow = (np.abs(self.y[:, self.least_scales[: self.y.shape[1]] > 0]) < np.pi).all(1)
        if self.is_reward or slow.all() or slow.sum() < 4 * self.x.shape[1]:
            return self
        return replace(self, x=self.x[slow], y=self.y[slow])

    def _without_stop(self) -> "Basis":
        straight = np.flatnonzero(self.least_scales[: self.y.shape[1]] == 0)
        if self.is_reward or (stop := suspected_stop(self.x, self.y, straight)) is None:
            return self
        clear = stop.is_clear(self.x, self.y)
        other = replace(self, x=self.x[clear], y=self.y[clear], stop=stop)
        if (self.noise_std > STOP_GAIN * other.noise_std).any():
            return other
        # A soft stop can be fitted exactly, but only by a kernel that no longer carries over from place to place.
        rows, touching = np.flatnonzero(clear)[other._fitted_rows], np.flatnonzero(~clear)[-MOST_FITTED:]
        given_stop = sum(self._evidences(np.r_[rows, touching]) - self._evidences(touching))
        return other if other._fit[1] > given_stop + STOP_HARM * len(rows) else self

    def _mirrored(self) -> "Basis":
        """Many machines behave to the left as they do to the right, and then each transition counts for two."""
        if self.mirror is None or not len(self.x):
            return self
        centre, scale, *_ = self.units
        if (np.abs(centre) > 3 * scale)[self.mirror < 0].any():  # data far from their image cannot test it
            return self
        other = replace(self, is_mirrored=True)
        if other._fit[1] <= self._fit[1] + MIRROR_GAIN:
            return self
        # What most outputs gain can hide one that keeps its sign, and whose images would all be wrong.
        losses = self._evidences(self._fitted_rows) - other._evidences(self._fitted_rows)
        return other if losses.max() < MIRROR_GAIN else self

    def _evidences(self, rows: Array) -> Array:
        """The logarithm of each output's, in the targets' own units."""
        u, v = map(torch.tensor, self._standardised(self.x[rows], self.y[rows]))
        signs = torch.tensor(self.mirror) if self.is_mirrored else None
        each = [self.kernel.of_output(o).negative_log_evidence(u, v[:, [o]], signs) for o in range(v.shape[1])]
        return np.asarray(-torch.stack(each).numpy() - len(rows) * np.log(self.units[3]))

    @property
    def is_sparse(self) -> bool:
        """Whether these are rewards, and most are exactly the least or exactly the most."""
        return bool(self.is_reward and len(self.y) and np.isin(self.y, [self.y.min(), self.y.max()]).mean() > 0.5)

    @property
    def kernel(self) -> Kernel:
        return self._fit[0]

    @property
    def noise_std(self) -> Array:
        return self.units[3] * self.kernel.noises.numpy()

    @functools.cached_property
    def units(self) -> tuple[Array, Array, Array, Array]:
        """The centres and scales of inputs and of targets."""
        x, y = (each if len(each) else np.zeros((1, each.shape[1])) for each in self._with_images(self.x, self.y))
        flat = 1e-6 if len(self.x) else 1.0
        return x.mean(0), np.maximum(spread(x, 1.0), self.least_scales), y.mean(0), spread(y, flat)

    def believed(self, x: Array, y: Array) -> tuple[Array, Array]:
        """What these rows tell, standardised."""
        clear = self.stop.is_clear(x, y) if self.stop else slice(None)
        return self._standardised(*self._with_images(x[clear], y[clear]))

    @functools.cached_property
    def rows_and_points(self) -> tuple[Array, Array, Array]:
        """Standardised inputs and targets to regress on, and the inputs that carry the kernel."""
        (u, v), rng = self.believed(self.x, self.y), generator(0, Stream.FIT, len(self.x))
        apart = u / self.kernel.lengthscales.numpy()
        rows = subset(apart, MOST_ROWS, rng)
        return u[rows], v[rows], u[subset(apart, MOST_POINTS, rng)]

    @functools.cached_property
    def _fitted_rows(self) -> Array:
        # With the targets, so that rare ones are among the rows. They are the same rows with a mirror and without.
        both = np.column_stack([self.x, self.y])
        return subset(both / spread(both, 1.0) if len(both) else both, MOST_FITTED, generator(0, Stream.FIT, len(both)))

    @functools.cached_property
    def _fit(self) -> tuple[Kernel, float]:
        """The kernel, and its log evidence in the targets' own units."""
        (u, v), rows = self._standardised(self.x, self.y), self._fitted_rows
        # Fitted exactly, a reward's steps would be put down to whichever inputs happen to tell the rows apart.
        least_noise = LEAST_NOISE_OF_STEPS if self.is_sparse else LEAST_NOISE
        kernel, evidence = fitted_kernel(
            u[rows], v[rows], least_noise=least_noise, mirror=self.mirror if self.is_mirrored else None
        )
        return kernel, evidence - len(rows) * float(np.log(self.units[3]).sum())

    def _standardised(self, x: Array, y: Array) -> tuple[Array, Array]:
        centre, scale, offset, size = self.units
        return (x - centre) / scale, (y - offset) / size

    def _with_images(self, x: Array, y: Array) -> tuple[Array, Array]:
        if not self.is_mirrored:
            return x, y
        return np.stack([x, x * self.mirror], 1).reshape(-1, x.shape[1]), np.stack([y, -y], 1).reshape(-1, y.shape[1])
