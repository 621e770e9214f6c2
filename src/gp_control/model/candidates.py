"""The models that a log may be given: a NARX order, a kernel, and perhaps modes or a symmetry."""

import functools
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.data.rows import spread, subset, thinned
from gp_control.model import modes
from gp_control.model.fit import MOST_ROWS, Fit
from gp_control.model.kernel import fitted_kernel, linear_kernel
from gp_control.model.modes import Boundary
from gp_control.model.regressors import Regressors
from gp_control.plant import LARGEST_STATE
from gp_control.seeding import Stream, generator

Order = tuple[int, int]
"""Earlier observations and earlier actions. Dead time needs more of the second."""
ORDERS = [(n, m) for n in (0, 1, 2, 3, 5, 8, 12) for m in (1, 2, 3, 5, 8, 12, 17, 24, 32) if m >= n]
NONLINEAR_ORDERS = (0, 1), (1, 1), (1, 2), (2, 2), (3, 3), (5, 5), (8, 8), (3, 12), (12, 12)
LINEAR_ROWS, NONLINEAR_ROWS = 3, 12  # for each regressor. A fitted kernel has three hyperparameters for each
SHORT, MANY_ROWS = 8, 100  # an order, and the rows that are enough for it
MOST_NONLINEAR_INPUTS, LONG_LOG = 18, 5000  # regressors; and the rows that allow twice as many
FITTED_ROWS = 240  # that a nonlinear kernel is fitted to
FEWEST_MOVES = 8  # of an input with two levels, for any nonlinear history
ISOTROPIC_SIGNALS = 1, 3  # times the linear model's noise
LEAST_NOISE, LEAST_NOISE_OF_STEPS = 0.003, 0.25  # in standard deviations of the output
MIRROR_GAIN = 5.0  # in log evidence, for a symmetry to be believed, and for one output to refute it


