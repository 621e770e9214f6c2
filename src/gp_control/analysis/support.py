"""Where the data are. Elsewhere a model extrapolates."""

from dataclasses import dataclass

import numpy as np

from gp_control.checks import Array
from gp_control.data.rows import spread
from gp_control.model.plant_model import PlantModel
from gp_control.model.regressors import Regressors

MARGIN = 0.1  # of a regressor's range
LEVERAGE = 2.0  # times the largest in the data
RIDGE = 1e-6  # so that a direction in which the data never vary has a finite leverage


@dataclass(frozen=True, eq=False)
class Support:
    """A row is outside if a regressor is beyond its range, or if they have never been so combined."""

    regressors: Regressors
    extremes: Array
    """The lowest and highest of each regressor."""
    centre: Array
    whitening: Array
    largest_leverage: float

    @classmethod
    def of(cls, model: PlantModel) -> "Support":
        regressors = model.regressors
        u, size = regressors.inputs(model.lags.windows(model.learned_from)[1]), len(regressors.table)
        if not len(u):
            return cls(regressors, np.zeros((2, size)), np.zeros(size), np.eye(size), -1.0)
        centre, scale = u.mean(0), spread(u, 1.0)
        scaled = (u - centre) / scale
        root = np.linalg.cholesky(scaled.T @ scaled / len(u) + RIDGE * np.eye(size))
        whitening = np.linalg.inv(root).T / scale[:, None]
        largest = float(np.square((u - centre) @ whitening).sum(1).max())
        return cls(regressors, np.array([u.min(0), u.max(0)]), centre, whitening, largest)

    def are_outside(self, x: Array) -> Array:
        u, (low, high) = self.regressors.inputs(x), self.extremes
        is_beyond = (np.maximum(low - u, u - high) > MARGIN * (high - low)).any(1)
        leverages = np.square((u - self.centre) @ self.whitening).sum(1)
        return np.asarray(is_beyond | (leverages > LEVERAGE * self.largest_leverage))
