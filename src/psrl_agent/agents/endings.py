"""What the transitions show of rewards and endings, without any model of the dynamics."""

import functools
from dataclasses import dataclass

import numpy as np

from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.log import Log
from gp_control.data.rows import segment_positions, thinned
from gp_control.model.interpolation import interpolated
from gp_control.model.regressors import Regressors
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.rewards import Terminal
from gp_mdp_envs.mdp.task import Task
from psrl_agent.models.bridge import are_terminal

MOST_EXAMPLES = 5000  # of each kind
ENDS_ON_PURPOSE = (
    "steps cost more than ending the episode does, so the agent will end its episodes on purpose wherever it can. "
    "Unless ending is the goal, add a constant to the reward so that surviving pays, or make the terminal state pay "
    "less than the rest of an episode would"
)


@dataclass(frozen=True, eq=False)
class Payoffs:
    task: Task
    dataset: Dataset
    regressors: Regressors

    @functools.cached_property
    def data(self) -> Transitions:
        """The rows that the models have seen, in which only a state ends an episode."""
        task, dataset = self.task, self.dataset
        if not dataset.size:
            states = np.zeros((0, task.state_dim))
            return Transitions.of(states, np.zeros((0, task.action_dim)), states)
        data = dataset.data._replace(terminated=ended_by_state(dataset.data, task.horizon))
        data = data.where(~np.isin(np.arange(data.size), dataset.outliers))
        log = interpolated(Log.of(data), self.regressors)
        return data._replace(states=log.observations, next_states=log.targets).whole()

    @functools.cached_property
    def terminal(self) -> Terminal | None:
        if self.task.terminal or not self.data.terminated.any():
            return self.task.terminal
        return Terminal(LearnedEnding(self.data.next_states, self.data.terminated))

    @functools.cached_property
    def rewards(self) -> Array:
        """Of the steps that did not end an episode."""
        return _rewards(self.task, self.data.where(~self.data.terminated))

    @functools.cached_property
    def constant_reward(self) -> float | None:
        return float(self.rewards[0]) if len(self.rewards) and not np.ptp(self.rewards) else None


class LearnedEnding:
    """A decision tree. Terminal sets are mostly thresholds, which a tree finds from few examples and extends."""

    def __init__(self, states: Array, ended: Array) -> None:
        from sklearn.tree import DecisionTreeClassifier  # slow to import

        rows = np.concatenate([thinned(np.flatnonzero(ended == kind), MOST_EXAMPLES) for kind in (True, False)])
        self._centre = states[0].copy()  # the tree works in float32
        self._tree = DecisionTreeClassifier(max_depth=8, random_state=0).fit(states[rows] - self._centre, ended[rows])

    def __call__(self, states: Array) -> Array:
        """The chance of ending. True is the last class, as at least one example must have ended."""
        centred = np.ascontiguousarray(states - self._centre, np.float32)
        return np.asarray(self._tree.predict_proba(centred, check_input=False)[:, -1])


def ended_by_state(data: Transitions, horizon: int) -> Array:
    """`data.terminated`, less the endings that an environment's own time limit explains.

    Those come at a step that no trajectory has outlived, so a wrong guess does not last. One alone may be a fall or a
    goal. It counts only at the horizon, or as the first ending and at a state within the range of the others; and not
    where all steps pay alike, since endings are then all that there is to plan for. Nor is it a clock if earlier
    endings show that states end episodes, and every one of these is like them or lies beyond all states passed.
    """
    steps = 1 + segment_positions(data.follows & ~np.roll(data.terminated, 1))
    longest = steps == steps.max()
    if not data.terminated[longest].all() or data.terminated.all():
        return data.terminated
    ends, passed = data.next_states[longest], data.next_states[~data.terminated]
    within = ((passed.min(0) <= ends) & (ends <= passed.max(0))).all(1)
    if (earlier := data.terminated[~longest]).any():
        alike = LearnedEnding(data.next_states[~longest], earlier)(ends) > 0.5
        if (alike | ~within).all():
            return data.terminated
    is_ordinary = data.terminated.sum() == 1 and within.all()
    pays_alike = np.ptp(data.rewards[~data.terminated]) == 0
    is_clock = longest.sum() > 1 or ((steps.max() >= horizon - 1 or is_ordinary) and not pays_alike)
    return data.terminated & ~longest if is_clock else data.terminated


def ending_pays(task: Task, dataset: Dataset) -> bool:
    """Whether an episode ends in the last batch, and even the better steps so far would have cost more than that."""
    batch = dataset.kept(-1).whole()
    last = batch.where(_ends(task, batch))
    if not last.size:
        return False
    if task.terminal is None and not ended_by_state(dataset.data, task.horizon)[dataset.starts[-2] :].any():
        return False
    rows = dataset.kept().whole()
    paid = _rewards(task, rows.where(~_ends(task, rows)))
    if len(np.unique(paid)) < 2:  # one cost for every step can only be meant to hurry the ending
        return False
    payoff = (task.reward(last.next_states, last.actions) if task.reward else last.rewards).max()
    return bool(np.quantile(paid, 0.9) * task.horizon < payoff <= 0)


def _rewards(task: Task, data: Transitions) -> Array:
    paid = task.reward(data.states, data.actions) if task.reward and data.size else data.rewards
    return np.asarray(paid[np.isfinite(paid)])


def _ends(task: Task, data: Transitions) -> Array:
    return data.terminated | are_terminal(task.terminal, data.next_states) if task.terminal else data.terminated
