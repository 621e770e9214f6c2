"""Which states end an episode, learned from those that did."""

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.models.learned.rows import thinned

MOST_EXAMPLES = 5000  # of each kind


class LearnedEnding:
    """A decision tree. Terminal sets are mostly thresholds, which a tree finds from few examples and extends."""

    def __init__(self, states: Array, ended: Array) -> None:
        from sklearn.tree import DecisionTreeClassifier  # slow to import

        rows = np.concatenate([thinned(np.flatnonzero(ended == kind), MOST_EXAMPLES) for kind in (True, False)])
        self._centre = states[0].copy()  # the tree works in float32
        self._tree = DecisionTreeClassifier(max_depth=8, random_state=0).fit(states[rows] - self._centre, ended[rows])

    def __call__(self, states: Array) -> Array:
        """The chance of ending. True is the last class, as at least one example must have ended."""
        return self._tree.predict_proba(np.ascontiguousarray(states - self._centre, np.float32), check_input=False)[
            :, -1
        ]
