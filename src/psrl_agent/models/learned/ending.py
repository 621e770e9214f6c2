"""Which states end an episode, learned from those that did."""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from gp_mdp_envs.checks import Array

MOST_EXAMPLES = 5000  # of each kind


class LearnedEnding:
    """A decision tree. Terminal sets are mostly thresholds, which a tree finds from few examples and extends."""

    def __init__(self, states: Array, ended: Array) -> None:
        rows = np.concatenate([_thinned(np.flatnonzero(ended == kind)) for kind in (True, False)])
        self._tree = DecisionTreeClassifier(max_depth=8, random_state=0).fit(states[rows], ended[rows])

    def __call__(self, states: Array) -> Array:
        """The chance of ending. True is the last class, as at least one example must have ended."""
        return self._tree.predict_proba(np.ascontiguousarray(states, np.float32), check_input=False)[:, -1]


def _thinned(rows: Array) -> Array:
    return rows[:: len(rows) // MOST_EXAMPLES + 1]
