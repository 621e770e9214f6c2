"""Means over MDPs with 95% intervals, on plain arrays."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from gp_mdp_envs.checks import Array

RESAMPLES = 2000
FEWEST_SAMPLES = 5  # fewer say too little of their own spread
FEWEST_FOR_BOOTSTRAP = 8  # with fewer, resamples too often have no spread
MOST_FOR_BOOTSTRAP = 5000  # with more, it only repeats Student's interval at great cost
CHANCE_OF_MISSING = 0.003  # that a sample has none of the rare MDPs that its interval allows for


class Estimate(NamedTuple):
    mean: Array
    low: Array
    high: Array


def estimate(samples: Array, *, scale: Array | float | None = None) -> Estimate:
    """The mean over axis 0, with a symmetric 95% interval. That is NaN for fewer than FEWEST_SAMPLES.

    Where successes or failures are rare, a sample often has none, and then its spread says nothing of them. So the
    half width also allows for the largest share of MDPs that it may have missed, taking those to differ from the mean
    by `scale`, which is by default the mean's own size.
    """
    count, mean = len(samples), samples.mean(0)
    if count < FEWEST_SAMPLES:
        return mean_alone(samples)
    unseen_share = 1 - CHANCE_OF_MISSING ** (1 / count)
    allowance = unseen_share * (mean if scale is None else scale)
    standard_error = samples.std(0, ddof=1) / np.sqrt(count)
    half = np.hypot(_t_quantile(samples) * standard_error, allowance)
    return Estimate(mean, mean - half, mean + half)


def estimate_difference(first: Array, second: Array) -> Estimate:
    """Of first − second, paired along axis 0."""
    return estimate(first - second, scale=np.maximum(np.abs(first.mean(0)), np.abs(second.mean(0))))


def estimate_total(totals: Array, agent_name: str | None) -> Estimate:
    """Of an agent's runs. The oracle's regret is nearly all from a few MDPs on which its planner misses."""
    return mean_alone(totals) if agent_name == "oracle" else estimate(totals)


def mean_alone(samples: Array) -> Estimate:
    """With NaN for an interval. No interval holds for a mean that rare events make up, such as one episode's regret."""
    mean = samples.mean(0)
    return Estimate(mean, mean * np.nan, mean * np.nan)


def _t_quantile(samples: Array) -> Array:
    """The 95% quantile of |t| by the bootstrap, as regret is skewed; from Student's to twice that.

    Beyond that it only shows that resamples lack a rare value, which `estimate` allows for otherwise.
    """
    count = len(samples)
    centred = (samples - samples.mean(0)).reshape(count, -1)
    students = stats.t.ppf(0.975, count - 1)
    quantile = np.full(centred.shape[1], students)
    if FEWEST_FOR_BOOTSTRAP <= count <= MOST_FOR_BOOTSTRAP:
        weights = _resampling_weights(count)
        for first in range(0, centred.shape[1], 512):
            columns = centred[:, first : first + 512]
            shifts = weights @ columns
            # The floor keeps the interval finite where most samples are equal.
            variances = np.maximum(weights @ columns**2 - shifts**2, 1e-3 * columns.var(0) + 1e-300)
            pivots = np.quantile(np.abs(shifts) / np.sqrt(variances / (count - 1)), 0.95, axis=0)
            quantile[first : first + 512] = pivots.clip(students, 2 * students)
    return quantile.reshape(samples.shape[1:])


def p_values(differences: Sequence[Array]) -> tuple[Array, Array]:
    """Of a paired t-test on each, and the same with Holm's correction for their number. One pair alone gives NaN."""
    plain = np.array([_p_value(gaps) for gaps in differences])
    tested = ~np.isnan(plain)
    corrected = plain.copy()
    corrected[tested] = holm(plain[tested])
    return plain, corrected


def holm(p: Array) -> Array:
    """Holm's adjusted p-values. Of m, the i-th smallest becomes the largest min(1, (m − j + 1)·p₍ⱼ₎) over j ≤ i."""
    order = np.argsort(p)
    remaining = np.arange(len(p), 0, -1)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(remaining * p[order])
    return np.minimum(adjusted, 1)


def _p_value(gaps: Array) -> float:
    if len(gaps) < 2:
        return np.nan
    if np.ptp(gaps) > 1e-12 * np.abs(gaps).max():
        return float(stats.ttest_1samp(gaps, 0).pvalue)
    return 0.0 if gaps.any() else 1.0  # equal gaps have no spread to test against


@functools.lru_cache(maxsize=2)
def _resampling_weights(count: int) -> Array:
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES) / count
