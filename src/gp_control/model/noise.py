"""The noise model: a variance for each row, which is the sensor's unless the evidence asks for more."""

import numpy as np
from scipy import spatial

from gp_control.checks import Array
from gp_control.data.rows import spread, with_ones

SURPRISE = 5.0  # standard deviations, beyond which a residual is not put down to Gaussian noise
UNDONE = 3  # readings, within which a glitch ends


def extra_variance(inputs: Array, residuals: Array, variances: Array) -> Array:
    """[rows, outputs]. For a residual e that was predicted with variance v, the evidence is highest with e² − v more.

    Only surprising residuals get that, and not if the nearest row has half as much of the same sign: what repeats and
    follows from the inputs is signal, however large.
    """
    scores = residuals / np.sqrt(variances)
    is_noise = np.ones(residuals.shape, dtype=bool)
    for _ in range(10):  # the largest would otherwise hide the others
        usual = np.sqrt(np.maximum(1, (np.square(scores) * is_noise).sum(0) / np.maximum(1, is_noise.sum(0))))
        is_noise = np.abs(scores) < SURPRISE * usual
    if (rows := np.flatnonzero(~is_noise.all(1))).size:
        pairs = spatial.KDTree(inputs).query(inputs[rows], 2)[1]
        nearest = np.where(pairs[:, 0] == rows, pairs[:, 1], pairs[:, 0])
        is_noise[rows] |= residuals[nearest] * residuals[rows] > 0.5 * residuals[rows] ** 2
    return np.where(is_noise, 0, np.square(residuals) - variances)


def are_credible(inputs: Array, outputs: Array, positions: Array) -> Array:
    """The rows that need no extra variance under a linear model. The others would spoil the choice of a kernel.

    That model knows no dead time, so only a residual that is a change, which the trajectory then undoes, is a glitch.
    """
    u, credible = with_ones((inputs - inputs.mean(0)) / spread(inputs, 1.0)), np.ones(len(inputs), dtype=bool)
    for _ in range(3 * (len(u) > 3 * u.shape[1])):
        residuals = outputs - u @ np.linalg.lstsq(u[credible], outputs[credible])[0]
        # The nonlinear kernel may explain more, so a residual must also be larger than the outputs' own spread.
        floor = spread(outputs[credible], 1.0) / SURPRISE
        scales = np.maximum(np.quantile(np.abs(residuals), 0.9, axis=0) / 1.645, floor)
        credible[:] = ~extra_variance(u, residuals, np.tile(scales**2, (len(u), 1))).any(1)
    goes_on = np.append(positions[1:] > 0, False)
    for row in np.flatnonzero(~credible & goes_on & (positions > 0)):
        near = outputs[row - min(UNDONE, positions[row]) : row + UNDONE + 1]
        column = (np.abs(residuals[row]) / floor).argmax()
        change, residual = outputs[row, column], residuals[row, column]
        is_undone = (near[:, column] * change < -0.5 * change**2).any()
        credible[row] = not (is_undone and change * residual > 0.5 * residual**2)
    return credible