@dataclass(frozen=True, eq=False)
class Candidates:
    regressors: Regressors
    """With the shortest order."""
    log: Log

    @functools.cached_property
    def boundaries(self) -> tuple[Boundary, ...]:
        """Those that the log suggests."""
        return modes.suspected(*self._windows(self.regressors.lags[2:]))

    @functools.cached_property
    def longer_orders(self) -> list[Order]:
        return [order for order in ORDERS if self._allows(order)]

    def shortest(self) -> list[Fit]:
        """Linear, nonlinear, and nonlinear with the symmetry if the evidence is for it."""
        order, found = self.regressors.lags[2:], []
        for boundaries in sorted({(), self.boundaries}):
            nonlinear = self.nonlinear(order, boundaries)
            found += [self.linear(order, boundaries), nonlinear, *self._mirrored(nonlinear)]
        return found

    def longer(self) -> list[Fit]:
        found = []
        for order, boundaries in itertools.product(self.longer_orders, sorted({(), self.boundaries})):
            found.append(linear := self.linear(order, boundaries))
            if self._allows_nonlinear(order):
                if self._has_levels:
                    found.append(self.nonlinear(order, boundaries))
                if self._has_levels or (np.count_nonzero(self.log.squared_moves, axis=0) >= FEWEST_MOVES).all():
                    found += [_isotropic(linear, signal) for signal in ISOTROPIC_SIGNALS]
        return found

    def linear(self, order: Order, boundaries: tuple[Boundary, ...] = ()) -> Fit:
        blank, u, y = self._standardised(order, boundaries, is_mirrored=False)
        return replace(blank, kernel=linear_kernel(u, y, least_noise=LEAST_NOISE))

    def nonlinear(
        self, order: Order, boundaries: tuple[Boundary, ...] = (), *, is_mirrored: bool = False, only_rbf: bool = False
    ) -> Fit:
        blank, u, y = self._standardised(order, boundaries, is_mirrored=is_mirrored)
        # Fitted exactly, a reward's steps would be put down to whichever inputs happen to tell the rows apart.
        least_noise = LEAST_NOISE_OF_STEPS if self.regressors.is_reward and is_sparse(y) else LEAST_NOISE
        # Spread over the outputs too, so that rare ones are among them.
        rows = subset(np.c_[u, y], FITTED_ROWS, generator(0, Stream.FIT, len(u)))
        mirror = self.regressors.with_history(order).mirror if is_mirrored else None
        kernel = fitted_kernel(u[rows], y[rows], least_noise=least_noise, mirror=mirror, only_rbf=only_rbf)
        return replace(blank, kernel=kernel)

    def _mirrored(self, plain: Fit) -> list[Fit]:
        """One or none. Data far from their image cannot test the symmetry."""
        regressors, x, targets = self._windows(plain.history)
        centre, scale, *_ = plain.units
        if (np.abs(centre) > 3 * scale)[regressors.mirror < 0].any():
            return []
        mirrored = self.nonlinear(plain.history, plain.boundaries, is_mirrored=True)

        def evidences(fit: Fit) -> Array:
            u, y, active_modes = fit.standardised(regressors, x, targets)
            rows = thinned(np.flatnonzero(active_modes == -1), FITTED_ROWS)
            mirror = regressors.mirror if fit.is_mirrored else None
            return fit.kernel.log_evidence(u[rows], y[rows], mirror)[0] - len(rows) * np.log(fit.units[3])

        # What most outputs gain can hide one that keeps its sign, and whose images would all be wrong.
        gains = evidences(mirrored) - evidences(plain)
        return [mirrored] if gains.sum() >= MIRROR_GAIN and gains.min() >= -MIRROR_GAIN else []

    def _standardised(
        self, order: Order, boundaries: tuple[Boundary, ...], *, is_mirrored: bool
    ) -> tuple[Fit, Array, Array]:
        """A fit with no kernel of its own yet, and the inputs and outputs of its smooth mode."""
        regressors, x, targets = self._windows(order)
        active_modes = modes.active_modes(boundaries, x, targets[:, regressors.modelled])
        is_smooth = regressors.is_free(targets) & (active_modes == -1)
        rows = thinned(np.flatnonzero(is_smooth if is_smooth.any() else ~is_smooth), MOST_ROWS)
        u, y = regressors.inputs(x[rows]), regressors.outputs(x[rows], targets[rows])
        all_u, all_y = (np.r_[u, u * regressors.mirror], np.r_[y, -y]) if is_mirrored else (u, y)
        centre, scale = all_u.mean(0), np.maximum(spread(all_u, 1.0), regressors.least_scales)
        offset, size = all_y.mean(0), spread(all_y, 1e-6)
        blank = replace(
            Fit.uninformed(regressors),
            rows=len(self.log),
            units=(centre, scale, offset, size),
            is_mirrored=is_mirrored,
            boundaries=boundaries,
        )
        return blank, (u - centre) / scale, (y - offset) / size * (np.ptp(all_y, axis=0) > 0)

    def _allows(self, order: Order) -> bool:
        """The rows with a whole history must be most, or in a log with many breaks still many; and have each input's
        moves among them, as a step test has few.
        """
        rows, is_whole = self._rows_with(order), self.log.positions >= max(order)
        usual = 2 / 3 * len(self.log)
        fewest = max(LINEAR_ROWS * self._size(order), min(usual, MANY_ROWS) if max(order) <= SHORT else usual)
        if rows < fewest or self.regressors.with_history(order).output_dim > LARGEST_STATE:
            return False
        moves = self.log.squared_moves * self.log.follows[:, None]
        return bool((moves[is_whole].sum(0) >= rows / len(self.log) / 4 * moves.sum(0)).all())

    def _allows_nonlinear(self, order: Order) -> bool:
        most = MOST_NONLINEAR_INPUTS * (2 if len(self.log) > LONG_LOG else 1)
        return order in NONLINEAR_ORDERS and self._size(order) <= min(most, self._rows_with(order) / NONLINEAR_ROWS)

    @functools.cached_property
    def _has_levels(self) -> bool:
        """Whether an input takes three or more. Two give few different histories, which a kernel would memorise."""
        return any((np.histogram(each, 10)[0] > 0.02 * len(each)).sum() > 2 for each in self.log.actions.T)

    def _size(self, order: Order) -> int:
        return len(self.regressors.with_history(order).table)

    def _rows_with(self, order: Order) -> int:
        return int((self.log.positions >= max(order)).sum())

    def _windows(self, order: Order) -> tuple[Regressors, Array, Array]:
        regressors = self.regressors.with_history(order)
        rows, x = regressors.lags.windows(self.log)
        return regressors, x, self.log.targets[rows]


def _isotropic(linear: Fit, signal: float) -> Fit:
    """With a nonlinear part that is not fitted. The evidence takes rows for independent, and so on a noisy record it
    finds detail that free runs do not bear out.
    """
    kernel, size = linear.kernel, len(linear.kernel.gains)
    lengthscales = np.full(size, math.sqrt(size))
    kernel = kernel._replace(lengthscales=lengthscales, gains=1 / lengthscales, signals=signal * kernel.noises)
    return replace(linear, kernel=kernel)


def is_sparse(rewards: Array) -> bool:
    """Whether most are exactly the least or exactly the most."""
    return bool(len(rewards) and np.isin(rewards, [rewards.min(), rewards.max()]).mean() > 0.5)
