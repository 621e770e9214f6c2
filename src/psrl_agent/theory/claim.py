"""What each claim provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from psrl_agent.theory.evidence import Check
from psrl_agent.theory.figures import Figures
from psrl_agent.theory.studies import Study, StudyOutcome, StudySizes

StudyOutcomes = Mapping[Any, StudyOutcome]


@dataclass(frozen=True)
class Claim:
    name: str
    statement: str
    method: str
    studies: Callable[[StudySizes], dict[Any, Study]]
    judge: Callable[[StudyOutcomes, StudySizes, Figures], list[Check]]
    """Given each study's outcome under the study's key, it draws the figures and returns the checks."""
