"""What each claim provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from psrl_agent.theory.evidence import Check
from psrl_agent.theory.figures import Figures
from psrl_agent.theory.studies import Study, StudyOutcome, StudySizes

StudyKey = TypeVar("StudyKey")
"""How a claim tells its studies apart."""
StudyOutcomes = Mapping[StudyKey, StudyOutcome]


@dataclass(frozen=True)
class Claim(Generic[StudyKey]):
    name: str
    statement: str
    method: str
    studies: Callable[[StudySizes], dict[StudyKey, Study]]
    judge: Callable[[StudyOutcomes[StudyKey], StudySizes, Figures], list[Check]]
    """Given each study's outcome under the study's key, it draws the figures and returns the checks."""
