"""The default posterior: exact while that is cheap, then the approximation that suits the kernel."""

import math
import warnings

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.models.gp import exact, sparse
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.local.posterior import LocalPosterior
from psrl_agent.models.posterior import GPPosterior

CHANGE_OVER = 5000  # transitions
MOST_LOCAL_INPUTS = 4  # with more, too many rows are near a cell for a patch to hear them
PROBES = 200
CLOSE = 0.1  # the root mean square error of the mean, in exact standard deviations


class AutoPosterior(exact.ExactPosterior):
    """It tries to change over at each multiple of CHANGE_OVER, and does so if that leaves its mean where it was."""

    def conditioned(self, inputs: Array, targets: Array) -> GPPosterior:
        total = len(self.x) + len(inputs)
        if total <= CHANGE_OVER * max(1, math.ceil(len(self.x) / CHANGE_OVER)):
            return super().conditioned(inputs, targets)
        new = _approximation(self.gp, np.concatenate([self.inputs, inputs]), np.concatenate([self.targets, targets]))
        # A fitted prior is a guess anyway, and after a large log there is no earlier regret to keep to.
        if not self.gp.is_fitted and len(inputs) < len(self.x) and total <= exact.MOST_POINTS:
            same = super().conditioned(inputs, targets)
            if not _is_close(new, same):
                return same
        elif isinstance(new, sparse.SparsePosterior) and new.is_full:
            warnings.warn(
                f'at {total:,} transitions posterior="auto" is sparse, and has run out of inducing points, so regret '
                f'may rise; "exact" is slower, but holds {exact.MOST_POINTS:,} transitions',
                stacklevel=1,
            )
        return new


class SparseUntilFull(sparse.SparsePosterior):
    def conditioned(self, inputs: Array, targets: Array) -> GPPosterior:
        new = super().conditioned(inputs, targets)
        assert isinstance(new, sparse.SparsePosterior)
        return LocalPosterior(self.gp).conditioned(new.inputs, new.targets) if new.is_full else new


def _approximation(gp: GP, inputs: Array, targets: Array) -> GPPosterior:
    smoothness = gp.prior.smoothness(gp.input_dim)
    if smoothness == math.inf or gp.input_dim > MOST_LOCAL_INPUTS:
        return sparse.SparsePosterior(gp, sparse.MOST_INDUCING).conditioned(inputs, targets)
    empty = LocalPosterior(gp) if smoothness < 2 else SparseUntilFull(gp, sparse.MOST_INDUCING)
    return empty.conditioned(inputs, targets)


def _is_close(approximate: GPPosterior, truth: GPPosterior) -> bool:
    """At the latest inputs, which is where the agent goes."""
    x = truth.inputs[-PROBES:]
    return bool(np.mean(np.square((approximate.mean(x) - truth.mean(x)) / truth.std(x))) < CLOSE**2)
