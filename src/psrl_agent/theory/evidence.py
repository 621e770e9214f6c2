"""From samples to intervals, and from intervals to verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.reporting.statistics import Estimate, estimate

AGREES, DISAGREES, UNDECIDED = "agrees", "disagrees", "cannot decide"
SLACK = 0.05  # in an exponent, so that a bound which is met exactly can be agreed with


@dataclass(frozen=True)
class Check:
    """One measured quantity, and what a claim says of it. NaN stands for not measurable.

    Attributes:
        quantity: What was measured.
        value: Its estimate.
        low: The lower end of its 95% interval.
        high: The upper end.
        expected: What the claim says of it.
        verdict: Whether the data agree, disagree or cannot decide.
    """

    quantity: str
    value: float
    low: float
    high: float
    expected: str
    verdict: str


@dataclass(frozen=True)
class Finding:
    """What the data say of one claim.

    Attributes:
        number: The claim's, from 1.
        name: The claim's.
        statement: What it says.
        checks: What was measured.
        notices: What a reader must know before trusting them.
    """

    number: int
    name: str
    statement: str
    checks: tuple[Check, ...]
    notices: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        """The data disagree if any check does, and agree only if all do."""
        verdicts = {check.verdict for check in self.checks}
        return DISAGREES if DISAGREES in verdicts else AGREES if verdicts == {AGREES} else UNDECIDED


def at_most(quantity: str, measured: Estimate, bound: float, *, slack: float = 0.0, doubt: float = 0.0) -> Check:
    """Up to `slack` over the bound still agrees. Up to `doubt` more does not yet disagree."""
    value, low, high = map(float, measured)
    verdict = AGREES if high <= bound + slack else DISAGREES if low > bound + slack + doubt else UNDECIDED
    expected = f"at most {bound:.3g}"
    if slack:
        expected += f" (+{slack:g})"
    return Check(quantity, value, low, high, expected, verdict)


def zero(quantity: str, measured: Estimate) -> Check:
    """An equality can only be refuted, so it stands while the interval contains it."""
    value, low, high = map(float, measured)
    return Check(
        quantity, value, low, high, "0", AGREES if low <= 0 <= high else DISAGREES if low <= high else UNDECIDED
    )


def not_zero(quantity: str, measured: Estimate) -> Check:
    """For a fault that was put in on purpose. If it is missed, the data are too few to test anything."""
    value, low, high = map(float, measured)
    return Check(quantity, value, low, high, "not 0", AGREES if low > 0 or high < 0 else UNDECIDED)


def of_mean(statistic: Callable[[Array], float], samples: Array) -> Estimate:
    """A smooth function of the mean over axis 0, with an interval from the jackknife's pseudo-values."""
    count, total = len(samples), samples.sum(0)
    value = np.array(statistic(total / count))
    left_out = np.array([statistic((total - sample) / (count - 1)) for sample in samples])
    mean, _, high = estimate((count - 1) * (value - left_out), scale=0)
    return Estimate(value, value - (high - mean), value + (high - mean))


def exponent(x: Array | Sequence[float], samples: Array) -> Estimate:
    """p in mean(samples) ∝ x^p, by least squares on logarithms. `samples` is [draws, len(x)]."""
    centred = np.log(x) - np.mean(np.log(x))

    def slope(mean: Array) -> float:
        return float(centred @ np.log(mean) / (centred @ centred)) if (mean > 0).all() and len(x) > 1 else np.nan

    return of_mean(slope, samples)


def outgrows(quantity: str, x: Array | Sequence[float], samples: Array, shape: Array) -> Check:
    """A bound with an unknown constant says only that the ratio to its shape does not grow."""
    return at_most(f"{quantity}: exponent of the ratio", exponent(x, samples / shape), 0, slack=SLACK)


def log_spaced(first: float, last: float, count: int = 40) -> Array:
    """Distinct integers."""
    return np.unique(np.geomspace(max(1, first), last, count).round().astype(int))
