"""A candidate's regression on a log, kept so that any of its rows can be taken out again."""

from dataclasses import dataclass

import numpy as np

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.data.rows import thinned
from gp_control.model.fit import MOST_ROWS, Fit
from gp_control.model.paths import Paths
from gp_control.model.regression import Basis, inflations, noise_variances, normal_equations
from gp_control.model.regressors import Regressors


@dataclass(frozen=True, eq=False, kw_only=True)
class Trained:
    fit: Fit
    regressors: Regressors
    rows: Array
    """Of the log: those with a whole history, or some of them if they are many."""
    x: Array
    targets: Array
    smooth: Array
    """Which of those rows the regression has. The others are at a bound or in another mode."""
    mode_weights: Array
    basis: Basis
    features: Array
    """Of the smooth rows, and then of any mirror images; like `y` and `variances`."""
    y: Array
    variances: Array

    @classmethod
    def of(cls, fit: Fit, regressors: Regressors, log: Log, *, is_robust: bool) -> "Trained":
        rows = thinned(np.flatnonzero(log.positions >= regressors.lags.length), MOST_ROWS)
        x, targets = regressors.lags.at(log, rows), log.targets[rows]
        u, y, modes = fit.standardised(regressors, x, targets)
        mode_weights, smooth = fit.mode_weights(u, y, modes), np.flatnonzero(modes == -1)
        u, y = fit.with_images(regressors, u[smooth], y[smooth])
        basis = Basis.among(fit.kernel, u)
        features = basis.features(u)
        return cls(
            fit=fit,
            regressors=regressors,
            rows=rows,
            x=x,
            targets=targets,
            smooth=smooth,
            mode_weights=mode_weights,
            basis=basis,
            features=features,
            y=y,
            variances=noise_variances(basis, u, features, y, is_robust=is_robust),
        )

    def means_without(self, blocks: list[Array]) -> Paths:
        """The posterior mean without each block, which is a mask of the log's rows. They share one basis."""
        grams, moments = normal_equations(self.features, self.y, self.variances)
        weights = []
        for block in blocks:
            held = np.resize(block[self.rows[self.smooth]], len(self.y))
            held_grams, held_moments = normal_equations(self.features[held], self.y[held], self.variances[:, held])
            weights.append(self.basis.means(grams - held_grams, moments - held_moments))
        return self.fit.paths(self.regressors, self.basis, self.mode_weights, np.array(weights))

    def left_out_residuals(self) -> Array:
        """[rows, outputs]: each row's, if the regression has not seen it."""
        weights, roots = self.basis.solved(*normal_equations(self.features, self.y, self.variances))
        mean = self.fit.paths(self.regressors, self.basis, self.mode_weights, weights[None])
        residuals = self.regressors.gap(self.targets, mean(self.x)[:, : self.targets.shape[1]])
        residuals = residuals[:, self.regressors.modelled]
        own, images = np.split(self.features, [len(self.smooth)])
        images = images if len(images) else np.zeros(own.shape)
        residuals[self.smooth] *= inflations(own, images, roots, self.variances[:, : len(own)]).T
        return residuals
