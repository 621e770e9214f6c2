"""A check of a model that has looked for the inputs of each output."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gp_control.analysis.check import Check
from gp_control.plant import Names
from gp_mdp_envs.checks import Array

LIKELY, POSSIBLE = 0.5, 0.1  # chances from which a dependence is named


@dataclass(frozen=True, repr=False, eq=False)
class StructureCheck(Check):
    """What `check` returns on one of our ids that does not tell its prior.

    Attributes:
        dependence: The probability that each coordinate's next value depends on each input.
    """

    dependence: pd.DataFrame

    @classmethod
    def of(cls, check: Check, dependence: Array, names: Names) -> "StructureCheck":
        frame = pd.DataFrame(dependence.clip(0, 1), list(names.observations), [*names.observations, *names.actions])
        return cls(**vars(check), dependence=frame)

    def __repr__(self) -> str:
        lines = [super().__repr__(), "What each next value depends on, with its probability where that is in doubt:"]
        for name, chances in self.dependence.iterrows():
            named = chances[chances >= POSSIBLE].items()
            inputs = [f"{each}" if chance > 1 - POSSIBLE else f"{each} ({chance:.1f})" for each, chance in named]
            lines.append(f"  {name}: {', '.join(inputs)}")
        is_idle = (self.dependence.where(np.eye(*self.dependence.shape) == 0, 0) < LIKELY).all()
        if is_idle.any() and len(self.dependence) > 1:
            lines.append(f"No other coordinate is likely to depend on {', '.join(is_idle.index[is_idle])}.")
        return "\n".join(lines)
