"""What an episode tells of its last action."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.belief import Belief

PREDICTED = 20  # steps
Source = Literal["plan", "recovery", "controller"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Status:
    """`episode.status`: who chose the last action, and what is expected to follow.

    Attributes:
        source: "controller" if the plant's controller chose it, with any dither; "recovery" if no action was safe, and
            this one gets back inside the limits soonest; otherwise "plan".
        risk: The chance, from 0 to 1, that the plan which it begins crosses a limit. It is 0 where there are none,
            and NaN while there is no model to judge by.
        reading_used: False if the model's prediction stood in for some of the reading.
        seconds: How long `act` took.
        alarm: Why the agent no longer trusts its own plans, or None. In service the controller then comes first.
    """

    source: Source
    risk: float
    reading_used: bool
    seconds: float
    alarm: str | None
    _predict: Callable[[], Array] = field(repr=False)

    @property
    def predicted(self) -> Array:
        """The next observations under that plan, [steps, size]. It has no rows while there is no model."""
        return self._predict().copy()


def predicted_path(belief: Belief, policy: Any, step: int, state: Array, action: Any) -> Array:
    """Of a policy that keeps no plan: its own actions after this one, on the posterior mean."""
    task, path = belief.known, [state]
    if not belief.has_mean or task.is_bandit:
        return np.zeros((0, task.state_dim))
    mean = belief.problem.function(belief.posterior.mean_function())
    for later in range(step, step + (PREDICTED if task.outlasts_horizon else min(PREDICTED, task.horizon - step))):
        played = action if later == step else policy.act(later if later < task.horizon else 0, path[-1][None])
        path.append(mean(np.append(path[-1], played)))
    return np.array(path)[1:, : task.state_dim]
