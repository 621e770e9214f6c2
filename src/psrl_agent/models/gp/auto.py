"""The default posterior: exact while that is cheap, then the approximation that suits the kernel."""

import math

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.models.gp import exact, sparse
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.local.posterior import LocalPosterior
from psrl_agent.models.posterior import GPPosterior

CHANGE_OVER = 5000  # transitions
MOST_LOCAL_INPUTS = 4  # up to which a local posterior suits every rough kernel
PROBES = 200
CLOSE = 0.1  # the root mean square error of the mean, in exact standard deviations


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
    """Out of inducing points, it yields to a local posterior if that predicts the latest rows better."""

    _compared_at = 0

    def conditioned(self, inputs: Array, targets: Array) -> GPPosterior:
        new = super().conditioned(inputs, targets)
        assert isinstance(new, SparseUntilFull)
        new._compared_at = self._compared_at
        if not new.is_full or new.size < 2 * self._compared_at:
            return new
        x, y, new._compared_at = new.inputs, new.targets, new.size
        if not _suits_local(self.gp):
            held = min(PROBES, len(x) // 5)
            rivals = sparse.SparsePosterior(self.gp, self._most), LocalPosterior(self.gp)
            errors = [np.square(each.conditioned(x[:-held], y[:-held]).mean(x[-held:]) - y[-held:]) for each in rivals]
            if errors[0].mean() <= errors[1].mean():
                return new
        return LocalPosterior(self.gp).conditioned(x, y)


def _suits_local(gp: GP) -> bool:
    return gp.prior.smoothness(gp.input_dim) < math.inf and gp.input_dim <= MOST_LOCAL_INPUTS


def _approximation(gp: GP, inputs: Array, targets: Array) -> GPPosterior:
    is_local = _suits_local(gp) and gp.prior.smoothness(gp.input_dim) < 2
    return (LocalPosterior(gp) if is_local else SparseUntilFull(gp, sparse.MOST_INDUCING)).conditioned(inputs, targets)


def _is_close(approximate: GPPosterior, truth: GPPosterior) -> bool:
    """At the latest inputs, which is where the agent goes."""
    x = truth.inputs[-PROBES:]
    return bool(np.mean(np.square((approximate.mean(x) - truth.mean(x)) / truth.std(x))) < CLOSE**2)
