"""Planners, which the oracle and the agents share. They know nothing of GPs."""
