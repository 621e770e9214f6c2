"""The default posterior: exact while that is cheap, then the approximation that suits the kernel."""

import math

import numpy as np
from scipy import stats

from gp_mdp_envs.checks import Array
from psrl_agent.models.gp import exact, sparse
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.local import LocalPosterior
from psrl_agent.models.posterior import GPPosterior

CHANGE_OVER = 5000  # transitions
MOST_LOCAL_INPUTS = 4  # up to which a local posterior suits every rough kernel
PROBES = 200
CLOSE = 0.1  # the root mean square error of the mean, in exact standard deviations
HELD_OUT = 2000  # rows on which the sparse and the local posterior are compared
CLEAR_GAIN = 0.05  # of the mean squared error. The local posterior makes an episode about ten times as slow


class AutoPosterior(exact.ExactPosterior):
    """It tries to change over at each multiple of CHANGE_OVER, and does so if that leaves its mean where it was."""

    def conditioned(self, inputs: Array, targets: Array) -> GPPosterior:
        total = len(self.x) + len(inputs)
        if total <= CHANGE_OVER * max(1, math.ceil(len(self.x) / CHANGE_OVER)):
            return super().conditioned(inputs, targets)
        new = _approximation(self.gp, np.concatenate([self.inputs, inputs]), np.concatenate([self.targets, targets]))
        # A fitted prior has a GP for each output, and too little memory for them all to stay exact.
        if self.gp.is_fitted or total > exact.MOST_POINTS:
            return new
        # Inducing points that have not run out miss almost nothing, which saves factorising a long log.
        if isinstance(new, SparseUntilFull) and not new.is_full and len(inputs) >= len(self.x):
            return new
        same = super().conditioned(inputs, targets)
        return new if _is_close(new, same) else same


class SparseUntilFull(sparse.SparsePosterior):
    """Out of inducing points, it yields to a local posterior if that predicts the latest rows clearly better."""

    _compared_at = 0

    def conditioned(self, inputs: Array, targets: Array) -> GPPosterior:
        new = super().conditioned(inputs, targets)
        assert isinstance(new, SparseUntilFull)
        new._compared_at = self._compared_at
        if not new.is_full or new.size < 2 * self._compared_at:
            return new
        x, y, new._compared_at = new.inputs, new.targets, new.size
        if not _suits_local(self.gp):
            # A long batch is held out already, which saves making the rivals.
            if len(inputs) >= PROBES and self._is_mostly_noise(np.square(self.mean(inputs) - targets)):
                return new
            if not self._local_is_clearly_better(x, y):
                return new
        return LocalPosterior(self.gp).conditioned(x, y)

    def _is_mostly_noise(self, squared_errors: Array) -> bool:
        """No posterior can then gain clearly."""
        return bool((1 - CLEAR_GAIN) * squared_errors.mean() < self.gp.noise_std**2)

    def _local_is_clearly_better(self, x: Array, y: Array) -> bool:
        """By CLEAR_GAIN and two standard errors more, paired by row."""
        held = min(HELD_OUT, len(x) // 5)

        def squared_errors(empty: GPPosterior) -> Array:
            predicted = empty.conditioned(x[:-held], y[:-held]).mean(x[-held:])
            return np.square(predicted - y[-held:]).mean(1)

        own = squared_errors(sparse.SparsePosterior(self.gp, self._most))
        if self._is_mostly_noise(own):
            return False
        gains = own - squared_errors(LocalPosterior(self.gp))
        return bool(gains.mean() - 2 * stats.sem(gains) > CLEAR_GAIN * own.mean())


def _suits_local(gp: GP) -> bool:
    return gp.prior.smoothness(gp.input_dim) < math.inf and gp.input_dim <= MOST_LOCAL_INPUTS


def _approximation(gp: GP, inputs: Array, targets: Array) -> GPPosterior:
    is_local = _suits_local(gp) and gp.prior.smoothness(gp.input_dim) < 2
    return (LocalPosterior(gp) if is_local else SparseUntilFull(gp, sparse.MOST_INDUCING)).conditioned(inputs, targets)


def _is_close(approximate: GPPosterior, truth: GPPosterior) -> bool:
    """At the latest inputs, which is where the agent goes."""
    x = truth.inputs[-PROBES:]
    return bool(np.mean(np.square((approximate.mean(x) - truth.mean(x)) / truth.std(x))) < CLOSE**2)
