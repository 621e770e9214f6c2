"""What each claim provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from psrl_agent.theory.evidence import Check
from psrl_agent.theory.figures import Figures
from psrl_agent.theory.sizes import Sizes
from psrl_agent.theory.studies import Outcome, Study

Outcomes = Mapping[Any, Outcome]


@dataclass(frozen=True)
class Claim:
    name: str
    statement: str
    method: str
    studies: Callable[[Sizes], dict[Any, Study]]
    judge: Callable[[Outcomes, Sizes, Figures], list[Check]]
    """Given each study's outcome under the study's key, it draws the figures and returns the checks."""
