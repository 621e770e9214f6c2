"""How much more one method loses than another on the same MDPs."""

import numpy as np

from psrl_agent.reporting.statistics import estimate


def excess(regrets: np.ndarray, reference: np.ndarray) -> str:
    """As a share of the reference's mean, with the paired bootstrap-t interval alone."""
    more, low, high = (value / reference.mean() for value in estimate(regrets - reference, scale=0))
    return f"{more:+.1%} ({low:+.1%} to {high:+.1%})"
