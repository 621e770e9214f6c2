"""The Kalman filter's two steps, and the CUSUM test that tells it of a change."""

from typing import NamedTuple

import numpy as np

from gp_control.checks import Array

# In standard deviations of the innovation. With these, noise alone passes the threshold once in 465 steps.
ALLOWANCE, THRESHOLD = 0.5, 5.0
LARGEST_SCORE = 4.0  # so one innovation is never a change, and two large ones are
SIDES = np.array([[1.0], [-1.0]])


class Gaussian(NamedTuple):
    """A state whose first coordinates are measured."""

    mean: Array
    covariance: Array

    def predicted(self, transition: Array, process_variances: Array) -> "Gaussian":
        covariance = transition @ self.covariance @ transition.T
        covariance.flat[:: len(covariance) + 1] += process_variances
        return Gaussian(transition @ self.mean, covariance)

    def corrected(self, is_read: Array, readings: Array, sensor_variances: Array) -> "Gaussian":
        """One reading at a time, which is the same since their noises are independent."""
        mean, covariance = self
        for i in np.flatnonzero(is_read).tolist():
            column = covariance[:, i]
            gain = column / (column[i] + sensor_variances[i])
            mean = mean + gain * (readings[i] - mean[i])
            covariance = covariance - gain[:, None] * column
        return Gaussian(mean, (covariance + covariance.T) / 2)

    def within(self, largest_stds: Array) -> "Gaussian":
        """With the same correlations. An unstable plant that is not read would otherwise overflow."""
        variances = self.covariance.diagonal()
        if (variances <= largest_stds**2).all():
            return self
        shrinkage = largest_stds / np.sqrt(np.maximum(variances, largest_stds**2))
        return Gaussian(self.mean, self.covariance * np.outer(shrinkage, shrinkage))


def cusum(sums: Array, scores: Array, is_read: Array) -> tuple[Array, Array]:
    """Page's test for a shift of the normalised innovations: its sums [2, channels], and which have changed.

    After a change it starts halfway to the threshold, so that a ramp is followed.
    """
    increments = SIDES * np.minimum(np.maximum(scores, -LARGEST_SCORE), LARGEST_SCORE) - ALLOWANCE
    sums = np.maximum(0, sums + increments * is_read)
    has_passed = sums > THRESHOLD
    return np.where(has_passed, THRESHOLD / 2, sums), has_passed[0] | has_passed[1]
