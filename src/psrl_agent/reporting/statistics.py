"""Means over MDPs with 95% intervals, on plain arrays."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from gp_mdp_envs.checks import Array

RESAMPLES = 2000
FEWEST_FOR_BOOTSTRAP = 8  # with fewer, resamples too often have no spread
MOST_FOR_BOOTSTRAP = 5000  # with more, it only repeats Student's interval at great cost


class Estimate(NamedTuple):
    mean: Array
    low: Array
    high: Array


def estimate(samples: Array) -> Estimate:
    """The mean over axis 0, with a symmetric bootstrap-t interval that is never narrower than Student's.

    Regret is skewed across MDPs, and a percentile bootstrap covers too rarely. One sample gives a NaN interval.
    For a paired comparison, pass the differences.
    """
    count, mean = len(samples), samples.mean(0)
    if count < 2:
        return Estimate(mean, mean * np.nan, mean * np.nan)
    centred = (samples - mean).reshape(count, -1)
    quantile = np.full(centred.shape[1], stats.t.ppf(0.975, count - 1))
    if FEWEST_FOR_BOOTSTRAP <= count <= MOST_FOR_BOOTSTRAP:
        weights = _resampling_weights(count)
        for first in range(0, centred.shape[1], 512):
            columns = centred[:, first : first + 512]
            shifts = weights @ columns
            # The floor keeps the interval finite where most samples are equal.
            variances = np.maximum(weights @ columns**2 - shifts**2, 1e-3 * columns.var(0) + 1e-300)
            pivots = np.quantile(np.abs(shifts) / np.sqrt(variances / (count - 1)), 0.95, axis=0)
            quantile[first : first + 512] = np.maximum(quantile[first : first + 512], pivots)
    half = quantile.reshape(mean.shape) * samples.std(0, ddof=1) / np.sqrt(count)
    return Estimate(mean, mean - half, mean + half)


def p_values(differences: Sequence[Array]) -> tuple[Array, Array]:
    """Of a paired t-test on each, and the same with Holm's correction for their number. One pair alone gives NaN."""
    from statsmodels.stats.multitest import multipletests  # slow to import

    def p_value(gaps: Array) -> float:
        if len(gaps) < 2:
            return np.nan
        return (
            float(stats.ttest_1samp(gaps, 0).pvalue)
            if np.ptp(gaps) > 1e-12 * np.abs(gaps).max()
            else float(not gaps.any())
        )

    plain = np.array([p_value(gaps) for gaps in differences])
    corrected, tested = plain.copy(), ~np.isnan(plain)
    if tested.any():
        corrected[tested] = multipletests(plain[tested], method="holm")[1]
    return plain, corrected


@functools.lru_cache(maxsize=2)
def _resampling_weights(count: int) -> Array:
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES) / count
