"""The claims of the regret analysis, each put beside data."""

from psrl_agent.theory.api import check_claims
from psrl_agent.theory.evidence import Check, Finding
from psrl_agent.theory.information import information_gain_bounds

__all__ = ["Check", "Finding", "check_claims", "information_gain_bounds"]
